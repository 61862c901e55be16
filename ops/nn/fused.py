"""The operators that only `fuse` makes. Unlike ONNX's own, they may have any axes, and they
broadcast as the nodes that they replace do."""

from collections.abc import Callable, Sequence
from typing import Any

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import DivisionByZeroError, at_index
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.roots import over_root
from fixtensor.fixedpoint.recipes.normalization import moments
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import broadcast_shape
from fixtensor.ops.facts import factors, hints, nans
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.layout.shapes import expand
from fixtensor.ops.nn.activations import sigmoid
from fixtensor.ops.nn.normalization import layer_normalization, rms_normalization
from fixtensor.ops.registry import FIXED, FUSED_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.normalization import (
    L2_NORMALIZATION,
    LAYER_NORMALIZATION,
    RMS_NORMALIZATION,
)
from fixtensor.tensor.indices import normalized_axes
from fixtensor.tensor.operands import computed, exact, fixed_format_of, parameter
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__: list[str] = []


def _along(
    axes: Sequence[int],
    normalize: Callable[..., AnyTensor],
    x: AnyTensor,
    scale: AnyTensor | Exact | None,
    *bias: AnyTensor,
    epsilon: float,
) -> AnyTensor:
    operands: list[Any] = [x, Tensor(1, x.dtype) if scale is None else scale, *bias]
    shape = broadcast_shape(*(operand.shape for operand in operands))
    ends = [axis - x.ndim for axis in normalized_axes(axes, x.ndim)]
    last = range(-len(ends), 0)
    if shape == x.shape and ends == list(last):
        return normalize(*operands, axis=last[0], epsilon=epsilon)
    moved = [moves.move_axes(moves.broadcast(operand, shape), ends, last) for operand in operands]
    return moves.move_axes(normalize(*moved, axis=last[0], epsilon=epsilon), last, ends)


@operator(
    "LayerNormalization",
    LAYER_NORMALIZATION,
    FIXED,
    domain=FUSED_DOMAIN,
    nans=nans.layer,
    factors=factors.SCALE,
)
def _layer_norm(
    x: AnyTensor,
    scale: AnyTensor | Exact | None,
    bias: AnyTensor | None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> AnyTensor:
    biases = [] if bias is None else [bias]
    return _along(axes, layer_normalization, x, scale, *biases, epsilon=epsilon)


@operator(
    "RMSNormalization",
    RMS_NORMALIZATION,
    FIXED,
    domain=FUSED_DOMAIN,
    nans=nans.layer,
    factors=factors.SCALE,
)
def _rms_norm(
    x: AnyTensor,
    scale: AnyTensor | Exact | None,
    *,
    axes: Sequence[int],
    epsilon: float,
    fixed: type[Fixed],
) -> AnyTensor:
    """The pattern may start with Casts, so x may hold integers."""
    return _along(axes, rms_normalization, x.astype(fixed), scale, epsilon=epsilon)


@operator(
    "L2Normalization",
    L2_NORMALIZATION,
    FIXED,
    discards=Discards.ZERO_ROWS,
    domain=FUSED_DOMAIN,
)
def _l2_norm(
    x: AnyTensor,
    shape: AnyTensor | None = None,
    *,
    axes: Sequence[int],
    least_norm: float = 0,
    least_square: float = 0,
    epsilon: float = 0,
    margin: float = 0,
) -> AnyTensor:
    """x / (sqrt(max(sum(x^2), least_square, least_norm^2) + epsilon) + margin)."""
    frac_bits, values = fixed_format_of(x).frac_bits, exact(x)
    squares = moments(values, normalized_axes(axes, x.ndim), is_centred=False).squares
    floor = parameter(least_norm, x) * parameter(least_norm, x) + parameter(least_square, x)
    squares = squares.maximum(floor) + parameter(epsilon, x)
    if margin:
        # |y| <= 1, and a norm that is not zero is at least 2^-f.
        bits = 2 * frac_bits + 2
        divisor = squares.sqrt(bits).quantized(bits) + parameter(margin, x)
        y = computed(Exact.__truediv__, values, divisor, like=x)
    else:
        forbid(squares == 0, lambda index: DivisionByZeroError(f"the norm is 0{at_index(index)}"))
        y = computed(over_root, values, squares, frac_bits, like=x)
    return y if shape is None else expand(y, shape)


@operator(
    "SigmoidOfNegative",
    ROUNDED_ONCE,
    FIXED,
    domain=FUSED_DOMAIN,
    hints=hints.lookup,
    discards=Discards.INFINITE,
    is_elementwise=True,
)
def _sigmoid_of_negative(x: AnyTensor) -> AnyTensor:
    """1 / (1 + exp(x))."""
    result: AnyTensor = sigmoid(-x)
    return result
