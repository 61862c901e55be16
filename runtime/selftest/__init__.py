"""Compares this machine's fast paths with its interpreter, and both with pinned digests.

`inputs` draws the same numbers everywhere, `cases` takes them down each fast path, `comparison`
judges the results, and `machine` says what computed them.
"""
