"""A vector folder on disk: its encoding and files, its `reader` and `writer`, and the `digest`."""
