"""What each operator does to errors and to sizes, for `auto` to choose formats by.

An operator that is not listed gets the finest inputs in a small model. So a line here can make a
model faster, and the lack of one cannot make it wrong.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.registry import Operator


class Size(enum.Enum):
    """How large the results are."""

    OF_INPUTS = enum.auto()
    """About as the inputs times the gains, or as the offsets."""
    BOUNDED = enum.auto()
    """About as the offsets, or else 1, whatever the data."""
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
    relative: tuple[int, ...] = ()
    """The inputs whose error counts in proportion to their size, as a divisor's does."""
    normalises: bool = False
    has_small_input: bool = False
    """Whether its constants show that its input lies within some thousands."""
    shares: bool = False
    """Whether its results are shares of 1, each of which may be tiny."""
    thresholds: Array | None = None
    """A float model tells its input apart from each of these to the last bit."""
    weights: range = range(0)
    """The inputs that, if they are large constants, are a network's weights."""


Constants: TypeAlias = Sequence[Array | None]  # each input's values, if the file gives them
Attributes: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Sensitivity | Callable[[Constants, Attributes], Sensitivity]

_ANY_INPUT = range(64)
_STEADY, _BOUNDED = Sensitivity(), Sensitivity(Size.BOUNDED)
_UNKNOWN = Sensitivity(is_steady=False, weights=_ANY_INPUT)
_PRODUCT = Sensitivity(Size.SQUARE, is_steady=False)
_NORMALISES = Sensitivity(Size.BOUNDED, is_steady=False, normalises=True)


def _listed(attributes: Attributes, *names: str) -> Array | None:
    parts = [np.asarray(attributes[x], np.float64).ravel() for x in names if x in attributes]
    return np.concatenate(parts) if parts else None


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
    return Sensitivity(size, is_steady=False, relative=(0,))


def _weighted(constants: Constants, attributes: Attributes) -> Sensitivity:
    if constants[1] is None:
        return replace(_PRODUCT, weights=range(2))
    if attributes.get("alpha", 1) != 1:
        constants = [None, np.float64(constants[1]) * attributes["alpha"]]
    return Sensitivity(gains=constants[1], weights=range(1, 2))


def _batch_normalization(constants: Constants, attributes: Attributes) -> Sensitivity:
    scale, variance = constants[1], constants[4]
    if scale is None or variance is None or scale.shape != variance.shape:
        return _NORMALISES
    squares = np.abs(np.float64(variance) + attributes.get("epsilon", 1e-5))
    gains = scale[squares > 0] / np.sqrt(squares[squares > 0])
    is_small = constants[3] is not None and (squares + np.float64(constants[3]) ** 2 < 2**20).all()
    return Sensitivity(Size.BOUNDED, gains=gains, has_small_input=bool(is_small))


def _scaler(constants: Constants, attributes: Attributes) -> Sensitivity:
    gains = _listed(attributes, "scale")
    is_standardising = (offsets := _listed(attributes, "offset")) is not None and offsets.any()
    return Sensitivity(gains=gains, offsets=np.ones(1) if is_standardising else None)


def _scores(attributes: Attributes, raw: Sensitivity) -> Sensitivity:
    is_raw = attributes.get("post_transform", 0) in (0, "NONE")
    return raw if is_raw else replace(raw, size=Size.BOUNDED, offsets=None)


def _linear(constants: Constants, attributes: Attributes) -> Sensitivity:
    gains, offsets = _listed(attributes, "coefficients"), _listed(attributes, "intercepts")
    return _scores(attributes, Sensitivity(gains=gains, offsets=offsets))


def _support_vectors(constants: Constants, attributes: Attributes) -> Sensitivity:
    kernel, offsets = attributes.get("kernel_type", "LINEAR"), _listed(attributes, "coefficients")
    if attributes.get("prob_a"):
        return replace(_BOUNDED, is_steady=False)
    size = Size.BOUNDED if kernel in ("RBF", "SIGMOID") else Size.SQUARE
    return _scores(attributes, Sensitivity(size, is_steady=False, offsets=offsets))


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
        """Add Sub Sum Mean Neg Abs Min Max Clip Where Pad Trilu ZipMap ArrayFeatureExtractor
        FeatureVectorizer ArgMax ArgMin IsNaN IsInf Relu LeakyRelu PRelu Elu Selu Celu Gelu Swish
        Mish HardSwish Softplus BiasGelu FastGelu QuickGelu ReduceSum ReduceMean ReduceMin ReduceMax
        ReduceL1 ReduceL2 ReduceLogSumExp LogSoftmax CumSum MaxPool AveragePool GlobalMaxPool
        GlobalAveragePool ConstantOfShape""",
    ),
    (
        _BOUNDED,
        "Sigmoid SigmoidOfNegative HardSigmoid Tanh Erf Softsign Sin Cos Atan",
    ),
    (replace(_BOUNDED, is_steady=False), "Sign Binarizer OneHot OneHotEncoder Hardmax"),
    (replace(_BOUNDED, shares=True), "Softmax"),
    (replace(_STEADY, weights=range(1)), "Gather"),
    (replace(_BOUNDED, weights=range(1, 3)), "RNN GRU LSTM"),
    (_PRODUCT, "Exp Expm1 Sinh Cosh ReduceProd CumProd ReduceSumSquare CDist Det"),
    (Sensitivity(Size.QUOTIENT, is_steady=False, relative=(0,)), "Reciprocal"),
    (Sensitivity(Size.ROOT, is_steady=False, relative=(0,)), "Sqrt"),
    (
        Sensitivity(Size.BOUNDED, is_steady=False, relative=(0,)),
        "Log ReduceLogSum LpNormalization Normalizer",
    ),
    (
        _NORMALISES,
        """LayerNormalization RMSNormalization GroupNormalization InstanceNormalization
        MeanVarianceNormalization L2Normalization SimplifiedLayerNormalization""",
    ),
    (_mul, "Mul"),
    (_div, "Div"),
    (_pow, "Pow"),
    (_weighted, "MatMul Gemm Conv ConvTranspose FusedMatMul FusedGemm FusedConv"),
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
        return rule if isinstance(rule, Sensitivity) else rule(constants, attributes)
    except (LookupError, TypeError, ValueError):  # a malformed node, which its operator will refuse
        return _UNKNOWN
