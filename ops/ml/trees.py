"""Tree ensembles, in ONNX's old encoding and its new one."""

from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.exact import Exact
from fixtensor.fixedpoint.fusion.storage import Array
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, FP64x64, format_of
from fixtensor.fixedpoint.trees import RELATIONS, Aggregate, Branches, Forest, Votes
from fixtensor.ops.arguments import one_of
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    StringAttribute,
    check_indices,
    class_labels,
    feature_rows,
    floats,
    integers,
    is_given,
    offsets,
    once_per_model,
    parameters,
)
from fixtensor.ops.ml.scores import POST_TRANSFORMS, TRANSFORMED, both_classes, top, transformed
from fixtensor.ops.registry import FIXED, ML_DOMAIN, REALS, operator
from fixtensor.ops.wide import format_among, is_fixed
from fixtensor.tensor.computing import mantissas
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["tree_ensemble", "tree_ensemble_classifier", "tree_ensemble_regressor"]

_RECIPE = f"thresholds are rounded as inputs are; s = the exact aggregate of votes; {TRANSFORMED}"

# In the order of TreeEnsemble's codes. The modes of branches are also in that of RELATIONS.
_AGGREGATES: dict[str, Aggregate] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF")
_LEAF = _MEMBER = len(RELATIONS)
_MOST_FEATURES = 2**31


class _Trees(NamedTuple):
    roots: Array
    branches: Branches
    leaf_count: int
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Array


class _Ensemble:
    def __init__(
        self,
        trees: _Trees,
        target_count: int,
        aggregate: str,
        base: Exact,
        keyed_as: type[Fixed],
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
            format_of(keyed_as),
            current_arithmetic().conversion,
        )
        self._divisor = max(len(trees.roots), 1) if aggregate == "AVERAGE" else 1
        self._base, self._keyed_as = base, keyed_as

    def scores(self, x: AnyTensor) -> Exact:
        rows = mantissas(feature_rows(x).astype(self._keyed_as))
        scores: Exact = self._forest.scores(rows) / self._divisor + self._base
        return scores


def _formats(x: AnyTensor, fixed: type[Fixed]) -> tuple[type[Fixed], type[Fixed]]:
    """Those of the comparisons and of the result. FP64x64 holds any integer input."""
    return (x.dtype, x.dtype) if is_fixed(x) else (FP64x64, fixed)


@operator("TreeEnsemble", _RECIPE, FIXED, since=5, domain=ML_DOMAIN)
def tree_ensemble(x: AnyTensor, *, post_transform: int = 0, **trees: Any) -> AnyTensor:
    """The scores (rows, n_targets). `trees` are ONNX's other attributes."""
    fixed = format_among(x)
    transform = _coded(post_transform, "post_transform", POST_TRANSFORMS)
    return transformed(_indexed_ensemble(fixed, **trees).scores(x), transform, fixed)


@operator("TreeEnsembleRegressor", _RECIPE, REALS, domain=ML_DOMAIN)
def tree_ensemble_regressor(
    x: AnyTensor, *, post_transform: str = "NONE", fixed: type[Fixed] = FP16x16, **trees: Any
) -> AnyTensor:
    """The scores (rows, n_targets). `trees` are ONNX's other attributes."""
    keyed_as, fixed = _formats(x, fixed)
    return transformed(_regressor(keyed_as, fixed, **trees).scores(x), post_transform, fixed)


@operator("TreeEnsembleClassifier", _RECIPE, REALS, domain=ML_DOMAIN)
def tree_ensemble_classifier(
    x: AnyTensor, *, post_transform: str = "NONE", fixed: type[Fixed] = FP16x16, **trees: Any
) -> tuple[AnyTensor, AnyTensor]:
    """The label of the first top score, and the scores. `trees` are ONNX's other attributes.

    With two labels and votes for class 0 alone, the score s is that of the second label. The
    first has 1 - s if no weight is negative and s is no logit, and otherwise -s.
    """
    keyed_as, fixed = _formats(x, fixed)
    ensemble, labels, has_negative_weights = _classifier(keyed_as, fixed, **trees)
    scores = ensemble.scores(x)
    if scores.shape[1] < len(labels):
        scores = both_classes(scores, post_transform, is_signed=has_negative_weights)
    return labels[top(scores)], transformed(scores, post_transform, fixed)


def _coded(code: int, name: str, options: tuple[str, ...]) -> str:
    return options[check_indices(integers([code], name), name, len(options)).item()]


