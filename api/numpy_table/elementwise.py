"""NumPy's ufuncs, and its other elementwise functions."""

import operator
from typing import Any

import numpy as np

from fixtensor import ops
from fixtensor.fixedpoint.complex_scalar import Complex64
from fixtensor.fixedpoint.number_methods import NumberMethods
from fixtensor.numpy_table.operands import Meaning, Table, alike, truths
from fixtensor.ops.numpy_domain.elementwise import atan2, hypot, is_close, polyval
from fixtensor.tensor.dtypes import COMPLEX
from fixtensor.tensor.operands import binary, element
from fixtensor.tensor.tensor import AnyTensor, Tensor


def _operator(name: str, reflection: str = "") -> Meaning:
    """Our own method, since Python's operator on an array would come back to NumPy."""
    mirrored = reflection or f"r{name}"

    def apply(a: Any, b: Any) -> Any:
        result = getattr(a, f"__{name}__")(b) if isinstance(a, NumberMethods) else NotImplemented
        if result is NotImplemented and isinstance(b, NumberMethods):
            return getattr(b, f"__{mirrored}__")(a)
        return result

    return apply


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return tuple(map(Tensor, np.nonzero(truths(condition).raw)))
    return ops.where(truths(condition), *alike(choices))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = min if a_min is None else a_min, max if a_max is None else a_max
    return alike([a, *(x for x in bounds if isinstance(x, Tensor))])[0].clip(*bounds)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return is_close(a, b, rtol, atol, equal_nan=int(equal_nan))


def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan).all()


def _real(val: AnyTensor) -> AnyTensor:
    return ops.real(val) if element(val) is COMPLEX else val


def _imag(val: AnyTensor) -> AnyTensor:
    return ops.imag(val) if element(val) is COMPLEX else Tensor(np.zeros(val.shape, int), val.dtype)


def _absolute(x: Any) -> Any:
    """A complex number's is real, though its own `abs` is Orion's and stays complex."""
    if isinstance(x, Complex64):
        return x.mag()
    return ops.mag(x) if isinstance(x, Tensor) and element(x) is COMPLEX else x.abs()


def _conjugate(z: AnyTensor) -> AnyTensor:
    if element(z) is not COMPLEX:
        return z
    return ops.real(z).astype(COMPLEX) - ops.imag(z).astype(COMPLEX) * 1j


_METHODS = """ceil floor sign reciprocal sqrt exp exp2 expm1 log log2 log10 log1p
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""

COMPARISONS: Table = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}

# These call methods that scalars have too.
OF_NUMBERS: Table = {
    **{getattr(np, name): operator.methodcaller(name) for name in _METHODS.split()},
    np.absolute: _absolute,
    np.fabs: abs,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.rint: operator.methodcaller("round"),
    np.trunc: lambda x: x.abs().floor() * x.sign(),
    np.square: lambda x: x * x,
    np.add: _operator("add"),
    np.subtract: _operator("sub"),
    np.multiply: _operator("mul"),
    np.divide: _operator("truediv"),
    np.floor_divide: _operator("floordiv"),
    np.remainder: _operator("mod"),
    np.divmod: lambda a, b: (_operator("floordiv")(a, b), _operator("mod")(a, b)),
    np.power: _operator("pow"),
}

TABLE: Table = {
    **OF_NUMBERS,
    np.invert: operator.invert,
    np.bitwise_and: _operator("and"),
    np.bitwise_or: _operator("or"),
    np.bitwise_xor: _operator("xor"),
    np.left_shift: _operator("lshift"),
    np.right_shift: _operator("rshift"),
    np.less: _operator("lt", "gt"),
    np.less_equal: _operator("le", "ge"),
    np.greater: _operator("gt", "lt"),
    np.greater_equal: _operator("ge", "le"),
    np.equal: _operator("eq", "eq"),
    np.not_equal: _operator("ne", "ne"),
    np.fmod: lambda a, b: binary("fmod", a, b),
    np.minimum: lambda a, b: binary("min", a, b),
    np.maximum: lambda a, b: binary("max", a, b),
    np.arctan2: atan2,
    np.hypot: hypot,
    np.conjugate: _conjugate,
    np.logical_and: lambda a, b: truths(a) & truths(b),
    np.logical_or: lambda a, b: truths(a) | truths(b),
    np.logical_xor: lambda a, b: truths(a) ^ truths(b),
    np.logical_not: lambda x: ~truths(x),
    np.isnan: ops.is_nan,
    np.isinf: ops.is_inf,
    np.isfinite: lambda x: ~(ops.is_nan(x) | ops.is_inf(x)),
    # These are no ufuncs.
    np.where: _where,
    np.nonzero: lambda a: _where(a),
    np.clip: _clip,
    np.round: lambda a: a.round(),
    np.polyval: lambda p, x: polyval(p, x),
    np.real: _real,
    np.imag: _imag,
    np.angle: lambda z: atan2(_imag(z), _real(z)),
    np.isclose: _isclose,
    np.allclose: _allclose,
    np.array_equal: lambda a1, a2: np.shape(a1) == np.shape(a2) and (a1 == a2).all(),
}
