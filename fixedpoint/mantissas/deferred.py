"""Large constants, which stay in their file until something needs them as one array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.storage import storage_for
from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.mantissas.conversion import FLOAT_PATTERNS, FloatRounding, to_mantissas
from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.rationals.floats import is_lowest
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.shapes import Array, DType, Shape
from fixtensor.fixedpoint.views import Reshape, Transpose, View

Conversion: TypeAlias = Callable[[Array], Integers]
Formula: TypeAlias = Callable[[Ints], Ints]

_PIECE = 2**18  # elements; few enough to stay in the cache


class Deferred(Integers):
    """The integers that an elementwise conversion gives for `source`, which must never change.

    `array` converts them all and keeps them. Indexing converts what it picks and keeps nothing, so
    weights that are only packed for a kernel, or looked up by rows, are never held a second time.
    The conversion must not fail, and `bits` must bound its results. A `formula` does the same in a
    kernel, from the source's bytes.
    """

    __slots__ = ("_convert", "_formula", "_kept", "_storage", "_whole", "source")

    def __init__(
        self, source: Array, convert: Conversion, bits: int, storage: DType, formula: Formula | None
    ) -> None:
        self._formula = formula
        self.source, self._convert, self.bits, self._storage = source, convert, bits, storage
        self._whole: Callable[[], Array] = cache(partial(_converted, source, convert, storage))
        self._kept: Array | None = None
        self.memo = None

    @property
    def array(self) -> Array:
        if self._kept is None:
            self._kept = self._whole()
        return self._kept

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def storage(self) -> DType:
        return self._storage

    @property
    def stored(self) -> tuple[Array, Formula] | None:
        """The source as integers, and the formula that converts them, if a kernel can."""
        if self._formula is None:
            return None
        is_float = self.source.dtype.kind == "f"
        return self.source.view(
            FLOAT_PATTERNS[self.source.itemsize]
        ) if is_float else self.source, self._formula

    def moved(self, view: View) -> Integers:
        is_free = isinstance(view, Transpose) or (
            isinstance(view, Reshape) and self.source.flags.c_contiguous
        )
        if not is_free:
            return super().moved(view)
        moved = Deferred(view(self.source), self._convert, self.bits, self._storage, self._formula)
        whole = self._whole
        moved._whole = lambda: view(whole())  # so that all views share one array
        return moved

    def _picked(self, index: Any) -> Integers:
        if self._kept is not None:
            return super()._picked(index)
        picked = np.asarray(self.source[index])
        return Integers(_converted(picked, self._convert, self._storage), self.bits)

    def whole(self) -> Integers:
        return self[...]

    def taken(self, picks: Array, axis: int) -> Integers:
        # NumPy's `take` would first copy a source that is transposed or not aligned.
        return self[(*[slice(None)] * (axis % self.source.ndim), picks)]


def _converted(source: Array, convert: Conversion, storage: DType) -> Array:
    """Convert a source piece by piece in the order of memory, which the result keeps."""
    order = np.argsort([-abs(stride) for stride in source.strides], kind="stable")
    ordered, result, start = source.transpose(order), np.empty(source.size, storage), 0
    with recorded_in(None):  # a trace shows no conversion of weights, whenever it happens
        for piece in pieces(ordered):
            result[start : start + len(piece)] = convert(piece).stored_as(storage)
            start += len(piece)
    return result.reshape(ordered.shape).transpose(np.argsort(order))


def pieces(source: Array) -> Iterator[Array]:
    """The elements, a run at a time. What lies in a mapped file leaves memory again."""
    flat = source.reshape(-1)
    for start in range(0, len(flat), _PIECE):
        yield flat[start : start + _PIECE]
        release_pages(source)


def deferred_mantissas(floats: Array, fmt: Format, arithmetic: Arithmetic) -> Deferred | None:
    """None unless every float lies well within the format, so that none is special or overflows."""
    ends = _ends(floats)
    if not (np.abs(ends) < 2.0 ** (fmt.whole_bits - 1)).all():
        return None
    if is_lowest(ends, floats.dtype).any():
        return None
    convert = partial(to_mantissas, fmt=fmt, arithmetic=arithmetic)
    bits = convert(ends).bits  # rounding is monotonic
    rounding = FloatRounding(
        floats.itemsize, max(bits - fmt.frac_bits, 1), fmt.frac_bits, arithmetic.conversion
    )
    formula = rounding if floats.dtype in (np.float32, np.float64) else None
    return Deferred(floats, convert, bits, storage_for(bits), formula)


def deferred_integers(values: Array) -> Deferred:
    bits = int(np.abs(_ends(values)).max()).bit_length()
    return Deferred(values, lambda piece: Integers(as_array(piece), bits), bits, values.dtype, lift)


def _ends(values: Array) -> Array:
    """The least and the greatest, or NaN. Float64 holds them, being floats or bytes."""
    runs = (as_array(piece) for piece in pieces(values))
    # NumPy compares float16 one element at a time.
    runs = (run.astype(np.float32) if run.dtype == np.float16 else run for run in runs)
    with np.errstate(invalid="ignore"):
        ends = np.array([(run.min(), run.max()) for run in runs], np.float64)
        return np.array([ends.min(), ends.max()])