@once_per_model
def _regressor(
    keyed_as: type[Fixed],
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
    weights = _either(target_weights, target_weights_as_tensor)
    trees = _named_trees("target", target_treeids, target_nodeids, target_ids, weights, **nodes)
    base = offsets(_either(base_values, base_values_as_tensor), "base_values", n_targets, fixed)
    return _Ensemble(trees, n_targets, aggregate_function, base, keyed_as, fixed)


@once_per_model
def _classifier(
    keyed_as: type[Fixed],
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
    weights = _either(class_weights, class_weights_as_tensor)
    trees = _named_trees("class", class_treeids, class_nodeids, class_ids, weights, **nodes)
    count, base = len(labels), floats(_either(base_values, base_values_as_tensor), "base_values")
    if count == 2 and not trees.vote_targets.any():
        count, base = 1, base[:1] if len(base) == 2 else base
    base_scores = offsets(base, "base_values", count, fixed)
    ensemble = _Ensemble(trees, count, "SUM", base_scores, keyed_as, fixed)
    return ensemble, labels, bool((trees.vote_weights < 0).any())


def _either(as_list: FloatAttribute, as_tensor: FloatAttribute) -> FloatAttribute:
    if is_given(as_list) and is_given(as_tensor):
        raise InvalidValueError("give an attribute as a list or as a tensor, not as both")
    return as_tensor if is_given(as_tensor) else as_list


def _missing_ways(tracks_true: IntAttribute, if_true: Array, if_false: Array) -> Array:
    if not is_given(tracks_true):
        return if_false
    is_true = integers(tracks_true, "nodes_missing_value_tracks_true", len(if_true))
    return np.where(is_true, if_true, if_false)


def _named_trees(
    prefix: str,
    vote_trees: IntAttribute,
    vote_nodes: IntAttribute,
    vote_targets: IntAttribute,
    vote_weights: FloatAttribute,
    *,
    nodes_falsenodeids: IntAttribute = None,
    nodes_featureids: IntAttribute = None,
    nodes_hitrates: FloatAttribute = None,
    nodes_hitrates_as_tensor: FloatAttribute = None,
    nodes_missing_value_tracks_true: IntAttribute = None,
    nodes_modes: StringAttribute = None,
    nodes_nodeids: IntAttribute = None,
    nodes_treeids: IntAttribute = None,
    nodes_truenodeids: IntAttribute = None,
    nodes_values: FloatAttribute = None,
    nodes_values_as_tensor: FloatAttribute = None,
) -> _Trees:
    """Read the old encoding, in which a node is named by its tree's id and its own."""
    names = () if nodes_modes is None else nodes_modes
    codes = {name: _MODES.index(one_of(name, "a node's mode", _MODES)) for name in set(names)}
    modes = np.fromiter(map(codes.__getitem__, names), np.int64)
    count, is_branch = len(modes), modes != _LEAF
    branch_count = int(is_branch.sum())
    trees = integers(nodes_treeids, "nodes_treeids", count)
    numbering = _Numbering(trees, integers(nodes_nodeids, "nodes_nodeids", count), is_branch)

    def children(ids: IntAttribute, name: str) -> Array:
        numbers = np.zeros(count, np.int64)
        numbers[is_branch] = numbering.of(trees[is_branch], integers(ids, name, count)[is_branch])
        return numbers

    if_true = children(nodes_truenodeids, "nodes_truenodeids")
    if_false = children(nodes_falsenodeids, "nodes_falsenodeids")
    columns = (
        integers(nodes_featureids, "nodes_featureids", count),
        modes,
        floats(_either(nodes_values, nodes_values_as_tensor), "nodes_values", count),
        if_true,
        if_false,
        _missing_ways(nodes_missing_value_tracks_true, if_true, if_false),
    )
    branches = Branches(*(column[is_branch] for column in columns))

    is_parentless = ~np.isin(numbering.numbers, [branches.if_true, branches.if_false])
    _, firsts = np.unique(trees[is_parentless], return_index=True)
    roots = numbering.numbers[is_parentless][firsts]

    weights = floats(vote_weights, f"{prefix}_weights")
    voters = numbering.of(
        integers(vote_trees, f"{prefix}_treeids", len(weights)),
        integers(vote_nodes, f"{prefix}_nodeids", len(weights)),
    )
    targets = integers(vote_targets, f"{prefix}_ids", len(weights))
    counts = voters >= branch_count  # old converters give votes to branches too
    votes = voters[counts] - branch_count, targets[counts], weights[counts]
    return _Trees(roots, branches, count - branch_count, *votes)


class _Numbering:
    """From the ids of a tree and a node to the node's number: branches first, then leaves."""

    def __init__(self, trees: Array, nodes: Array, is_branch: Array) -> None:
        self.numbers = np.argsort(np.argsort(~is_branch, kind="stable"))
        self._trees, self._nodes = np.unique(trees), np.unique(nodes)
        self._keys, firsts = np.unique(self._key(trees, nodes), return_index=True)
        if len(firsts) < len(nodes):
            twin = np.setdiff1d(np.arange(len(nodes)), firsts)[0]
            raise InvalidValueError(f"tree {trees[twin]} has two nodes with the id {nodes[twin]}")
        self._by_key = self.numbers[firsts]

    def _key(self, trees: Array, nodes: Array) -> Array:
        return self._trees.searchsorted(trees) * len(self._nodes) + self._nodes.searchsorted(nodes)

    def of(self, trees: Array, nodes: Array) -> Array:
        keys = self._key(trees, nodes)
        is_known = np.isin(trees, self._trees) & np.isin(nodes, self._nodes)
        for stray in np.flatnonzero(~(is_known & np.isin(keys, self._keys)))[:1]:
            raise InvalidValueError(f"tree {trees[stray]} has no node {nodes[stray]}")
        return self._by_key[self._keys.searchsorted(keys)]


@once_per_model
def _indexed_ensemble(
    fixed: type[Fixed],
    *,
    aggregate_function: int = 1,
    leaf_targetids: IntAttribute,
    leaf_weights: FloatAttribute,
    membership_values: FloatAttribute = None,
    n_targets: int = 1,
    nodes_falseleafs: IntAttribute,
    nodes_falsenodeids: IntAttribute,
    nodes_featureids: IntAttribute,
    nodes_hitrates: FloatAttribute = None,
    nodes_missing_value_tracks_true: IntAttribute = None,
    nodes_modes: IntAttribute,
    nodes_splits: FloatAttribute,
    nodes_trueleafs: IntAttribute,
    nodes_truenodeids: IntAttribute,
    tree_roots: IntAttribute,
) -> _Ensemble:
    """Read the new encoding, in which branches and leaves are named by their positions."""
    modes = check_indices(integers(nodes_modes, "nodes_modes"), "nodes_modes", _MEMBER + 1)
    weights, count = floats(leaf_weights, "leaf_weights"), len(modes)
    members, set_sizes = _member_sets(membership_values, int((modes == _MEMBER).sum()))
    # A test of membership becomes a chain of tests of equality, one for each member.
    lengths = np.ones(count, np.int64)
    lengths[modes == _MEMBER] = set_sizes
    starts, total = np.cumsum(lengths) - lengths, int(lengths.sum())

    def children(side: str, ids: IntAttribute, are_leaves: IntAttribute) -> Array:
        name = f"nodes_{side}nodeids"
        numbers = integers(ids, name, count)
        is_leaf = integers(are_leaves, f"nodes_{side}leafs", count) != 0
        numbers[is_leaf] = total + check_indices(numbers[is_leaf], name, len(weights))
        numbers[~is_leaf] = starts[check_indices(numbers[~is_leaf], name, count)]
        return numbers

    if_true = children("true", nodes_truenodeids, nodes_trueleafs)
    if_false = children("false", nodes_falsenodeids, nodes_falseleafs)
    columns = (
        integers(nodes_featureids, "nodes_featureids", count),
        modes,
        floats(nodes_splits, "nodes_splits", count),
        if_true,
        if_false,
        _missing_ways(nodes_missing_value_tracks_true, if_true, if_false),
    )
    branches = Branches(*(column.repeat(lengths) for column in columns))
    in_chain = branches.relations == _MEMBER
    branches.relations[in_chain], branches.thresholds[in_chain] = RELATIONS.index("=="), members
    followers = np.setdiff1d(np.arange(total), starts)
    branches.if_false[followers - 1] = followers

    roots = starts[check_indices(integers(tree_roots, "tree_roots"), "tree_roots", count)]
    targets = integers(leaf_targetids, "leaf_targetids", len(weights))
    trees = _Trees(roots, branches, len(weights), np.arange(len(weights)), targets, weights)
    aggregate = _coded(aggregate_function, "aggregate_function", tuple(_AGGREGATES))
    return _Ensemble(trees, n_targets, aggregate, Exact(0), fixed, fixed)


def _member_sets(values: FloatAttribute, count: int) -> tuple[Array, Array]:
    """All members, and how many each set has. An empty set keeps its NaN, which nothing equals."""
    members = floats(values, "membership_values")
    if members.size and not np.isnan(members[-1]):
        members = np.append(members, np.nan)
    ends = np.flatnonzero(np.isnan(members))
    if len(ends) != count:
        raise InvalidValueError(f"membership_values has {len(ends)} sets for {count} branches")
    sizes = np.diff(ends, prepend=-1) - 1
    return np.delete(members, ends[sizes > 0]), np.maximum(sizes, 1)
