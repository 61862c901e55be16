"""Takes values into the format in which a node computes, and its results into the node's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.ops.support.significands import tensor_as_float
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element, exact
from fixtensor.tensor.tensor import AnyTensor, Tensor


def is_fixed_tensor(value: Any) -> TypeGuard[AnyTensor]:
    return isinstance(value, Tensor) and isinstance(element(value), FixedElement)


def in_format(value: Any, fixed: type[Fixed], significand: int = 0) -> Any:
    """Convert the fixed-point tensors in a value. A significand rounds them as floats first."""
    if isinstance(value, list):
        return [in_format(item, fixed, significand) for item in value]
    if isinstance(value, dict):
        return {key: in_format(item, fixed, significand) for key, item in value.items()}
    if not is_fixed_tensor(value):
        return value
    return (tensor_as_float(value, significand) if significand else value).astype(fixed)


@dataclass(frozen=True)
class Conversions:
    """What happens around a node's operator, in a graph with more than one format."""

    working: type[Fixed]
    result: type[Fixed]
    converted: range
    """The positions of the inputs that the operator needs in the working format."""
    factor: int | None
    """The position of a constant that enters unrounded."""
    significands: Mapping[int | None, int]
    """The bits of the float type that each input rounds as, and under None the results."""

    def entering(self, inputs: Sequence[Any]) -> list[Any]:
        entered = list(inputs)
        for i, value in enumerate(inputs):
            if i == self.factor and all(map(is_fixed_tensor, inputs[:2])):
                entered[i] = exact(value)
            elif i in self.converted:
                entered[i] = in_format(value, self.working, self.significands.get(i, 0))
        return entered

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def converting(*inputs: Any, **keywords: Any) -> tuple[Any, ...]:
            result = function(*self.entering(inputs), **keywords)
            results = result if isinstance(result, tuple) else (result,)
            return tuple(in_format(x, self.result, self.significands.get(None, 0)) for x in results)

        return converting
