"""What each operator does to errors and to sizes, for `auto` to choose formats by.

An operator that is not listed gets the finest inputs in a small model. So a line here can make a
model faster, and the lack of one cannot make it wrong.
"""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.factors import MOST_INPUTS
from fixtensor.ops.registry import Operator


class Size(enum.Enum):
    """How large the results are."""

    OF_INPUTS = enum.auto()
    """About as the inputs times the gains, or as the offsets."""
    BOUNDED = enum.auto()
    """About as the offsets, or else 1, whatever the data."""
    SATURATED = enum.auto()
    """As the inputs times the gains, but at most 1."""
    SQUARE = enum.auto()
    """As a product of two data."""
    QUOTIENT = enum.auto()
    ROOT = enum.auto()


@dataclass(frozen=True)
class Sensitivity:
    size: Size = Size.OF_INPUTS
    is_steady: bool = True
    """Whether an error in an input comes out no larger than the gains make it."""
    gains: Array | None = None
    offsets: Array | None = None
    terms: int = 0
    """How many inputs each result weighs by the gains and adds up, if it does so."""
    growth: float = 1
    """By how much it may enlarge values, besides through such terms or a change of unit."""
    adds: bool = False
    """Whether it adds up its inputs, which may cancel."""
    subtracts: bool = False
    jumps: bool = False
    """Whether the least change of an input can change a result by a whole step."""
    has_tail: bool = False
    """Whether its results fall off exponentially, so that all may be tiny."""
    relative: tuple[int, ...] = ()
    """The inputs whose error counts in proportion to their size, as a divisor's does."""
    compresses: bool = False
    """Whether it shows small elements as clearly as large ones, as a logarithm does."""
    normalises: bool = False
    has_small_input: bool = False
    """Whether its constants show that its input lies within some thousands."""
    shares: bool = False
    """Whether its results are shares of 1, each of which may be tiny."""
    has_unit_norm: bool = False
    """Whether its results are the smaller, the more there are."""
    centre: Array | None = None
    """What it takes off its input, in units of the spread that it expects there."""
    thresholds: Array | None = None
    """A float model tells its input apart from each of these to the last bit."""
    weights: range = range(0)
    """The inputs that, if they are large constants, are a network's weights."""


Constants: TypeAlias = Sequence[Array | None]  # each input's values, if the file gives them
Attributes: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Sensitivity | Callable[[Constants, Attributes], Sensitivity]

_ANY_INPUT = range(MOST_INPUTS)
_MANY = 2.0**20  # terms of a sum whose length only the data tell
_STEADY, _BOUNDED = Sensitivity(), Sensitivity(Size.BOUNDED)
_UNKNOWN = Sensitivity(is_steady=False, weights=_ANY_INPUT)
_PRODUCT = Sensitivity(Size.SQUARE, is_steady=False)
_NORMALISES = Sensitivity(Size.BOUNDED, is_steady=False, normalises=True)
_OF_RATIOS = Sensitivity(Size.BOUNDED, is_steady=False, relative=(0,))
_LONG_SUM = replace(_UNKNOWN, growth=_MANY)


def _listed(attributes: Attributes, *names: str) -> Array | None:
    return _joined(*(np.asarray(attributes[x], np.float64) for x in names if x in attributes))


def _joined(*parts: Array | None) -> Array | None:
    given = [np.float64(x).ravel() for x in parts if x is not None]
    return np.concatenate(given) if given else None


def _mul(constants: Constants, attributes: Attributes) -> Sensitivity:
    gains = next((x for x in constants if x is not None), None)
    return _PRODUCT if gains is None else Sensitivity(gains=gains)


def _div(constants: Constants, attributes: Attributes) -> Sensitivity:
    if (divisors := constants[1]) is None:
        return Sensitivity(Size.QUOTIENT, is_steady=False, relative=(1,))
    return Sensitivity(gains=1 / divisors[divisors != 0].astype(np.float64))


def _pow(constants: Constants, attributes: Attributes) -> Sensitivity:
    exponents = np.float64(-1 if constants[1] is None else constants[1])
    if (exponents >= 1).all():
        return _PRODUCT
    size = Size.ROOT if ((exponents > 0) & (exponents <= 1)).all() else Size.QUOTIENT
    compresses = bool(((exponents > 0) & (exponents < 0.5)).any())
    return Sensitivity(size, is_steady=False, relative=(0,), compresses=compresses)


def _weighted(constants: Constants, attributes: Attributes) -> Sensitivity:
    position = 0 if constants[1] is None else 1
    if (gains := constants[position]) is None:
        return replace(_PRODUCT, weights=range(2))
    if attributes.get("alpha", 1) != 1:
        gains = np.float64(gains) * attributes["alpha"]
    offsets = _joined(*constants[2:3])
    return Sensitivity(gains=gains, offsets=offsets, weights=range(position, position + 1))


def _einsum(constants: Constants, attributes: Attributes) -> Sensitivity:
    if len(constants) == 1:
        return replace(_STEADY, growth=_MANY)
    return (
        _weighted(constants, {}) if len(constants) == 2 else replace(_PRODUCT, weights=_ANY_INPUT)
    )


