"""Arrays on the GPU, and their way there and back."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fixtensor.engine.gpu.driver import Memory, the_gpu
from fixtensor.engine.speculation import WORD_BITS
from fixtensor.engine.tape.buffers import Buffer
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.formulas.storage import magnitude_bits
from fixtensor.fixedpoint.integers.array import Evicted, Integers
from fixtensor.fixedpoint.shapes import Array, DType, Shape

_constants = weakref.WeakValueDictionary[tuple[int, int], Memory]()


@dataclass(frozen=True, eq=False)
class GpuArray:
    memory: Memory | None
    """What keeps its bytes, unless a run does."""

    address: int
    shape: Shape
    strides: Shape
    dtype: DType

    @classmethod
    def empty(cls, shape: Shape, dtype: DType) -> GpuArray:
        buffer: Any = Buffer(shape, dtype)
        memory = Memory(buffer.size)
        return cls(memory, memory.address, shape, buffer.whole.strides, dtype)

    @classmethod
    def of(cls, array: Array, memory: Memory | None = None) -> GpuArray:
        """A copy with the same strides, which is aligned even if the array is not."""
        low, high = _bounds(array)
        if memory is None:
            memory = Memory(high - low)
            with the_gpu() as gpu:
                gpu.upload(memory.address, low, high - low)
        address = memory.address + array.ctypes.data - low
        return cls(memory, address, array.shape, array.strides, array.dtype)

    @classmethod
    def of_constant(cls, array: Array) -> GpuArray:
        """All plans share one copy."""
        copy = cls.of(array, _constants.get(bounds := _bounds(array)))
        assert copy.memory
        copy.memory.host, _constants[bounds] = array, copy.memory  # so its address stays its own
        return copy

    @property
    def is_dense(self) -> bool:
        """Whether it is all of its bytes, in C order."""
        wanted = Buffer(self.shape, self.dtype).whole.strides
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )

    def sliced(self, index: tuple[Any, ...]) -> GpuArray:
        views.outline(self.shape)[index]  # raises as NumPy does
        whole = Buffer((), self.dtype).whole._replace(shape=self.shape, strides=self.strides)
        part: Any = whole.sliced(index)
        return GpuArray(
            self.memory, self.address + part.offset, part.shape, part.strides, self.dtype
        )

    def downloaded(self) -> Array:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize, np.uint8)
        with the_gpu() as gpu:
            gpu.download(span.ctypes.data, self.address - before, len(span))
        return np.ndarray(self.shape, self.dtype, span, before, self.strides)


class Resident(Integers):
    """A result, which stays on the GPU until its values are read.

    One that was appended in place has `room` behind it, as a `Prefix` does, and keeps that.
    """

    __slots__ = ("_on_gpu", "room")

    def __init__(self, array: GpuArray, bits: int) -> None:
        self._array = Evicted(array.shape, array.dtype, array.downloaded)
        self.bits, self.memo = bits, None
        self._on_gpu, self.room = weakref.ref(array), list[GpuArray]()

    @property
    def array(self) -> Array:
        """Beyond a word, only a measured bound tells users of the result that it is finite."""
        is_new, array = type(self._array) is Evicted, super().array
        if is_new and self.bits > WORD_BITS:
            self.bits = magnitude_bits(array)
        return array

    @property
    def on_gpu(self) -> GpuArray | None:
        return self._on_gpu()

    def first(self) -> int:
        return self[(0,) * len(self.shape)].item()

    def _picked(self, index: Any) -> Integers:
        parts = index if type(index) is tuple else (index,)
        if views.is_basic(parts) and (array := self.on_gpu):
            return Resident(array.sliced(parts), self.bits)
        return super()._picked(index)


def entered(values: Integers, storage: DType) -> GpuArray:
    """The values in C order."""
    array = values.on_gpu if isinstance(values, Resident) else None
    if array and array.dtype == storage and array.is_dense:
        return array
    return GpuArray.of(np.asarray(values.stored_as(storage), order="C"))


def with_room(values: Integers, shape: Shape, storage: DType, axis: int) -> GpuArray:
    """As `caches.with_room`. A cache that has outgrown its room is moved within the GPU."""
    try:
        old = values.room.pop() if isinstance(values, Resident) else None
    except IndexError:
        old = None
    if old and (old.shape, old.dtype) == (shape, storage):
        return old
    if not old or old.dtype != storage:
        old = entered(values, storage)
    room, rows = GpuArray.empty(shape, storage), int(np.prod(shape[:axis]))
    slice_size = int(np.prod(shape[axis + 1 :])) * storage.itemsize
    target, source = ((x.address, x.shape[axis] * slice_size) for x in (room, old))
    with the_gpu() as gpu:
        gpu.copy_rows(target, source, rows, values.shape[axis] * slice_size)
    return room


def _bounds(array: Array) -> tuple[int, int]:
    return byte_bounds(array) if array.size else (array.ctypes.data,) * 2
