"""Elementary functions, each correctly rounded."""

from collections.abc import Callable
from typing import Any, Unpack

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.formats import WIDEST, Format
from fixtensor.fixedpoint.functions import power
from fixtensor.fixedpoint.functions.by_name import LIMITS
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.ops.facts import hints
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.registry import FIXED, NUMBERS, ORION_DOMAIN, ROUNDED_ONCE, Options, operator
from fixtensor.ops.support.arguments import checked
from fixtensor.tensor.elements.floating import FloatElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import binary, element, exact, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "pow",
    "reciprocal",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


def method_operator(
    name: str, types: tuple[str, ...] = ("fixed", "complex"), **options: Unpack[Options]
) -> Callable[[AnyTensor], AnyTensor]:
    """Register the tensor's method of the same name."""
    method: Callable[[AnyTensor], AnyTensor] = getattr(Tensor, name.lower())

    def function(x: AnyTensor) -> AnyTensor:
        return method(checked(x))

    function.__name__ = function.__qualname__ = name.lower()
    function.__doc__ = method.__doc__
    if name.lower() in LIMITS:
        options["discards"] = Discards.INFINITE
    options |= {"is_elementwise": True, "floats": Floats.COMPUTES}
    return operator(name, ROUNDED_ONCE, types, **options)(function)


exp = method_operator("Exp", hints=hints.lookup)
exp2 = method_operator("exp2", domain=ORION_DOMAIN)
expm1 = method_operator("Expm1", FIXED, since=29, hints=hints.lookup)
log = method_operator("Log", hints=hints.lookup)
log2 = method_operator("log2", domain=ORION_DOMAIN)
log10 = method_operator("log10", domain=ORION_DOMAIN)
log1p = method_operator("Log1p", FIXED, since=29, hints=hints.lookup)
sqrt = method_operator("Sqrt", hints=hints.lookup)
reciprocal = method_operator("Reciprocal", discards=Discards.INFINITE)
erf = method_operator("Erf", FIXED, since=9, hints=hints.lookup)
sin = method_operator("Sin", since=7, hints=hints.lookup)
cos = method_operator("Cos", since=7, hints=hints.lookup)
tan = method_operator("Tan", since=7, hints=hints.lookup)
asin = method_operator("Asin", since=7, hints=hints.lookup)
acos = method_operator("Acos", since=7, hints=hints.lookup)
atan = method_operator("Atan", since=7, hints=hints.lookup)
sinh = method_operator("Sinh", since=9, hints=hints.lookup)
cosh = method_operator("Cosh", since=9, hints=hints.lookup)
tanh = method_operator("Tanh", hints=hints.lookup)
asinh = method_operator("Asinh", since=9, hints=hints.lookup)
acosh = method_operator("Acosh", since=9, hints=hints.lookup)
atanh = method_operator("Atanh", since=9, hints=hints.lookup)


@operator(
    "Pow",
    ROUNDED_ONCE,
    NUMBERS,
    since=7,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.INFINITE,
)
def pow(x: Any, y: Any) -> AnyTensor:
    """x^y in the type of x. Either may be an integer tensor; an integer result truncates."""
    if isinstance(x, Tensor) and isinstance(y, Tensor) and element(x) is not element(y):
        if isinstance(element(x), FloatElement):
            return binary("pow", x, y.astype(element(x)))
        if isinstance(element(y), IntegerElement):
            return binary("pow", x, exact(y) if is_recorded_for_proofs(exact(y)) else y.raw)
        if isinstance(element(x), IntegerElement):
            truncating = current_arithmetic().amended(rounding="trunc", overflow="error")
            return rounded(Exact(power(exact(x), exact(y), Format(0, WIDEST), truncating)), x)
    return binary("pow", x, y)
