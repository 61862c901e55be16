"""NumPy's functions by their definitions, on object arrays of Fractions.

An irrational result comes as a Fraction so near that it rounds alike in every format.
"""

import itertools
import math
from fractions import Fraction

import gmpy2
import numpy as np

from support.oracle import Undefined, each

_PRECISION, _KEPT_BITS = 800, 400


def _near(real):
    """MPFR's result, less the last bits, so that one that should be rational is so."""
    return Fraction(int(gmpy2.rint(real * 2**_KEPT_BITS)), 2**_KEPT_BITS)


def _real(x):
    return gmpy2.mpfr(gmpy2.mpq(x))


def root(value, degree=2):
    with gmpy2.context(precision=_PRECISION):
        return _near(gmpy2.root(_real(value), degree))


def arctan2(y, x):
    with gmpy2.context(precision=_PRECISION):
        return each(lambda a, b: _near(gmpy2.atan2(_real(a), _real(b))), y, x)


def hypot(a, b):
    return each(lambda x, y: root(x * x + y * y), a, b)


def det(a):
    """Leibniz's sum over permutations."""
    total = Fraction(0)
    for order in itertools.permutations(range(len(a))):
        swaps = sum(i > j for i, j in itertools.combinations(order, 2))
        total += (-1) ** swaps * math.prod(a[i, j] for i, j in enumerate(order))
    return total


def solve(a, b):
    """Cramer's rule."""
    if b.ndim == 2:
        return np.stack([solve(a, column) for column in b.T], 1)
    replaced = (np.where(np.arange(len(a)) == j, b[:, None], a) for j in range(len(a)))
    return np.array([det(matrix) / det(a) for matrix in replaced], object)


def matrix_power(a, n):
    identity = np.eye(len(a), dtype=int).astype(object)
    power = np.linalg.multi_dot([identity, identity, *[a] * abs(n)])
    return power if n >= 0 else solve(power, identity)


def least_squares(a, b, residuals=0):
    x = a.T @ solve(a @ a.T, b) if len(a) < len(a.T) else solve(a.T @ a, a.T @ b)
    return np.atleast_1d(((b - a @ x) ** 2).sum(0)) if residuals else x


def cholesky(a):
    """From a = U D U^T, with ones on the diagonal of the lower triangle U."""
    unit, diagonal = np.zeros_like(a), np.zeros(len(a), object)
    for j in range(len(a)):
        column = a[j:, j] - unit[j:] @ (unit[j] * diagonal)
        if column[0] <= 0:
            raise Undefined
        diagonal[j], unit[j:, j] = column[0], column / column[0]
    return each(lambda u, d: root(u * u * d) * (1 if u > 0 else -1), unit, diagonal)


def norm(x, order, axes, keepdims=False):
    sizes = abs(x)
    if order == "fro":
        return each(root, (x * x).sum(axes, keepdims=keepdims))
    if len(axes) == 2:
        sizes = sizes.sum(axes[abs(order) != 1], keepdims=True)
    if len(axes) == 2 or math.isinf(order):
        return (np.max if order > 0 else np.min)(sizes, axes, keepdims=keepdims)
    if order == 0:
        return each(int, (x != 0).sum(axes, keepdims=keepdims))
    return each(root, (sizes ** int(order)).sum(axes, keepdims=keepdims), int(order))


def interp(x, xp, fp, left=None, right=None):
    def at(point):
        if point < xp[0]:
            return fp[0] if left is None else np.asarray(left).item()
        if point > xp[-1]:
            return fp[-1] if right is None else np.asarray(right).item()
        i = max(i for i, knot in enumerate(xp) if knot <= point)
        if xp[i] == point:
            return fp[i]
        return fp[i] + (fp[i + 1] - fp[i]) / (xp[i + 1] - xp[i]) * (point - xp[i])

    return each(at, x)


def quantile(a, q, axis):
    ordered = np.moveaxis(np.sort(a, axis), axis or 0, 0)
    below, share = divmod(q * (len(ordered) - 1), 1)
    return ordered[below] + (ordered[below + (share > 0)] - ordered[below]) * share


def isclose(a, b, rtol, atol):
    return np.asarray(abs(a - b) <= atol + rtol * abs(b), bool)


def fourier(parts, inverse=0, norm="backward"):
    """The plain sums, for (samples, 2)."""
    count, direction = len(parts), 1 if inverse else -1
    divided = 0.5 if norm == "ortho" else int((norm == "backward") == bool(inverse))
    with gmpy2.context(precision=_PRECISION):
        samples = [gmpy2.mpc(_real(real), _real(imag)) for real, imag in parts]
        turn = gmpy2.exp(gmpy2.mpc(0, direction * 2 * gmpy2.const_pi() / count))
        sums = [sum(z * turn ** (j * k) for j, z in enumerate(samples)) for k in range(count)]
        results = [z / gmpy2.mpfr(count) ** divided for z in sums]
        return np.array([[_near(z.real), _near(z.imag)] for z in results], object)
