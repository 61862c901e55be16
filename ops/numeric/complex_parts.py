"""From complex tensors to FP64x64 ones."""

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.operations import complex_elementwise
from fixtensor.fixedpoint.operations.complex_elementwise import Parts
from fixtensor.fixedpoint.scalar import FP64x64
from fixtensor.ops.registry import EXACT, ORION_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.tensor.dtypes import COMPLEX, element_of
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import AnyTensor, wrap

__all__ = ["arg", "imag", "mag", "real"]

_COMPLEX = ("complex",)


def _parts(z: AnyTensor) -> Parts:
    if element(z) is not COMPLEX or not isinstance(parts := data(z), Parts):
        raise InvalidTypeError(f"expected a complex tensor, not {element(z).name}; use astype()")
    return parts


def _tensor(mantissas: Integers) -> AnyTensor:
    return wrap(element_of(FP64x64), mantissas)


@operator("real", EXACT, _COMPLEX, domain=ORION_DOMAIN)
def real(z: AnyTensor) -> AnyTensor:
    """The real parts."""
    return _tensor(_parts(z).real)


@operator("imag", EXACT, _COMPLEX, domain=ORION_DOMAIN)
def imag(z: AnyTensor) -> AnyTensor:
    """The imaginary parts."""
    return _tensor(_parts(z).imag)


@operator("mag", ROUNDED_ONCE, _COMPLEX, domain=ORION_DOMAIN)
def mag(z: AnyTensor) -> AnyTensor:
    """The magnitudes."""
    return _tensor(complex_elementwise.evaluate("abs", (_parts(z),), current_arithmetic()).real)


@operator("arg", ROUNDED_ONCE, _COMPLEX, domain=ORION_DOMAIN)
def arg(z: AnyTensor) -> AnyTensor:
    """The angles, in (-pi, pi]. Zero has none."""
    return _tensor(complex_elementwise.argument(_parts(z), current_arithmetic()))
