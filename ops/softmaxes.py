"""Softmax and its relatives, which give minus infinity no weight."""

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.exact import Exact
from fixtensor.fixedpoint.functions import softmaxes
from fixtensor.fixedpoint.fusion.storage import Shape
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.special import forbid_infinity, split_infinities
from fixtensor.ops.registry import FIXED, operator
from fixtensor.tensor.computing import fixed_format_of, mantissas, rounded
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["softmax"]

_WEIGHTS = "e = exp(x - max x) at f + 16 bits, half even"


def _scores(x: AnyTensor) -> tuple[Exact, Integers | None]:
    fmt = fixed_format_of(x)
    finite, signs = split_infinities(mantissas(x), fmt, current_arithmetic())
    if isinstance(signs, int):
        return Exact(finite, fmt.one), None
    forbid_infinity(signs > 0, "weigh infinity")
    return Exact(finite, fmt.one), signs == 0


def _softmax(x: AnyTensor, axes: Shape) -> AnyTensor:
    scores, keep = _scores(x)
    return rounded(softmaxes.softmax(scores, axes, x.dtype.frac_bits, keep), x)


@operator("Softmax", f"{_WEIGHTS}; e / sum(e), rounded once", FIXED, since=13)
def softmax(x: AnyTensor, *, axis: int = -1) -> AnyTensor:
    """exp(x) / sum(exp(x)) along an axis."""
    return _softmax(x, (normalized_axis(axis, x.ndim),))


@operator("Softmax", f"{_WEIGHTS}; e / sum(e), rounded once", FIXED)
def softmax_1(x: AnyTensor, *, axis: int = 1) -> AnyTensor:
    return _softmax(x, tuple(range(normalized_axis(axis, x.ndim), x.ndim)))
