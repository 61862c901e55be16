"""Matrices times vectors, exactly and in one pass, for integers of any size."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fixtensor.engine.tape.tasks import required_kernel
from fixtensor.fixedpoint.formulas.cpu.jit import Kernel, PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.formulas.storage import capacity, storage_for, to_objects, to_storage
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.shapes import Array, DType


class _Layout(NamedTuple):
    """Three counts, and then strides in bytes."""

    matrices: Any
    rows: Any
    terms: Any
    left_matrix: Any
    left_row: Any
    left_term: Any
    right_vector: Any
    right_term: Any


def row_sums(matrices: Integers, vectors: Integers) -> Integers:
    """Multiply (..., rows, terms) by (..., terms), whose leading axes broadcast. None is empty."""
    *_, rows, terms = matrices.shape
    left, right = without_floats(matrices.whole().array), without_floats(vectors.array)
    if right.ndim == 1:
        batch, left, right = left.shape[:-2], left.reshape(1, -1, terms), right[None]
    else:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-1])
        left = np.broadcast_to(left, (*batch, rows, terms)).reshape(-1, rows, terms)
        right = np.broadcast_to(right, (*batch, terms)).reshape(-1, terms)
    bits = matrices.bits + vectors.bits + (terms - 1).bit_length()
    sums = np.empty((*batch, rows), storage_for(max(bits, 63)))
    _run(_kernel(left.dtype, right.dtype, sums.dtype, is_portable()).call, left, right, sums)
    return Integers(sums, bits)


@functools.lru_cache(maxsize=64)
def _kernel(left: DType, right: DType, sums: DType, build: bool) -> Kernel:
    """Finding a kernel by its name takes longer than most of its calls do."""
    return required_kernel(RowSumsSource(left, right, sums))


def without_floats(array: Array) -> Array:
    """BLAS leaves its sums in floats."""
    return array.astype(np.int64) if array.dtype.kind == "f" else array


def _run(call: Callable[..., None], left: Array, right: Array, sums: Array) -> None:
    call(encoded((*left.shape, *left.strides, *right.strides)), None, left, right, sums)


@dataclass(frozen=True)
class RowSumsSource(PlainSource):
    """It computes in the width of the sums, and wraps there."""

    left: DType
    right: DType
    sums: DType
    array_count = 3

    def assembly(self, name: str) -> str:
        code, width = Builder.for_kernel(name, self.array_count), 8 * self.sums.itemsize
        (left, right, sums), layout = code.arrays(3), _Layout(*code.fields(len(_Layout._fields)))

        def moved(start: Value, index: Value, stride: Value) -> Value:
            return code.offset(start, code.mul(index, stride))

        def read(address: Value, storage: DType) -> Value:
            return code.resize(code.read(address, storage, width, is_small=False), width)

        with code.loop(layout.matrices) as matrix, code.loop(layout.rows) as row:
            factors = moved(moved(left, matrix, layout.left_matrix), row, layout.left_row)
            vector = moved(right, matrix, layout.right_vector)
            total = code.variable(code.resize(WORD(0), width))
            with code.loop(layout.terms) as term:
                a = read(moved(factors, term, layout.left_term), self.left)
                b = read(moved(vector, term, layout.right_term), self.right)
                code.store(code.add(code.load(total), code.mul(a, b)), total)
            place = code.add(code.mul(matrix, layout.rows), row)
            code.write(code.load(total), code.element(sums, place, self.sums.itemsize), self.sums)
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """Operands fill their storages, and Python's integers say what the sums are."""
        rng, (low, high) = np.random.default_rng(0), capacity(self.sums)
        for terms in (1, 2, 37):
            left = _samples(rng, self.left, (2, terms, 5)).transpose(0, 2, 1)
            right = _samples(rng, self.right, (2, terms))
            _run(call, left, right, found := np.empty((2, 5), self.sums))
            sums = (to_objects(left) * to_objects(right)[:, None]).sum(axis=-1)
            if (to_objects(found) != (sums - low) % (high - low + 1) + low).any():
                return f"the sum of a row of {terms} products is wrong"
        return ""


def _samples(rng: np.random.Generator, storage: DType, shape: tuple[int, ...]) -> Array:
    """Both ends of a storage, and then values from all over it."""
    low, high = capacity(storage)
    draws = (int.from_bytes(rng.bytes(storage.itemsize)) for _ in range(math.prod(shape) - 2))
    values = [low, high, *(low + draw % (high - low + 1) for draw in draws)]
    return to_storage(np.array(values, object).reshape(shape), storage)
