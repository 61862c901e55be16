"""The operators and functions that scalars and tensors share."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, Self, TypeVar

_Number = TypeVar("_Number", bound="NumberMethods")


def _function(name: str, summary: str) -> Callable[[_Number], _Number]:
    def method(self: _Number) -> _Number:
        return self._unary(name)

    method.__doc__ = summary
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
    __neg__ = _function("neg", "-x.")
    abs = __abs__ = _function("abs", "The magnitude.")

    def __pos__(self) -> Self:
        return self

    def pow(self, exponent: Any) -> Self:
        """This value to a power."""
        return self.__pow__(exponent)

    floor = _function("floor", "The largest whole number that is not larger.")
    ceil = _function("ceil", "The smallest whole number that is not smaller.")
    round = _function("round", "The nearest whole number; ties go to the even one.")
    sign = _function("sign", "-1, 0 or 1.")
    reciprocal = _function("reciprocal", "1 / x.")
    sqrt = _function("sqrt", "The square root.")
    exp = _function("exp", "e^x.")
    exp2 = _function("exp2", "2^x.")
    expm1 = _function("expm1", "e^x - 1.")
    log = _function("log", "The natural logarithm.")
    log2 = _function("log2", "The logarithm to base 2.")
    log10 = _function("log10", "The logarithm to base 10.")
    log1p = _function("log1p", "log(1 + x).")
    sin = _function("sin", "The sine of an angle in radians.")
    cos = _function("cos", "The cosine of an angle in radians.")
    tan = _function("tan", "The tangent of an angle in radians.")
    asin = _function("asin", "The inverse sine, in radians.")
    acos = _function("acos", "The inverse cosine, in radians.")
    atan = _function("atan", "The inverse tangent, in radians.")
    sinh = _function("sinh", "The hyperbolic sine.")
    cosh = _function("cosh", "The hyperbolic cosine.")
    tanh = _function("tanh", "The hyperbolic tangent.")
    asinh = _function("asinh", "The inverse hyperbolic sine.")
    acosh = _function("acosh", "The inverse hyperbolic cosine.")
    atanh = _function("atanh", "The inverse hyperbolic tangent.")
    erf = _function("erf", "The error function.")
    sigmoid = _function("sigmoid", "1 / (1 + e^-x).")
    softplus = _function("softplus", "log(1 + e^x).")
    gelu = _function("gelu", "x (1 + erf(x / sqrt 2)) / 2.")
