"""Tree ensembles."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, FP64x64, format_of
from fixtensor.fixedpoint.shapes import DType
from fixtensor.fixedpoint.trees.ensemble import Forest, Votes
from fixtensor.fixedpoint.trees.to_steps import Aggregate
from fixtensor.ops.facts import rows
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.samples import sample_from
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    StringAttribute,
    check_indices,
    class_labels,
    feature_rows,
    floats,
    integers,
    offsets,
    once_per_model,
    parameters,
)
from fixtensor.ops.ml.scores import POST_TRANSFORMS, both_classes, top, transformed
from fixtensor.ops.ml.tree_encodings import Trees, indexed_trees, list_or_tensor, named_trees
from fixtensor.ops.registry import FIXED, ML_DOMAIN, REALS, operator
from fixtensor.ops.specifications.classical import TREES
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.recipes import format_among, is_fixed
from fixtensor.ops.support.significands import as_float
from fixtensor.tensor.operands import mantissas
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["tree_ensemble", "tree_ensemble_classifier", "tree_ensemble_regressor"]


# In the order of TreeEnsemble's codes.
_AGGREGATES: dict[str, Aggregate] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
_MOST_FEATURES = 2**31


class _Features(NamedTuple):
    keyed_as: type[Fixed]
    """The format of the comparisons. FP64x64 holds any integer input."""
    declared: DType
    """The float type of the features. Float64 leaves every comparison as it is."""


class _Ensemble:
    def __init__(
        self,
        trees: Trees,
        target_count: int,
        aggregate: str,
        base: Exact,
        features: _Features,
        fixed: type[Fixed],
    ) -> None:
        if target_count < 1:
            raise InvalidValueError(f"n_targets must be at least 1, not {target_count}")
        check_size((target_count,))
        check_indices(trees.branches.features, "nodes_featureids", _MOST_FEATURES)
        check_indices(trees.vote_targets, "the votes' list of targets", target_count)
        one_of(aggregate, "aggregate_function", list(_AGGREGATES))
        self._forest = Forest(
            trees.roots,
            trees.branches,
            trees.leaf_count,
            Votes(trees.vote_leaves, trees.vote_targets, parameters(trees.vote_weights, fixed)),
            target_count,
            _AGGREGATES[aggregate],
            format_of(features.keyed_as),
            current_arithmetic().conversion,
            features.declared,
        )
        self._divisor = max(len(trees.roots), 1) if aggregate == "AVERAGE" else 1
        self._base, self._keyed_as = base, features.keyed_as

    def scores(self, x: AnyTensor) -> Exact:
        rows = mantissas(feature_rows(x).astype(self._keyed_as))
        scores: Exact = self._forest.scores(rows) / self._divisor + self._base
        return scores


def _formats(x: AnyTensor, declared: Any, fixed: type[Fixed]) -> tuple[_Features, type[Fixed]]:
    """That of the comparisons, and that of the result."""
    if is_fixed(x):
        return _Features(x.dtype, np.dtype(declared)), x.dtype
    return _Features(FP64x64, np.dtype(np.float64)), fixed


def _no_sample(attributes: object) -> NoReturn:
    raise InvalidValueError("its trees are a model in themselves")


@operator(
    "TreeEnsemble",
    TREES,
    FIXED,
    since=5,
    domain=ML_DOMAIN,
    rows=rows.records,
    discards=Discards.MISSING,
)
@sample_from(_no_sample)
def tree_ensemble(
    x: AnyTensor, *, post_transform: int = 0, declared: Any = np.float32, **trees: Any
) -> AnyTensor:
    """The scores (rows, n_targets). `trees` are ONNX's other attributes."""
    features, fixed = _formats(x, declared, format_among(x))
    transform = _coded(post_transform, "post_transform", POST_TRANSFORMS)
    return transformed(_indexed_ensemble(features, fixed, **trees).scores(x), transform, fixed)


@operator(
    "TreeEnsembleRegressor",
    TREES,
    REALS,
    domain=ML_DOMAIN,
    rows=rows.records,
    discards=Discards.MISSING,
)
@sample_from(_no_sample)
def tree_ensemble_regressor(
    x: AnyTensor,
    *,
    post_transform: str = "NONE",
    declared: Any = np.float32,
    fixed: type[Fixed] = FP16x16,
    **trees: Any,
) -> AnyTensor:
    """The scores (rows, n_targets). `trees` are ONNX's other attributes."""
    features, fixed = _formats(x, declared, fixed)
    return transformed(_regressor(features, fixed, **trees).scores(x), post_transform, fixed)


