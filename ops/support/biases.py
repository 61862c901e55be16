"""How a bias joins a sum of products, in Gemm and Conv alike."""

from fixtensor.engine.sums_of_products import converted_bias
from fixtensor.fixedpoint.arithmetic import BiasPlace, current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.hints import Hint, make_hint
from fixtensor.fixedpoint.mantissas.fitting import unbounded
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Shape, broadcast_shape
from fixtensor.ops.facts.hints import Values
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import computed, element, exact, fixed_format_of
from fixtensor.tensor.tensor import AnyTensor


def _affine(sums: Exact, alpha: Exact, bias: Exact, beta: Exact) -> Exact:
    return sums * alpha + bias * beta


def bias_values(bias: AnyTensor | Exact | None, place: BiasPlace, like: AnyTensor) -> Exact:
    """A bias as it enters its sum. A model's constant arrives unrounded, since it may be `wide`."""
    if isinstance(bias, Exact):
        return converted_bias(bias, place, fixed_format_of(like), current_arithmetic())
    return exact(0 if bias is None else bias)


def wide_bias_hints(inputs: Values, place: BiasPlace) -> list[Hint]:
    """No tensor of the format holds a bias at 2f bits, so the third input comes as a hint."""
    if len(inputs) < 3 or not isinstance(inputs[2], Exact):
        return []
    return [make_hint("bias", value=bias_values(inputs[2], place, inputs[0]).numerator)]


def check_bias_shape(bias: Shape, product: Shape) -> None:
    if broadcast_shape(product, bias) != product:
        raise InvalidValueError(f"a bias of shape {bias} does not fit a product {product}")


def with_bias(
    sums: Exact, alpha: Exact, bias: Exact, beta: Exact, place: BiasPlace, like: AnyTensor
) -> AnyTensor:
    if place != "after" or not isinstance(kind := element(like), FixedElement):
        return computed(_affine, sums, alpha, bias, beta, like=like)
    fmt, rounding = kind.format, current_arithmetic().rounding
    terms = [
        Exact(unbounded(Exact.__mul__, factors, fmt.frac_bits, rounding), fmt.one)
        for factors in ((sums, alpha), (bias, beta))
    ]
    return computed(Exact.__add__, *terms, like=like)
