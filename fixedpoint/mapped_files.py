"""Bytes that lie in a file and take memory only while they are read."""

import mmap
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from fixtensor.fixedpoint.shapes import Array

_SMALLEST_ON_DISK = 2**24


def private_copy(size: int, chunks: Callable[[], Iterable[bytes | memoryview]]) -> memoryview:
    """The chunks, joined. About `size` bytes are expected, and they may be asked for twice.

    A large copy is a temporary file without a name, so nothing can change it and it cannot outlive
    the process. A map of the user's own file would change with that file, and kill the process if
    the file shrank.
    """
    if size >= _SMALLEST_ON_DISK:
        with suppress(OSError), tempfile.TemporaryFile() as file:  # a full disk only costs memory
            file.writelines(chunks())
            file.flush()
            return memoryview(mmap.mmap(file.fileno(), file.tell(), access=mmap.ACCESS_READ))
    return memoryview(b"".join(chunks()))


def release_pages(view: Array | memoryview) -> None:
    """Give back the memory that reading took, if this is part of a mapped private copy."""
    owner: object = view
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        with suppress(OSError):  # the process may have locked its memory
            owner.madvise(mmap.MADV_DONTNEED)
