"""A vector folder on disk: its encoding and files, its `reader` and its `writer`."""
