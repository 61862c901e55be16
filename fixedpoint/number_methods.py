"""The operators and functions that scalars and tensors share."""

import functools
import importlib
import numbers
from collections.abc import Callable
from types import FunctionType
from typing import Any, Self, TypeVar

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError

_Number = TypeVar("_Number", bound="NumberMethods")

SHIFTS = {"lshift": "mul", "rshift": "div"}
_LONGEST_SHIFT = 1024  # a longer one gives the same in every format


@functools.cache
def numpy_table() -> Any:
    """The module that says what NumPy's functions mean. It uses `ops`, so it is loaded late."""
    return importlib.import_module("fixtensor.numpy_table")


def power_of_two(count: Any) -> int:
    """The factor or divisor of a shift."""
    if not isinstance(count, numbers.Integral):
        raise InvalidTypeError(f"a shift counts in integers, not {count!r}")
    if count < 0:
        raise InvalidValueError(f"cannot shift by {count} bits; shift the other way")
    return 1 << min(int(count), _LONGEST_SHIFT)


def _function(name: str, summary: str, x: float, y: float) -> Callable[[_Number], _Number]:
    """A method whose docstring has the example that it takes x to y."""

    def method(self: _Number) -> _Number:
        return self._unary(name)

    method.__doc__ = (
        f"{summary}\n\n>>> import fixtensor as ft\n>>> print(ft.FP16x16({x}).{name}())\n{y}"
    )
    return method


def _operator(name: str, *, is_reflected: bool = False) -> Callable[[_Number, Any], _Number]:
    def method(self: _Number, other: Any) -> _Number:
        return self._binary(name, other, is_reflected)

    return method


def _name_methods(owner: type) -> None:
    """Name each method that a function made, so that errors and help show what users call it."""
    for name, method in vars(owner).items():
        if isinstance(method, FunctionType) and "<locals>" in method.__qualname__:
            method.__name__ = method.__qualname__ = name


class NumberMethods:
    """Each result is the exact answer rounded once, as the current arithmetic says."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for owner in cls.__mro__:
            _name_methods(owner)

    def _unary(self, name: str) -> Self:
        raise NotImplementedError

    def _binary(self, name: str, other: Any, is_reflected: bool) -> Self:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_table().call_ufunc(ufunc, method, inputs, options)

    __add__ = _operator("add")
    __radd__ = _operator("add", is_reflected=True)
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", is_reflected=True)
    __mul__ = _operator("mul")
    __rmul__ = _operator("mul", is_reflected=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", is_reflected=True)
    __floordiv__ = _operator("floordiv")
    __rfloordiv__ = _operator("floordiv", is_reflected=True)
    __mod__ = _operator("mod")
    __rmod__ = _operator("mod", is_reflected=True)
    __pow__ = _operator("pow")
    __rpow__ = _operator("pow", is_reflected=True)
    abs = __abs__ = _function("abs", "The magnitude.", -1.5, 1.5)

    def _shifted(self, name: str, count: Any) -> Self:
        return self._binary(SHIFTS[name], power_of_two(count), False)

    def __lshift__(self, count: Any) -> Self:
        return self._shifted("lshift", count)

    def __rshift__(self, count: Any) -> Self:
        return self._shifted("rshift", count)

    def __neg__(self) -> Self:
        return self._unary("neg")

    def __pos__(self) -> Self:
        return self

    def pow(self, exponent: Any) -> Self:
        """This value to a power, as `**` gives it.

        Args:
            exponent: A number, or a value of the same type.

        >>> import fixtensor as ft
        >>> print(ft.FP16x16(2).pow(1.5))
        2.82843
        """
        return self.__pow__(exponent)

    floor = _function("floor", "The largest whole number that is not larger.", -1.5, -2.0)
    ceil = _function("ceil", "The smallest whole number that is not smaller.", -1.5, -1.0)
    round = _function("round", "The nearest whole number; ties go to the even one.", 2.5, 2.0)
    sign = _function("sign", "-1, 0 or 1.", -1.5, -1.0)
    reciprocal = _function("reciprocal", "1 / x.", 3, 0.33333)
    sqrt = _function("sqrt", "The square root.", 2, 1.41422)
    exp = _function("exp", "e^x.", 1, 2.71828)
    exp2 = _function("exp2", "2^x.", 0.5, 1.41422)
    expm1 = _function("expm1", "e^x - 1.", 0.5, 0.64873)
    log = _function("log", "The natural logarithm.", 2, 0.69315)
    log2 = _function("log2", "The logarithm to base 2.", 10, 3.32193)
    log10 = _function("log10", "The logarithm to base 10.", 2, 0.30103)
    log1p = _function("log1p", "log(1 + x).", 0.5, 0.40547)
    sin = _function("sin", "The sine of an angle in radians.", 0.5, 0.47943)
    cos = _function("cos", "The cosine of an angle in radians.", 0.5, 0.87758)
    tan = _function("tan", "The tangent of an angle in radians.", 0.5, 0.5463)
    asin = _function("asin", "The inverse sine, in radians.", 0.5, 0.5236)
    acos = _function("acos", "The inverse cosine, in radians.", 0.5, 1.0472)
    atan = _function("atan", "The inverse tangent, in radians.", 1, 0.7854)
    sinh = _function("sinh", "The hyperbolic sine.", 0.5, 0.5211)
    cosh = _function("cosh", "The hyperbolic cosine.", 0.5, 1.12762)
    tanh = _function("tanh", "The hyperbolic tangent.", 0.5, 0.46211)
    asinh = _function("asinh", "The inverse hyperbolic sine.", 0.5, 0.48122)
    acosh = _function("acosh", "The inverse hyperbolic cosine.", 2, 1.31696)
    atanh = _function("atanh", "The inverse hyperbolic tangent.", 0.5, 0.5493)
    erf = _function("erf", "The error function.", 0.5, 0.5205)
    sigmoid = _function("sigmoid", "1 / (1 + e^-x).", 0.5, 0.62245)
    softplus = _function("softplus", "log(1 + e^x).", 0.5, 0.97408)
    gelu = _function("gelu", "x (1 + erf(x / sqrt 2)) / 2.", 0.5, 0.34573)
