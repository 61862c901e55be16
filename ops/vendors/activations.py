"""ONNX Runtime's Gelus, and the activations that it fuses into Gemm and Conv."""

from collections.abc import Callable

from fixtensor.ops.facts import hints
from fixtensor.ops.nn import activations
from fixtensor.ops.numeric.arithmetic import add, clip, relu
from fixtensor.ops.numeric.elementary import tanh
from fixtensor.ops.registry import FIXED, MICROSOFT_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.vendors import BIASED_GELU
from fixtensor.ops.support.arguments import float32, one_of
from fixtensor.tensor.tensor import AnyTensor

# Each with the names of its parameters, in the order in which FusedConv lists them.
_FUSABLE: dict[str, tuple[Callable[..., AnyTensor], tuple[str, ...]]] = {
    "Celu": (activations.celu, ("alpha",)),
    "Clip": (clip, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def activated(x: AnyTensor, name: str, *listed: float, **named: float | None) -> AnyTensor:
    """The activation of that name, if any, with those of the parameters that it takes."""
    if not name:
        return x
    function, takes = _FUSABLE[one_of(name, "activation", tuple(_FUSABLE))]
    given = named | dict(zip(takes, listed, strict=False))
    return function(x, **{key: given[key] for key in takes if given.get(key) is not None})


@operator(
    "Gelu", ROUNDED_ONCE, FIXED, domain=MICROSOFT_DOMAIN, hints=hints.lookup, is_elementwise=True
)
def gelu(x: AnyTensor) -> AnyTensor:
    """x (1 + erf(x / sqrt 2)) / 2."""
    return activations.gelu(x)


@operator("BiasGelu", BIASED_GELU, FIXED, domain=MICROSOFT_DOMAIN, is_elementwise=True)
def bias_gelu(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """Gelu of a sum."""
    return activations.gelu(add(a, b))


@operator("FastGelu", BIASED_GELU, FIXED, domain=MICROSOFT_DOMAIN, is_elementwise=True)
def fast_gelu(x: AnyTensor, bias: AnyTensor | None = None) -> AnyTensor:
    """Gelu's approximation by tanh, after any bias."""
    return activations.gelu(x if bias is None else add(x, bias), approximate="tanh")


@operator(
    "QuickGelu",
    ROUNDED_ONCE,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    hints=hints.lookup,
    is_elementwise=True,
)
def quick_gelu(x: AnyTensor, *, alpha: float = float32(1.702)) -> AnyTensor:
    """x sigmoid(alpha x)."""
    return activations.swish(x, alpha=alpha)
