"""Takes values into the format in which a node computes, and its results into the node's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.mantissas.fitting import unbounded, unchanged
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.ops.support.significands import tensor_as_float
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element, exact, mantissas
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap


def is_fixed_tensor(value: Any) -> TypeGuard[AnyTensor]:
    return isinstance(value, Tensor) and isinstance(element(value), FixedElement)


def _each_fixed(value: Any, convert: Callable[[AnyTensor], AnyTensor]) -> Any:
    if isinstance(value, list):
        return [_each_fixed(item, convert) for item in value]
    if isinstance(value, dict):
        return {key: _each_fixed(item, convert) for key, item in value.items()}
    return convert(value) if is_fixed_tensor(value) else value


def in_format(value: Any, fixed: type[Fixed]) -> Any:
    """Convert the fixed-point tensors in a value, as inputs and weights are."""
    return _each_fixed(value, lambda x: x.astype(fixed))


def rescaled(value: Any, fixed: type[Fixed], significand: int = 0) -> Any:
    """Round them as results are, with a hint. A significand rounds them as floats first."""

    def convert(x: AnyTensor) -> AnyTensor:
        x = tensor_as_float(x, significand) if significand else x
        if x.dtype.frac_bits <= fixed.frac_bits:
            return x.astype(fixed)
        arithmetic = current_arithmetic()
        if hints.are_wanted():
            values = Exact(mantissas(x), 1 << x.dtype.frac_bits)
            unbounded(unchanged, (values,), fixed.frac_bits, arithmetic.rounding)
        kind, rounding = element_of(fixed), replace(arithmetic, conversion=arithmetic.rounding)
        return wrap(kind, kind.cast(element(x), mantissas(x), rounding))

    return _each_fixed(value, convert)


@dataclass(frozen=True)
class Conversions:
    """What happens around a node's operator, in a graph with more than one format."""

    working: type[Fixed]
    result: type[Fixed]
    converted: range
    """The positions of the inputs that the operator needs in the working format."""
    factors: tuple[int, ...]
    """The positions of the constants that enter unrounded."""
    significands: Mapping[int | None, int]
    """The bits of the float type that each input rounds as, and under None the results."""

    def entering(self, inputs: Sequence[Any]) -> list[Any]:
        entered = list(inputs)
        # Beside integers alone a factor stays a tensor, for the operator to refuse.
        has_data = any(is_fixed_tensor(x) for i, x in enumerate(inputs) if i not in self.factors)
        for i, value in enumerate(inputs):
            if i in self.factors and has_data:
                entered[i] = exact(value)
            elif i in self.converted:
                entered[i] = rescaled(value, self.working, self.significands.get(i, 0))
        return entered

    def leaving(self, results: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(rescaled(x, self.result, self.significands.get(None, 0)) for x in results)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def converting(*inputs: Any, **keywords: Any) -> tuple[Any, ...]:
            result = function(*self.entering(inputs), **keywords)
            return self.leaving(result if isinstance(result, tuple) else (result,))

        return converting
