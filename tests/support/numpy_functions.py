"""Drawn calls of NumPy's functions, each with its exact definition.

A case takes hypothesis's `draw`, and returns the positional arguments and the keywords. Its float
arrays become tensors. Where no definition is given, NumPy itself computes with Fractions.
"""

import math
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

from support import exact_numpy as exact
from support.operators import reals, shapes, sizes


def one_of(draw, *options):
    return draw(st.sampled_from(options))


def values(draw, *shape):
    return draw(reals(shape, -2, 2)).astype(np.float64)


def vector(draw, least=1):
    return values(draw, draw(sizes(least, 6)))


def array_and_axis(draw):
    a = values(draw, *draw(shapes(1, 3, 1, 4)))
    return a, draw(st.integers(-a.ndim, a.ndim - 1))


def regular(draw, rows=None, columns=None):
    """Well conditioned, and yet often with a zero where the first pivot would be."""
    rows = rows or draw(sizes(1, 4))
    noise = values(draw, rows, columns or rows) / 4
    return (noise + 3 * np.eye(*noise.shape))[draw(st.permutations(range(rows)))]


def definite(draw):
    a = regular(draw)
    return a @ a.T


def rising(draw):
    return np.cumsum(abs(vector(draw)) + 0.5) - 3


def _solve(draw):
    a = regular(draw)
    return (a, values(draw, len(a), *draw(shapes(0, 1, 1, 2)))), {}


def _lstsq(draw):
    a = regular(draw, draw(sizes(1, 4)), draw(sizes(1, 3)))
    return (a, values(draw, len(a), *draw(shapes(0, 1, 1, 2)))), {}


def _exact_lstsq(a, b):
    residuals = exact.least_squares(a, b, 1) if len(a) > len(a.T) else np.zeros(0, object)
    return exact.least_squares(a, b), residuals


def _norm(draw):
    axes = one_of(draw, (0,), (-1,), (0, 2), (2, 1))
    orders = (0, 1, 2, 3) if len(axes) == 1 else ("fro", 1, -1)
    order = one_of(draw, *orders, math.inf, -math.inf)
    return (values(draw, 2, 3, 2), order, axes, draw(st.booleans())), {}


def _sliding(draw):
    return (vector(draw), vector(draw), one_of(draw, "full", "same", "valid")), {}


def _diff(draw):
    a, axis = array_and_axis(draw)
    ends = {name: values(draw) for name in ("prepend", "append") if draw(st.booleans())}
    return (a, draw(st.integers(0, 4)), axis), ends


def _interp(draw):
    xp = rising(draw)
    ends = {name: values(draw) for name in ("left", "right") if draw(st.booleans())}
    return (np.append(2 * vector(draw), xp[-1]), xp, values(draw, len(xp))), ends


def _quantile(whole):
    def case(draw):
        a, axis = array_and_axis(draw)
        return (a, whole * draw(st.integers(0, 20)) / 20, one_of(draw, axis, None)), {}

    return case, lambda a, q, axis: exact.quantile(a, Fraction(str(q)) / whole, axis)


def _searchsorted(draw):
    a = np.sort(vector(draw, 0))
    return (a, np.append(a, vector(draw)), one_of(draw, "left", "right")), {}


def _tensordot(draw):
    axes = one_of(draw, 0, 1, (0, 0), ([0, 1], [2, 1]), ([-1], [0]))
    return (values(draw, 2, 3, 2), values(draw, 2, 3, 2), axes), {}


def _pad(draw):
    mode = one_of(draw, "constant", "edge", "reflect", "symmetric", "wrap")
    widths = one_of(draw, 1, (0, 4), ((1, 0), (2, 3)))
    fills = {"constant_values": values(draw, 2)} if mode == "constant" else {}
    return (values(draw, 2, 3), widths, mode), fills


def _close(draw):
    a = vector(draw)
    return (a, a + values(draw, len(a)) / 8, one_of(draw, 0, 0.1), one_of(draw, 0, 0.1)), {}


def _exact_close(a, b, rtol, atol):
    return exact.isclose(a, b, Fraction(rtol), Fraction(atol))


def _exact_linspace(start, stop, num, endpoint):
    steps = max(num - endpoint, 1)
    return np.array([start + (stop - start) * Fraction(i, steps) for i in range(num)], object)


