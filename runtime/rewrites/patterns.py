"""The patterns of `fuse`, and the operator that each becomes.

Vectors record patterns by name, so what a name matches must never change. A new spelling needs a
new name.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.scalar import FP16x16
from fixtensor.ops.registry import FUSED_DOMAIN, find_operator
from fixtensor.ops.support.arguments import dtype_of
from fixtensor.runtime.graph import Node
from fixtensor.runtime.rewrites.matcher import Constant, Match, Matcher, Op, Pattern, last_operators

_OPSET = 24  # it has Gelu and Swish


class Rule(NamedTuple):
    pattern: Pattern
    rewrite: Callable[[Node, Match, Matcher], Node | None]
    """Given the last node of a match, it makes the fused node, or finds that there is none."""


def _becomes(last: Node, op_type: str, inputs: Sequence[str], **attributes: Any) -> Node:
    domain, opset = (FUSED_DOMAIN, 1) if find_operator(FUSED_DOMAIN, op_type, 1) else ("", _OPSET)
    return Node(last.name, op_type, domain, opset, tuple(inputs), last.outputs, attributes)


def _product(a: Pattern, b: Pattern, c: Pattern) -> Pattern:
    return [Op("Mul", x, Op("Mul", y, z)) for x, y, z in ((a, b, c), (b, a, c), (c, a, b))]


def _square(x: Pattern) -> Pattern:
    return [Op("Pow", x, 2), Op("Mul", x, x)]


def _root(x: Pattern) -> Pattern:
    return [Op("Sqrt", x), Op("Pow", x, 0.5)]


def _reciprocal(x: Pattern) -> Pattern:
    return [Op("Reciprocal", x), Op("Div", 1, x)]


def _quotient(x: Pattern, y: Pattern) -> Pattern:
    return [Op("Div", x, y), Op("Mul", x, _reciprocal(y))]


def _over_root(x: Pattern, y: Pattern) -> Pattern:
    return [_quotient(x, _root(y)), Op("Mul", x, Op("Pow", y, -0.5))]


def _perhaps_cast(x: Pattern) -> Pattern:
    return [x, Op("Cast", x)]


def _casts_only_to_floats(match: Match) -> bool:
    return all(dtype_of(cast.attributes["to"], FP16x16) is FP16x16 for cast in match.of("Cast"))


def _kept_axes(reduction: Node, matcher: Matcher) -> tuple[int, ...]:
    """The axes of a reduction, if they are known at load and stay in its shape."""
    axes = reduction.attributes.get("axes", ())
    if len(reduction.inputs) > 1:
        axes = np.ravel(matcher.constants.get(reduction.inputs[1], ())).tolist()
    return tuple(axes) if reduction.attributes.get("keepdims", 1) else ()


# LayerNorm and RMSNorm

_CENTRED = Op("Sub", "x", Op("ReduceMean", "x"))
_VARIANCE = Op("ReduceMean", _square(_CENTRED))
_STANDARDIZED = Op("Div", _CENTRED, Op("Sqrt", Op("Add", _VARIANCE, Constant("epsilon"))))
_SCALED: Pattern = [Op("Mul", _STANDARDIZED, Constant("scale")), _STANDARDIZED]
_LAYER_NORM: Pattern = [Op("Add", _SCALED, Constant("bias")), _SCALED]

# Models take the mean square in float32, whatever their own type, and so cast there and back.
_MEAN_SQUARE = Op("ReduceMean", _square(_perhaps_cast("x")))
_OVER_RMS = _over_root(_perhaps_cast("x"), Op("Add", _MEAN_SQUARE, Constant("epsilon")))
_RMS_NORM: Pattern = [Op("Mul", _perhaps_cast(_OVER_RMS), Constant("scale")), _OVER_RMS]


def _as_normalization(op_type: str, *labels: str) -> Callable[..., Node | None]:
    def rewrite(last: Node, match: Match, matcher: Matcher) -> Node | None:
        axes, *others = {_kept_axes(mean, matcher) for mean in match.of("ReduceMean")}
        epsilon = matcher.scalar(match.values["epsilon"])
        if not axes or others or epsilon is None or not _casts_only_to_floats(match):
            return None
        inputs = [match.values.get(label, "") for label in labels]
        return _becomes(last, op_type, inputs, axes=axes, epsilon=epsilon)

    return rewrite


# L2 normalisation


def _at_least(x: Pattern, label: str) -> Pattern:
    bound = Constant(label)
    return [Op("Max", x, bound), Op("Clip", x, bound), Op("Clip", x)]


_SUM = Op("ReduceSum", _perhaps_cast(_square(["x", Op("Abs", "x")])))
_SQUARES: Pattern = [_perhaps_cast(_SUM), Op("ReduceSumSquare", "x")]
_NORM: Pattern = [Op("ReduceL2", "x"), _root(_SQUARES)]
_GUARDED_NORM = [_at_least(_NORM, "least_norm"), Op("Add", _NORM, Constant("margin")), _NORM]
_L2_NORM: Pattern = [
    _quotient("x", [Op("Expand", _GUARDED_NORM, "shape"), _GUARDED_NORM]),
    _over_root(
        "x", [_at_least(_SQUARES, "least_square"), Op("Add", _SQUARES, Constant("epsilon"))]
    ),
    _over_root("x", _SQUARES),
]
_GUARDS = "least_norm", "least_square", "margin", "epsilon"


def _as_l2_norm(last: Node, match: Match, matcher: Matcher) -> Node | None:
    (reduction,) = match.of("ReduceL2", "ReduceSum", "ReduceSumSquare")
    if not _casts_only_to_floats(match):
        return None
    guards = {key: matcher.scalar(name) for key, name in match.values.items() if key in _GUARDS}
    for node in match.of("Max", "Clip"):
        if any(node.inputs[2:]) or "max" in node.attributes:
            return None
        if not guards:  # before opset 11, Clip's bound is an attribute
            is_of_norm = not any(node.outputs[0] in n.inputs for n in match.of("Sqrt", "Pow"))
            guards = {"least_norm" if is_of_norm else "least_square": node.attributes.get("min")}
    axes = _kept_axes(reduction, matcher)
    if not axes or not all(
        value is not None and 0 <= value < math.inf for value in guards.values()
    ):
        return None
    inputs = [match.values[label] for label in ("x", "shape") if label in match.values]
    return _becomes(last, "L2Normalization", inputs, axes=axes, **guards)


# GELU

_ERF = Op("Erf", [Op("Div", "x", math.sqrt(2)), Op("Mul", "x", math.sqrt(0.5))])
_CUBE = [Op("Pow", "x", 3), Op("Mul", "x", Op("Mul", "x", "x"))]
_CUBIC = Op("Add", "x", Op("Mul", 0.044715, _CUBE))
_TANH = Op("Tanh", Op("Mul", math.sqrt(2 / math.pi), _CUBIC))
_GELU, _GELU_TANH = (_product("x", 0.5, Op("Add", 1, curve)) for curve in (_ERF, _TANH))


def _as_gelu(last: Node, match: Match, matcher: Matcher) -> Node:
    approximate = "tanh" if match.of("Tanh") else "none"
    return _becomes(last, "Gelu", [match.values["x"]], approximate=approximate)


# Sigmoid

_ODDS = Op("Exp", "x")
_DENOMINATOR = Op("Add", 1, Op("Exp", [Op("Neg", "x"), Op("Mul", "x", -1)]))
_SIGMOID: Pattern = [
    _reciprocal(_DENOMINATOR),
    Op("Div", _ODDS, Op("Add", 1, _ODDS)),
    _reciprocal(Op("Add", 1, Op("Exp", "negative"))),
]
_SWISH = Op("Div", "x", _DENOMINATOR)


def _as_sigmoid(last: Node, match: Match, matcher: Matcher) -> Node:
    ((label, name),) = match.values.items()
    return _becomes(last, "Sigmoid" if label == "x" else "SigmoidOfNegative", [name])


def _as_swish(last: Node, match: Match, matcher: Matcher) -> Node:
    return _becomes(last, "Swish", [match.values["x"]])


# The rescaling of an integer product

_RESCALING = Op("Mul", Op("Cast", "sums"), [Op("Mul", "scale", "other_scale"), "scale"])


def _as_rescaling(last: Node, match: Match, matcher: Matcher) -> Node | None:
    source = matcher.producers.get(match.values["sums"])
    if source is None or source.op_type not in ("MatMulInteger", "ConvInteger"):
        return None
    if not _casts_only_to_floats(match):
        return None
    return _becomes(last, "Rescale", list(match.values.values()))


# Where two match at one node, the earlier is taken.
PATTERNS = {
    "layer_norm": Rule(_LAYER_NORM, _as_normalization("LayerNormalization", "x", "scale", "bias")),
    "gelu": Rule(_GELU, _as_gelu),
    "gelu_tanh": Rule(_GELU_TANH, _as_gelu),
    "rescale": Rule(_RESCALING, _as_rescaling),
    "rms_norm": Rule(_RMS_NORM, _as_normalization("RMSNormalization", "x", "scale")),
    "l2_norm": Rule(_L2_NORM, _as_l2_norm),
    "sigmoid": Rule(_SIGMOID, _as_sigmoid),
    "swish": Rule(_SWISH, _as_swish),
}
LAST_OPERATORS = {name: last_operators(rule.pattern) for name, rule in PATTERNS.items()}
