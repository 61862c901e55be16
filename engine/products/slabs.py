"""Memory for packed weights, which lie side by side so that they can have huge pages.

A token reads each weight once, and on small pages a tenth of its time goes to finding them. NumPy
asks for huge pages only for arrays of 4 MiB or more.
"""

import math
import weakref

import numpy as np

from fixtensor.engine.tape.allocation import LINE, aligned_bytes
from fixtensor.fixedpoint.shapes import Array, DType, Shape

_SHARING = range(1 << 16, 1 << 21)  # bytes of an array
_SLAB = 1 << 24  # it is freed with the last of its arrays

_unfilled: list[tuple[weakref.ref[Array], int]] = []  # each slab, and how much of it is taken


def lasting_array(shape: Shape, storage: DType) -> Array:
    """An empty one that begins at a cache line."""
    size = math.prod(shape) * storage.itemsize
    memory = _from_slab(size) if size in _SHARING else aligned_bytes(size)
    return memory.view(storage).reshape(shape)


def _from_slab(size: int) -> Array:
    try:
        last, start = _unfilled.pop()  # so no other thread has it meanwhile
        slab = last()
    except IndexError:
        slab = None
    if slab is None or start + size + LINE > _SLAB:
        slab, start = np.empty(_SLAB, np.uint8), 0
    start += -(slab.ctypes.data + start) % LINE
    _unfilled.append((weakref.ref(slab), start + size))
    return slab[start : start + size]
