"""Reads and checks trees in ONNX's old encoding and in its new one."""

from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.trees.ensemble import RELATIONS, Branches
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    StringAttribute,
    check_indices,
    floats,
    integers,
    is_given,
)
from fixtensor.ops.support.arguments import one_of

# In the order of TreeEnsemble's codes, and of RELATIONS.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF")
_LEAF = _MEMBER = len(RELATIONS)


class Trees(NamedTuple):
    roots: Array
    branches: Branches
    leaf_count: int
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Array


def list_or_tensor(as_list: FloatAttribute, as_tensor: FloatAttribute) -> FloatAttribute:
    if is_given(as_list) and is_given(as_tensor):
        raise InvalidValueError("give an attribute as a list or as a tensor, not as both")
    return as_tensor if is_given(as_tensor) else as_list


def _missing_ways(tracks_true: IntAttribute, if_true: Array, if_false: Array) -> Array:
    if not is_given(tracks_true):
        return if_false
    is_true = integers(tracks_true, "nodes_missing_value_tracks_true", len(if_true))
    return np.where(is_true, if_true, if_false)


def named_trees(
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
) -> Trees:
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
        floats(list_or_tensor(nodes_values, nodes_values_as_tensor), "nodes_values", count),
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
    return Trees(roots, branches, count - branch_count, *votes)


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


def indexed_trees(
    *,
    leaf_targetids: IntAttribute,
    leaf_weights: FloatAttribute,
    membership_values: FloatAttribute = None,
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
) -> Trees:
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
    return Trees(roots, branches, len(weights), np.arange(len(weights)), targets, weights)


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