@operator(
    "TreeEnsembleClassifier",
    TREES,
    REALS,
    domain=ML_DOMAIN,
    rows=rows.records,
    discards=Discards.MISSING,
)
@sample_from(_no_sample)
def tree_ensemble_classifier(
    x: AnyTensor,
    *,
    post_transform: str = "NONE",
    declared: Any = np.float32,
    fixed: type[Fixed] = FP16x16,
    significand: int = 0,
    **trees: Any,
) -> tuple[AnyTensor, AnyTensor]:
    """The label of the first top score, and the scores. `trees` are ONNX's other attributes.

    With two labels and votes for class 0 alone, the score s is that of the second label. The
    first has 1 - s if no weight is negative and s is no logit, and otherwise -s.
    """
    features, fixed = _formats(x, declared, fixed)
    ensemble, labels, has_negative_weights = _classifier(features, fixed, **trees)
    scores = as_float(ensemble.scores(x), significand) if significand else ensemble.scores(x)
    if scores.shape[1] < len(labels):
        scores = both_classes(scores, post_transform, is_signed=has_negative_weights)
    return top(labels, scores), transformed(scores, post_transform, fixed)


def _coded(code: int, name: str, options: tuple[str, ...]) -> str:
    return options[int(check_indices(integers([code], name), name, len(options))[0])]


@once_per_model
def _regressor(
    features: _Features,
    fixed: type[Fixed],
    *,
    aggregate_function: str = "SUM",
    base_values: FloatAttribute = None,
    base_values_as_tensor: FloatAttribute = None,
    n_targets: int = 1,
    target_ids: IntAttribute = None,
    target_nodeids: IntAttribute = None,
    target_treeids: IntAttribute = None,
    target_weights: FloatAttribute = None,
    target_weights_as_tensor: FloatAttribute = None,
    **nodes: Any,
) -> _Ensemble:
    weights = list_or_tensor(target_weights, target_weights_as_tensor)
    trees = named_trees("target", target_treeids, target_nodeids, target_ids, weights, **nodes)
    base = offsets(
        list_or_tensor(base_values, base_values_as_tensor), "base_values", n_targets, fixed
    )
    return _Ensemble(trees, n_targets, aggregate_function, base, features, fixed)


@once_per_model
def _classifier(
    features: _Features,
    fixed: type[Fixed],
    *,
    base_values: FloatAttribute = None,
    base_values_as_tensor: FloatAttribute = None,
    class_ids: IntAttribute = None,
    class_nodeids: IntAttribute = None,
    class_treeids: IntAttribute = None,
    class_weights: FloatAttribute = None,
    class_weights_as_tensor: FloatAttribute = None,
    classlabels_int64s: IntAttribute = None,
    classlabels_strings: StringAttribute = None,
    **nodes: Any,
) -> tuple[_Ensemble, AnyTensor, bool]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    weights = list_or_tensor(class_weights, class_weights_as_tensor)
    trees = named_trees("class", class_treeids, class_nodeids, class_ids, weights, **nodes)
    count, base = (
        len(labels),
        floats(list_or_tensor(base_values, base_values_as_tensor), "base_values"),
    )
    if count == 2 and not trees.vote_targets.any():
        count, base = 1, base[:1] if len(base) == 2 else base
    base_scores = offsets(base, "base_values", count, fixed)
    ensemble = _Ensemble(trees, count, "SUM", base_scores, features, fixed)
    return ensemble, labels, bool((trees.vote_weights < 0).any())


@once_per_model
def _indexed_ensemble(
    features: _Features,
    fixed: type[Fixed],
    *,
    aggregate_function: int = 1,
    n_targets: int = 1,
    **nodes: Any,
) -> _Ensemble:
    aggregate = _coded(aggregate_function, "aggregate_function", tuple(_AGGREGATES))
    return _Ensemble(indexed_trees(**nodes), n_targets, aggregate, Exact(0), features, fixed)