def _spectrum(draw):
    norm = one_of(draw, "backward", "ortho", "forward")
    return (vector(draw, 2), one_of(draw, None, 1, 5, 8, 12)), {"norm": norm}


def _exact_spectrum(inverse, is_half=False):
    def transform(a, n, norm):
        parts = np.zeros((n or len(a), 2), object)
        parts[: len(a), 0] = a[: len(parts)]
        return exact.fourier(parts, inverse, norm)[: len(parts) // 2 + 1 if is_half else None]

    return transform


def _exact_irfft(a, n, norm):
    n = n or 2 * len(a) - 2
    whole = np.array([[*a, *[0] * n][min(i, n - i)] for i in range(n)], object)
    return _exact_spectrum(1)(whole, n, norm)[:, 0]


def _arguments(*makers):
    return lambda draw: (tuple(make(draw) for make in makers), {})


def _of(*shape):
    return lambda draw: values(draw, *shape)


def _any(*options):
    return lambda draw: one_of(draw, *options)


def _along(draw):
    a, axis = array_and_axis(draw)
    return (a, one_of(draw, axis, None)), {}


def _blocks(draw):
    return [[values(draw, 2, 2), values(draw, 2, 1)], [values(draw, 2), 1]]


FUNCTIONS = {
    np.linalg.solve: (_solve, exact.solve),
    np.linalg.inv: (_arguments(regular), lambda a: exact.matrix_power(a, -1)),
    np.linalg.det: (_arguments(regular), exact.det),
    np.linalg.norm: (_norm, exact.norm),
    np.linalg.matrix_power: (_arguments(regular, _any(-2, 0, 1, 2, 3)), exact.matrix_power),
    np.linalg.lstsq: (_lstsq, _exact_lstsq),
    np.linalg.cholesky: (_arguments(definite), exact.cholesky),
    np.convolve: (_sliding, None),
    np.correlate: (_sliding, None),
    np.fft.fft: (_spectrum, _exact_spectrum(0)),
    np.fft.ifft: (_spectrum, _exact_spectrum(1)),
    np.fft.rfft: (_spectrum, _exact_spectrum(0, is_half=True)),
    np.fft.irfft: (_spectrum, _exact_irfft),
    np.diff: (_diff, None),
    np.interp: (_interp, exact.interp),
    np.polyval: (_arguments(vector, vector), None),
    np.cumprod: (lambda draw: ((values(draw, 2, 3), one_of(draw, 0, -1, None)), {}), None),
    np.median: (_along, lambda a, axis: exact.quantile(a, Fraction(1, 2), axis)),
    np.quantile: _quantile(1),
    np.percentile: _quantile(100),
    np.searchsorted: (_searchsorted, None),
    np.arctan2: (_arguments(_of(3), _of(2, 1)), exact.arctan2),
    np.hypot: (_arguments(_of(3), _of(2, 1)), exact.hypot),
    np.cross: (_arguments(_of(2, 3), _of(3)), None),
    np.inner: (
        _arguments(_of(2, 3), lambda draw: values(draw, *one_of(draw, (), (3,), (2, 3)))),
        None,
    ),
    np.dot: (
        _arguments(_of(2, 3), lambda draw: values(draw, *one_of(draw, (), (3,), (2, 3, 2)))),
        None,
    ),
    np.tensordot: (_tensordot, None),
    np.trace: (_arguments(_of(3, 4, 2), _any(-1, 0, 2)), None),
    np.diag: (_arguments(lambda draw: values(draw, *draw(shapes(1, 2))), _any(-1, 0, 2)), None),
    np.pad: (_pad, None),
    np.append: (_arguments(_of(2, 3), _of(1, 3), _any(None, 0)), None),
    np.block: (_arguments(_blocks), None),
    np.column_stack: (_arguments(lambda draw: [values(draw, 3), values(draw, 3, 2)]), None),
    np.linspace: (_arguments(_of(2), _of(), _any(1, 2, 7), _any(True, False)), _exact_linspace),
    np.isclose: (_close, _exact_close),
    np.allclose: (_close, lambda *arguments: bool(_exact_close(*arguments).all())),
}


def with_arrays(change, value):
    """Replace the float arrays within arguments."""
    if isinstance(value, dict):
        return {key: with_arrays(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_arrays(change, item) for item in value)
    return change(value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value


def results_of(returned):
    """Of `lstsq`, the solution and the residuals."""
    return list(returned[:2]) if isinstance(returned, tuple) else [returned]
