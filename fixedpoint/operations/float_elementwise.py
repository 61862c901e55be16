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

# NumPy's functions only say where a result is special, and what it is there.
_SPECIAL_CASES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("pow", *FUNCTIONS) if hasattr(np, name)},
    "erf": np.sign,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": partial(np.logaddexp, 0),
}

OPERATIONS = frozenset([*_ALGEBRAIC, *_SPECIAL_CASES])

_USUAL_FRAC_BITS = 64
_GUARD_BITS = 128  # a result that lies within this many bits above a tie is taken for the tie


def evaluate(name: str, *operands: Array) -> Array:
    """One of `OPERATIONS`, on floats of one type. Nothing is an error."""
    dtype = operands[0].dtype
    with np.errstate(all="ignore"):
        if name in _ALGEBRAIC:
            return np.asarray(_ALGEBRAIC[name](*operands), dtype)
        wide = np.stack(np.broadcast_arrays(*operands), axis=-1).astype(np.float64)
        results = np.array(_SPECIAL_CASES[name](*np.moveaxis(wide, -1, 0)))
        is_regular = np.isfinite(wide).all(axis=-1) & np.isfinite(results) & (results != 0)
        if is_regular.any():
            distinct, places = _distinct_rows(wide[is_regular])
            results[is_regular] = _function(name, distinct, dtype)[places]
        return results.astype(dtype)


def _distinct_rows(rows: Array) -> tuple[Array, Array]:
    """A row of one or two floats sorts far sooner as one complex number."""
    _, first, places = np.unique(
        rows[:, 0] + 1j * rows[:, -1], return_index=True, return_inverse=True
    )
    return rows[first], places


def _function(name: str, arguments: Array, dtype: Any) -> Array:
    """Each row of `arguments` has a finite result."""
    nearest = partial(_nearest, name, dtype=dtype)
    results, above = nearest(arguments, _USUAL_FRAC_BITS)
    if (is_open := results != above).any():
        layout = layout_of(dtype)
        results[is_open], _ = nearest(
            arguments[is_open], layout.nmant - layout.minexp + _GUARD_BITS
        )
    return results


def _nearest(name: str, arguments: Array, frac_bits: int, dtype: Any) -> tuple[Array, Array]:
    """The floats nearest to the multiples of 2^-frac_bits on either side of each result."""
    function, case = (any_power, rational_power) if name == "pow" else (FUNCTIONS[name], None)
    operands, ceiling = tuple(map(Exact.of, arguments.T)), layout_of(dtype).maxexp
    floors = correctly_rounded(function, operands, frac_bits, "floor", ceiling, case).objects()
    below, above = (
        np.array([nearest_float(Fraction(end, 1 << frac_bits), dtype) for end in ends])
        for ends in (floors, floors + 1)
    )
    return below, above
