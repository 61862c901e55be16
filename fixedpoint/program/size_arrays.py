"""Small arrays of open sizes, such as a tensor's shape.

Models take shapes apart, compute with them and put them together. That is done at once, on the
sizes' expressions, and leaves no step.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from fixtensor.fixedpoint.arithmetic import is_to_nearest
from fixtensor.fixedpoint.formulas.storage import magnitude_bits, to_storage
from fixtensor.fixedpoint.formulas.symbol import RELATIONS, Symbol
from fixtensor.fixedpoint.integers.array import (
    Integers,
    NotRecordableError,
    Recording,
    arrays_in,
    recorder_of,
    trace_formula,
    with_leaves,
)
from fixtensor.fixedpoint.shapes import Array, DType, Shape, broadcast_shape
from fixtensor.fixedpoint.sizes.expressions import ends
from fixtensor.fixedpoint.sizes.guards import are_open, extent_of, simplified
from fixtensor.fixedpoint.views import View

MOST_SIZES = 64
_WORD = np.dtype(np.int64)


class SizeArray(Integers):
    __slots__ = ("recorder", "sizes")
    recorder: Recording

    def __init__(self, recorder: Recording, sizes: Array) -> None:
        self.recorder, self.sizes, self.memo = recorder, sizes, None
        self.bits = self.largest.bit_length()

    @property
    def _array(self) -> NoReturn:  # type: ignore[override]
        raise NotRecordableError(self.recorder)

    @property
    def shape(self) -> Shape:
        return self.sizes.shape

    @property
    def interval(self) -> tuple[int, int]:
        lows, highs = zip(*(ends(extent_of(size)) for size in self.sizes.flat), strict=True)
        return min(lows), max(highs)

    @property
    def largest(self) -> int:
        return max(map(abs, self.interval))

    def moved(self, view: View) -> Integers:
        return self.recorder.moved(self, view)

    def __getitem__(self, index: Any) -> Integers:
        return self.recorder.indexed(self, index)

    def pinned(self) -> Integers:
        """The values of this run. Other runs will fail a guard."""
        return array_of([int(size) for size in self.sizes.flat], self.shape)


def array_of(sizes: Sequence[Any], shape: Shape, storage: DType = _WORD) -> Integers:
    """Make an array of sizes, which is an ordinary one unless some are open."""
    sizes = simplified(sizes)
    if recorder := recorder_of(sizes):
        return SizeArray(recorder, np.fromiter(sizes, object).reshape(shape))
    objects = np.array(sizes, object).reshape(shape)
    return Integers(to_storage(objects, storage), magnitude_bits(objects))


def scalar_of(size: int) -> Integers:
    """Make a size data, which a formula takes with no guard and no trace for each value."""
    return array_of([size], ())


def is_small(shape: Shape) -> bool:
    return not are_open(shape) and math.prod(shape) <= MOST_SIZES


def are_sizes(operands: Sequence[Integers]) -> bool:
    """Whether some of these hold open sizes, and the others a few numbers that are known."""
    return SizeArray in map(type, operands) and all(
        isinstance(x, SizeArray) or (not x.recorder and is_small(x.shape)) for x in operands
    )


def sizes_in(values: Integers) -> Array:
    return values.sizes if isinstance(values, SizeArray) else values.objects()


def rearranged(move: Callable[..., Array], *operands: Integers) -> Integers:
    """Apply a NumPy function that only moves elements."""
    result = np.asarray(move(*map(sizes_in, operands)), object)
    return array_of(list(result.flat), result.shape)


def computed(formula: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Do what `formula` does, on the sizes' expressions. None if those cannot hold the result."""
    shape = broadcast_shape(*(leaf.shape for leaf in arrays_in(args)))

    def as_symbol(leaf: Integers) -> Symbol:
        return Symbol("input", (), *leaf.interval, np.broadcast_to(sizes_in(leaf), shape))

    def values_of(symbol: Symbol) -> list[Any]:
        return [_value(symbol, index) for index in np.ndindex(shape)]

    result, faults = trace_formula(formula, with_leaves(args, as_symbol))
    outputs: list[Symbol] = []
    with_leaves(result, outputs.append, Symbol)
    if not is_small(shape) or any(y.width > 64 for y in outputs):
        return None
    if not _are_foldable([*outputs, *faults]):
        return None
    if any(any(values_of(fault)) for fault in faults):
        return None
    return with_leaves(result, lambda y: array_of(values_of(y), shape, y.storage), Symbol)


_MEANINGS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "and": lambda x, mask: x % (mask + 1),
    "abs": abs,
    "min": min,
    "max": max,
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
    "narrow": lambda x: x,
    "store": lambda x: x,
}
_MOST_FOLDED = 100  # instructions, counting a shared one at each use


def _are_foldable(pending: list[Symbol]) -> bool:
    """Rounding to nearest compares remainders, whose guards would fail at nearly every size."""
    for _ in range(_MOST_FOLDED):
        if not pending:
            return True
        if (symbol := pending.pop()).low == symbol.high or symbol.op == "input":
            continue
        if symbol.op != "compare" and symbol.op not in _MEANINGS:
            return False
        if symbol.rounds and is_to_nearest(symbol.rounds[2]):
            return False
        if symbol.op == "and" and not _is_mask(symbol.args[1]):
            return False
        pending += symbol.args
    return False


def _is_mask(symbol: Symbol) -> bool:
    return 0 <= symbol.low == symbol.high and (symbol.low + 1).bit_count() == 1


def _value(symbol: Symbol, index: Shape) -> Any:
    if symbol.low == symbol.high:
        return symbol.low
    if symbol.op == "input":
        return symbol.detail[index]
    arguments = [_value(arg, index) for arg in symbol.args]
    if symbol.op == "compare":
        return int(RELATIONS[symbol.detail](*arguments))
    return _MEANINGS[symbol.op](*arguments)
