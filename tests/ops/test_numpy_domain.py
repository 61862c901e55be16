"""Our own domain's operators, as nodes. tests/tensor has them behind NumPy's names."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
from hypothesis import strategies as st

from fixtensor.ops.registry import NUMPY_DOMAIN, find_operator
from support import exact_numpy as exact
from support import operators
from support.numpy_functions import (
    array_and_axis,
    definite,
    one_of,
    regular,
    rising,
    values,
    vector,
)
from support.operators import Case, sizes, table
from support.oracle import each

Row = partial(operators.Row, domain=NUMPY_DOMAIN, units=0.5)

# Its arguments are another operator's. tests/runtime/test_recorded_functions.py runs it.
operators.tested_apart.add(find_operator(NUMPY_DOMAIN, "Exactly", 1))


def system(draw, width=None, **attributes):
    a = regular(draw, draw(sizes(1, 4)), width)
    return Case(a, values(draw, len(a), 2), **attributes)


def float_least_squares(a, b, residuals):
    x = np.linalg.lstsq(a, b)[0]
    return ((b - a @ x) ** 2).sum(0) if residuals else x


def least_squares(draw):
    residuals = one_of(draw, 0, 1)
    return system(draw, 1 if residuals else draw(sizes(1, 3)), residuals=residuals)


def norm(draw):
    axes = one_of(draw, [1], [0, 1], [1, 0])
    order = one_of(draw, 1.0, math.inf, -math.inf, *([0.0, 3.0] if len(axes) == 1 else [-1.0]))
    return Case(values(draw, 2, 3), axes=axes, order=order)


def pair(draw):
    return Case(values(draw, 2, 3), values(draw, 3))


def interp(draw):
    xp = rising(draw)
    return Case(2 * vector(draw), xp, values(draw, len(xp)), None, values(draw))


def along(draw, **attributes):
    a, axis = array_and_axis(draw)
    return Case(a, axis=axis, **attributes)


def variance(draw):
    options = {name: one_of(draw, 0, 1) for name in ("ddof", "keepdims", "root")}
    return Case(values(draw, 2, 3), axes=one_of(draw, [0], [0, 1]), **options)


def exact_variance(x, axes, ddof, keepdims, root):
    count = math.prod(x.shape[axis] for axis in axes)
    deviations = x - x.sum(tuple(axes), keepdims=True) / Fraction(count)
    spread = (deviations**2).sum(tuple(axes), keepdims=bool(keepdims)) / Fraction(count - ddof)
    return each(exact.root, spread) if root else spread


def float_variance(x, axes, ddof, keepdims, root):
    return (np.std if root else np.var)(x, tuple(axes), ddof=ddof, keepdims=bool(keepdims))


def float_fft(x, inverse, norm):
    z = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j], norm=norm)
    return np.stack([z.real, z.imag], -1)


def signal(draw):
    norm = one_of(draw, "backward", "ortho", "forward")
    return Case(values(draw, draw(sizes(1, 9)), 2), inverse=one_of(draw, 0, 1), norm=norm)


def same(definition):
    """For what NumPy computes alike with floats and with Fractions."""
    return {"oracle": definition, "bits": definition}


test_rows = table(
    Row("Solve", system, oracle=np.linalg.solve, bits=exact.solve),
    Row("LeastSquares", least_squares, oracle=float_least_squares, bits=exact.least_squares),
    Row(
        "MatrixPower",
        lambda draw: Case(regular(draw), n=draw(st.integers(-2, 3))),
        oracle=np.linalg.matrix_power,
        bits=exact.matrix_power,
    ),
    Row(
        "Cholesky",
        lambda draw: Case(definite(draw)),
        oracle=np.linalg.cholesky,
        bits=exact.cholesky,
    ),
    Row(
        "Norm",
        norm,
        oracle=lambda x, axes, order: np.linalg.norm(x, order, tuple(axes), True),
        bits=lambda x, axes, order: exact.norm(x, order, tuple(axes), True),
    ),
    Row(
        "FloorDiv",
        lambda draw: Case(values(draw, 3), abs(values(draw, 3)) + 0.5),
        units=0,
        **same(lambda a, b: a // b),
    ),
    Row("Atan2", pair, oracle=lambda y, x: np.arctan2(y + 0.0, x + 0.0), bits=exact.arctan2),
    Row("Hypot", pair, oracle=np.hypot, bits=exact.hypot),
    Row(
        "Lerp",
        lambda draw: Case(*[values(draw, 3) for _ in range(3)]),
        **same(lambda a, b, share: a + (b - a) * share),
    ),
    Row("Polyval", lambda draw: Case(vector(draw), vector(draw)), **same(np.polyval)),
    Row(
        "IsClose",
        lambda draw: Case(vector(draw), values(draw), np.array(0.25), np.array(0.5)),
        units=0,
        oracle=np.isclose,
        bits=exact.isclose,
    ),
    Row("Sort", along, units=0, **same(np.sort)),
    Row(
        "SearchSorted",
        lambda draw: Case(rising(draw), vector(draw), side=one_of(draw, "left", "right")),
        units=0,
        **same(np.searchsorted),
    ),
    Row("Interp", interp, oracle=np.interp, bits=exact.interp),
    Row("Diff", lambda draw: along(draw, n=draw(st.integers(0, 2))), units=0, **same(np.diff)),
    Row("Variance", variance, oracle=float_variance, bits=exact_variance),
    Row("FFT", signal, oracle=float_fft, bits=exact.fourier),
)
