"""Rewrites of a graph. They change bits, and so run only under `fuse`."""
