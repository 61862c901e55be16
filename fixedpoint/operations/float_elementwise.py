"""Elementwise operations on IEEE 754 floats, each correctly rounded.

The standard defines the processor's sums, products, quotients and roots to the bit. It does not
define a C library's logarithms and the like, so those come from `functions`.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from fixtensor.fixedpoint.functions.by_name import FUNCTIONS
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.functions.powers import any_power, rational_power
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.floats import layout_of, nearest_float
from fixtensor.fixedpoint.shapes import Array

_ALGEBRAIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
}

# NumPy's functions only give what IEEE 754 lays down: signs, NaNs, poles, exact zeros, and the
# results for infinite arguments.
_SPECIAL_CASES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("pow", *FUNCTIONS) if hasattr(np, name)},
    "erf": lambda x: np.clip(x, -1, 1),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": partial(np.logaddexp, 0),
}

OPERATIONS = frozenset([*_ALGEBRAIC, *_SPECIAL_CASES])

_USUAL_FRAC_BITS = 64
_GUARD_BITS = 128  # a result that lies within this many bits of a tie is taken for the tie


def evaluate(name: str, *operands: Array) -> Array:
    """One of `OPERATIONS`, on floats of one type. Nothing is an error."""
    dtype = operands[0].dtype
    with np.errstate(all="ignore"):
        if name in _ALGEBRAIC:
            return np.asarray(_ALGEBRAIC[name](*operands), dtype)
        wide = np.stack(np.broadcast_arrays(*operands), axis=-1).astype(np.float64)
        results = np.array(_SPECIAL_CASES[name](*np.moveaxis(wide, -1, 0)))
        # Every pole and every zero lies at 0, 1 or -1. Elsewhere it is an overflow or an underflow.
        is_exact = np.isin(wide[..., 0], (-1, 0, 1)) & (np.isinf(results) | (results == 0))
        is_regular = np.isfinite(wide).all(axis=-1) & ~np.isnan(results) & ~is_exact
        if is_regular.any():
            distinct, places = _distinct_rows(wide[is_regular])
            magnitudes = _magnitudes(name, distinct, dtype)[places]
            results[is_regular] = np.copysign(magnitudes, results[is_regular])
        return results.astype(dtype)


def _distinct_rows(rows: Array) -> tuple[Array, Array]:
    """A row of one or two floats sorts far sooner as one complex number."""
    _, first, places = np.unique(
        rows[:, 0] + 1j * rows[:, -1], return_index=True, return_inverse=True
    )
    return rows[first], places


def _magnitudes(name: str, arguments: Array, dtype: Any) -> Array:
    """Each row of `arguments` has a real result, which may lie beyond the type's range."""

    def nearest(values: Array, frac_bits: int) -> Array:
        return np.array([nearest_float(Fraction(x, 1 << frac_bits), dtype) for x in values])

    layout = layout_of(dtype)
    rough = _mantissas(name, arguments, _USUAL_FRAC_BITS, layout.maxexp)
    below, above = (nearest(end, _USUAL_FRAC_BITS) for end in (rough - 1, rough + 1))
    if (is_open := below != above).any():
        frac_bits = layout.nmant - layout.minexp + _GUARD_BITS
        fine = _mantissas(name, arguments[is_open], frac_bits, layout.maxexp)
        above[is_open] = nearest(fine, frac_bits)
    return above


def _mantissas(name: str, arguments: Array, frac_bits: int, ceiling: int) -> Array:
    """Of the magnitudes. Rounding to nearest settles at once a result that is nearly whole."""
    function, case = (any_power, rational_power) if name == "pow" else (FUNCTIONS[name], None)
    operands = tuple(map(Exact.of, arguments.T))
    mantissas = correctly_rounded(function, operands, frac_bits, "half_even", ceiling, case)
    return np.abs(mantissas.objects())
