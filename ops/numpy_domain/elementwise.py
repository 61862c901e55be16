"""Elementwise functions of several arguments."""

from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.functions import elementary
from fixtensor.fixedpoint.functions.correct_rounding import rounded_function
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.operations import complex_elementwise
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.ops.facts import hints
from fixtensor.ops.numeric.complex_parts import imag, real
from fixtensor.ops.numpy_domain.inputs import exact_array, fixed_among
from fixtensor.ops.registry import (
    EXACT,
    FIXED,
    NUMBERS,
    NUMPY_DOMAIN,
    REALS,
    ROUNDED_ONCE,
    operator,
)
from fixtensor.tensor.base import without_tensors
from fixtensor.tensor.dtypes import BOOL, COMPLEX
from fixtensor.tensor.operands import (
    binary,
    computed,
    data,
    element,
    exact,
    fixed_format_of,
    integers,
    rounded,
)
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap


@operator("FloorDiv", EXACT, REALS, domain=NUMPY_DOMAIN)
def floor_div(a: Any, b: Any) -> AnyTensor:
    """a // b."""
    return binary("floordiv", a, b)


@operator("Atan2", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN, hints=hints.none)
def atan2(y: Any, x: Any) -> AnyTensor:
    """The angle of the point (x, y), in (-pi, pi]. That of the origin is 0."""
    like, operands = fixed_among(y, x), (exact_array(y), exact_array(x))
    fmt, arithmetic = fixed_format_of(like), current_arithmetic()
    return wrap(element(like), rounded_function(elementary.atan2, operands, fmt, arithmetic))


def _hypotenuse(a: Exact, b: Exact, frac_bits: int) -> Exact:
    root: Exact = (a * a + b * b).sqrt(frac_bits)
    return root


@operator("Hypot", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def hypot(a: Any, b: Any) -> AnyTensor:
    """sqrt(a^2 + b^2). The squares need not fit."""
    like = fixed_among(a, b)
    return computed(_hypotenuse, exact_array(a), exact_array(b), like.dtype.frac_bits, like=like)


def _between(a: Exact, b: Exact, share: Exact) -> Exact:
    value: Exact = a * (1 - share) + b * share
    return value


@operator("Lerp", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def lerp(a: Any, b: Any, share: Any) -> AnyTensor:
    """a + (b - a) * share."""
    return computed(_between, *map(exact_array, (a, b, share)), like=fixed_among(a, b, share))


@operator("Polyval", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def polyval(p: Any, x: Any) -> AnyTensor:
    """The polynomial whose coefficients lie along the first axis of p, the highest first."""
    like, coefficients, points = fixed_among(p, x), exact_array(p), exact_array(x)
    if not coefficients.ndim:
        raise InvalidValueError("a polynomial's coefficients lie along an axis; give a vector")
    value = Exact(points.numerator * 0)
    for place in range(coefficients.shape[0]):
        value = value * points + coefficients[place]
    return rounded(value, like)


# Of a number's real or imaginary part: its value, or zero; and 1 or -1 for infinity, 2 for NaN.
_Part = tuple[Exact, Ints]
_NAN = 2


def _part(values: Any) -> _Part:
    if isinstance(values, Tensor):
        kind = element(values)
        special = kind.infinity_signs(data(values)) + _NAN * kind.is_nan(data(values))
        return exact(wrap(kind, where(special, 0, integers(values)))), special
    array = np.asarray(values, object if isinstance(values, str) else None)
    special = (array == np.inf) * 1 - (array == -np.inf) + _NAN * (array != array)
    return Exact.of(np.where(special, 0, array)), Integers.of(np.asarray(special))


def _parts(values: Any) -> tuple[_Part, _Part]:
    if not isinstance(values, Tensor):
        array = as_array(without_tensors(values))
        if array.dtype.kind not in "OU":
            return _part(array.real), _part(array.imag)
        first, second = np.frompyfunc(complex_elementwise.split, 1, 2)(array.astype(object))
        return _part(first), _part(second)
    if element(values) is COMPLEX:
        return _part(real(values)), _part(imag(values))
    return _part(values), (Exact(0), 0)


@formula
def _are_close(
    a: tuple[_Part, _Part], b: tuple[_Part, _Part], rtol: Exact, atol: Exact, equal_nan: bool
) -> Ints:
    ((x, x_kind), (i, i_kind)), ((y, y_kind), (j, j_kind)) = a, b
    if isinstance(i.numerator, int) and isinstance(j.numerator, int):
        is_near = abs(x - y) <= atol + rtol * abs(y)
    else:  # squared twice, to be rid of the roots
        reach = rtol * rtol * (y * y + j * j)
        excess = (x - y) * (x - y) + (i - j) * (i - j) - atol * atol - reach
        is_near = (excess <= 0) | (excess * excess <= atol * atol * reach * 4)
    are_missing = [(p == _NAN) | (q == _NAN) for p, q in ((x_kind, i_kind), (y_kind, j_kind))]
    is_same = (x_kind == y_kind) & (i_kind == j_kind) & (x == y) & (i == j)
    is_special = (x_kind | i_kind | y_kind | j_kind) != 0
    answer = where(is_special, is_same, is_near)
    return where(are_missing[0], are_missing[1] & equal_nan, answer) != 0


@operator("IsClose", EXACT, NUMBERS, domain=NUMPY_DOMAIN)
def is_close(a: Any, b: Any, rtol: Any, atol: Any, *, equal_nan: int = 0) -> AnyTensor:
    """Whether |a - b| <= atol + rtol |b|, exactly. An infinity is close only to itself."""
    tolerances = exact_array(rtol), exact_array(atol)
    for tolerance in tolerances:
        forbid(tolerance < 0, lambda _: InvalidValueError("rtol and atol cannot be negative"))
    return wrap(BOOL, _are_close(_parts(a), _parts(b), *tolerances, bool(equal_nan)))