def _recurrent(constants: Constants, attributes: Attributes) -> Sensitivity:
    offsets = _joined(*constants[3:4])
    return Sensitivity(Size.SATURATED, gains=constants[1], offsets=offsets, weights=range(1, 3))


def _attention(constants: Constants, attributes: Attributes) -> Sensitivity:
    """ONNX Runtime's has a projection, whose last columns give the values."""
    if "num_heads" not in attributes or (weights := constants[1]) is None:
        return _UNKNOWN
    return replace(_UNKNOWN, gains=weights[:, -(weights.shape[1] // 3) :], weights=range(1, 2))


def _normalization(scale: int, weights: range = range(0)) -> Rule:
    """Any bias follows the scale."""
    return lambda constants, _: replace(
        _NORMALISES, offsets=_joined(*constants[scale : scale + 2]), weights=weights
    )


def _clip(constants: Constants, attributes: Attributes) -> Sensitivity:
    bounds = _joined(*constants[1:], _listed(attributes, "min", "max"))
    is_small = bounds is not None and len(bounds) == 2 and (np.abs(bounds) < 1).all()
    return replace(_BOUNDED, offsets=bounds) if is_small else _STEADY


def _prelu(constants: Constants, attributes: Attributes) -> Sensitivity:
    if constants[1] is None:
        return _STEADY
    return Sensitivity(gains=np.maximum(np.abs(np.float64(constants[1])), 1))


def _scatter(constants: Constants, attributes: Attributes) -> Sensitivity:
    return _LONG_SUM if attributes.get("reduction") == "add" else _UNKNOWN


def _fill(constants: Constants, attributes: Attributes) -> Sensitivity:
    return Sensitivity(offsets=_listed(attributes, "value"))


def _label_values(constants: Constants, attributes: Attributes) -> Sensitivity:
    values = _listed(attributes, "values_floats")
    return _UNKNOWN if values is None else replace(_UNKNOWN, offsets=values)


def _batch_normalization(constants: Constants, attributes: Attributes) -> Sensitivity:
    scale, variance = constants[1], constants[4]
    if scale is None or variance is None or scale.shape != variance.shape:
        return _NORMALISES
    squares = np.abs(np.float64(variance) + attributes.get("epsilon", 1e-5))
    gains = scale[squares > 0] / np.sqrt(squares[squares > 0])
    is_small = constants[3] is not None and (squares + np.float64(constants[3]) ** 2 < 2**20).all()
    offsets = _joined(*constants[1:3])
    found = Sensitivity(Size.BOUNDED, gains=gains, offsets=offsets, has_small_input=bool(is_small))
    return found if constants[3] is None else replace(found, centre=constants[3] / np.sqrt(squares))


def _scaler(constants: Constants, attributes: Attributes) -> Sensitivity:
    gains = _listed(attributes, "scale")
    is_standardising = (offsets := _listed(attributes, "offset")) is not None and offsets.any()
    found = Sensitivity(gains=gains)
    return replace(found, offsets=np.ones(1), growth=1 / _MANY) if is_standardising else found


def _scores(attributes: Attributes, raw: Sensitivity) -> Sensitivity:
    is_raw = attributes.get("post_transform", 0) in (0, "NONE")
    return raw if is_raw else replace(raw, size=Size.BOUNDED, offsets=None)


def _linear(constants: Constants, attributes: Attributes) -> Sensitivity:
    gains, offsets = _listed(attributes, "coefficients"), _listed(attributes, "intercepts")
    terms = 0 if gains is None else len(gains) // (1 if offsets is None else len(offsets) or 1)
    return _scores(attributes, Sensitivity(gains=gains, offsets=offsets, terms=terms))


def _support_vectors(constants: Constants, attributes: Attributes) -> Sensitivity:
    kernel, offsets = attributes.get("kernel_type", "LINEAR"), _listed(attributes, "coefficients")
    size = Size.BOUNDED if kernel in ("RBF", "SIGMOID") else Size.SQUARE
    found = Sensitivity(size, is_steady=False, offsets=offsets)
    if kernel == "RBF" and offsets is not None:  # exp(-gamma d^2) has a slope below sqrt(gamma)
        slope = math.fsum(np.abs(offsets)) * np.sqrt(np.float64(attributes["kernel_params"][0]))
        steepest = max(1, *map(abs, attributes.get("prob_a") or [1]))
        found = replace(found, is_steady=True, gains=np.array([max(slope * steepest, 1)]))
    if attributes.get("prob_a"):
        return replace(found, size=Size.BOUNDED, offsets=None)
    return _scores(attributes, found)


def _trees(constants: Constants, attributes: Attributes) -> Sensitivity:
    def both_ways(*names: str) -> Array | None:
        return _listed(attributes, *names, *(f"{name}_as_tensor" for name in names))

    thresholds = both_ways("nodes_values", "nodes_splits", "membership_values")
    votes = both_ways("target_weights", "class_weights", "leaf_weights", "base_values")
    thresholds = np.zeros(0) if thresholds is None else thresholds
    return _scores(attributes, Sensitivity(Size.BOUNDED, offsets=votes, thresholds=thresholds))


_BY_RULE: list[tuple[Rule, str]] = [
    (
        _STEADY,
        """Neg Abs Min Max Where Pad Trilu ZipMap ArrayFeatureExtractor FeatureVectorizer IsNaN
        IsInf Relu LeakyRelu Elu Selu Celu Gelu Swish Mish HardSwish BiasGelu FastGelu QuickGelu
        ReduceMean ReduceMin ReduceMax ReduceLogSumExp LogSoftmax MaxPool AveragePool GlobalMaxPool
        GlobalAveragePool""",
    ),
    (replace(_STEADY, adds=True), "Add Sum Mean"),
    (replace(_STEADY, adds=True, subtracts=True), "Sub"),
    (replace(_STEADY, growth=_MANY), "ReduceSum ReduceL1 ReduceL2 CumSum"),
    (_LONG_SUM, "LpPool GlobalLpPool Col2Im DFT STFT"),
    (replace(_STEADY, jumps=True), "ArgMax ArgMin"),
    (
        replace(_UNKNOWN, jumps=True),
        "Floor Ceil Round Mod Equal Less LessOrEqual Greater GreaterOrEqual",
    ),
    (replace(_BOUNDED, is_steady=False, jumps=True), "Sign Binarizer OneHot OneHotEncoder Hardmax"),
    (_BOUNDED, "HardSigmoid Cos"),
    (Sensitivity(Size.SATURATED), "Tanh Erf Softsign Sin Atan"),
    (replace(_STEADY, has_tail=True), "Softplus"),
    (replace(_UNKNOWN, has_tail=True), "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"),
    (replace(_BOUNDED, has_tail=True), "Sigmoid SigmoidOfNegative"),
    (replace(_BOUNDED, shares=True), "Softmax"),
    (replace(_STEADY, weights=range(1)), "Gather"),
    (_PRODUCT, "Exp Expm1 Sinh Cosh ReduceProd CumProd ReduceSumSquare CDist Det"),
    (Sensitivity(Size.QUOTIENT, is_steady=False, relative=(0,)), "Reciprocal"),
    (Sensitivity(Size.ROOT, is_steady=False, relative=(0,)), "Sqrt"),
    (replace(_OF_RATIOS, has_unit_norm=True), "LpNormalization Normalizer"),
    (replace(_OF_RATIOS, compresses=True), "Log ReduceLogSum"),
    (_NORMALISES, "MeanVarianceNormalization"),
    (replace(_NORMALISES, has_unit_norm=True), "L2Normalization"),
    (
        _normalization(1),
        """LayerNormalization RMSNormalization GroupNormalization InstanceNormalization
        SimplifiedLayerNormalization""",
    ),
    (_normalization(2), "SkipLayerNormalization SkipSimplifiedLayerNormalization"),
    (_normalization(5, range(2, 5)), "EmbedLayerNormalization"),
    (_clip, "Clip"),
    (_prelu, "PRelu"),
    (_fill, "ConstantOfShape"),
    (_label_values, "LabelEncoder"),
    (_scatter, "ScatterElements ScatterND"),
    (_einsum, "Einsum"),
    (_recurrent, "RNN GRU LSTM"),
    (_attention, "Attention"),
    (_mul, "Mul"),
    (_div, "Div"),
    (_pow, "Pow"),
    (_weighted, "MatMul Gemm GroupedMatMul Conv ConvTranspose FusedMatMul FusedGemm FusedConv"),
    (_batch_normalization, "BatchNormalization"),
    (_scaler, "Scaler"),
    (_linear, "LinearRegressor LinearClassifier"),
    (_support_vectors, "SVMRegressor SVMClassifier"),
    (_trees, "TreeEnsemble TreeEnsembleRegressor TreeEnsembleClassifier"),
]
RULES = {name: rule for rule, names in _BY_RULE for name in names.split()}


def sensitivity(operator: Operator, constants: Constants, attributes: Attributes) -> Sensitivity:
    rule = RULES.get(operator.name, _STEADY if operator.moves else _UNKNOWN)
    try:
        found = rule if isinstance(rule, Sensitivity) else rule(constants, attributes)
        return (
            replace(found, terms=terms)
            if (terms := _terms(operator, found, constants, attributes))
            else found
        )
    except (LookupError, TypeError, ValueError):  # a malformed node, which its operator will refuse
        return _UNKNOWN


def _terms(
    operator: Operator, found: Sensitivity, constants: Constants, attributes: Attributes
) -> int:
    if not (operator.factors and found.weights) or found.gains is None:
        return 0
    shape = np.shape(constants[position := found.weights[0]])  # type: ignore[arg-type]
    if not (channels := operator.factors.channels(position, shape, attributes)):
        return 0
    return math.prod(shape) // max(math.prod(shape[axis] for axis in channels.outputs), 1)
