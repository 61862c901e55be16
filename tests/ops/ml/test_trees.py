import itertools
import math
from fractions import Fraction
from operator import eq, ge, gt, le, lt, ne

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from fixtensor.fixedpoint.trees import walker
from support.classical import labels_among, transformed, two_columns
from support.graphs import in_fixed, in_floats, stump, with_constants
from support.operators import Case, Row, onnx_runtime, reals, sizes, table
from support.oracle import ROUND
from support.recipes import amended, assert_rounds_from

ML = "ai.onnx.ml"
COLUMN = "g (float[N, 1] x) => (float[N, 1] y)"
MODES = {"LEQ": le, "LT": lt, "GTE": ge, "GT": gt, "EQ": eq, "NEQ": ne}
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]  # by TreeEnsemble's codes
HALVES = np.arange(-4, 5) / 2
NAN, INF = math.nan, math.inf
AROUND_A_FLOAT32 = (-300 + np.arange(-6, 7) * 2.0**-17).tolist()  # by quarters of its unit


def grown(seed, features, thresholds, modes=tuple(MODES)):
    """Trees in the old encoding, listed depth first, and the ids of their leaves."""
    generator, nodes = np.random.default_rng(seed), []

    def grow(tree, node, depth, ids):
        is_leaf = depth == 4 or generator.random() < 0.3
        mode = "LEAF" if is_leaf else f"BRANCH_{generator.choice(modes)}"
        test = int(generator.integers(features)), mode, float(generator.choice(thresholds))
        children = (0, 0) if is_leaf else (next(ids), next(ids))[::-1]
        nodes.append((tree, node, *test, *children, int(generator.integers(2))))
        for child in () if is_leaf else children:
            grow(tree, child, depth + 1, ids)

    for tree in range(generator.integers(1, 6)):
        grow(3 * tree, 0, 0, itertools.count(1))
    names = "treeids nodeids featureids modes values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    leaves = [node[:2] for node in nodes if node[3] == "LEAF"]
    return dict(zip(names, zip(*nodes, strict=True), strict=True)), leaves


def votes(prefix, leaves, targets, weights):
    trees, nodes = zip(*(leaf for leaf in leaves for _ in targets), strict=True)
    columns = trees, nodes, tuple(targets) * len(leaves), tuple(np.ravel(weights).tolist())
    names = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    return dict(zip(names, columns, strict=True))


def rows_with_gaps(draw, features):
    x = draw(reals((draw(sizes()), features), -2, 2))
    return np.where(x > 1.6, NAN, x)


def oracle_trees(draw, features):
    # ONNX Runtime sends NaN down the true side of BRANCH_NEQ, whatever the node says.
    return grown(draw(st.integers(0, 999)), features, HALVES, tuple(MODES)[:-1])


def regressor(draw):
    features, targets = draw(sizes()), draw(sizes(1, 3))
    nodes, leaves = oracle_trees(draw, features)
    # ONNX Runtime does not transform a lone score.
    transforms = ["NONE", "LOGISTIC", "SOFTMAX"] if targets > 1 else ["NONE"]
    return Case(
        rows_with_gaps(draw, features),
        **nodes,
        **votes("target", leaves, range(targets), draw(reals((len(leaves), targets)))),
        n_targets=targets,
        base_values=draw(st.none() | reals((targets,)).map(list)),
        aggregate_function=draw(st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"])),
        post_transform=draw(st.sampled_from(transforms)),
    )


def classifier(draw):
    features, classes = draw(sizes()), draw(sizes(2, 4))
    nodes, leaves = oracle_trees(draw, features)
    scored = 1 if classes == 2 else classes
    transform = draw(st.sampled_from(["NONE", "LOGISTIC"] + ["SOFTMAX"] * (classes > 2)))
    generator = np.random.default_rng(draw(st.integers(0, 999)))
    weights = generator.uniform(0, 0.4, (len(leaves), scored))
    if transform == "LOGISTIC" or draw(st.booleans()):
        weights.flat[::2] *= -1
    labels = draw(
        st.sampled_from(
            [{"classlabels_int64s": [9, 4, 7, 1][:classes]}, {"classlabels_strings": "dcba"}]
        )
    )
    return Case(
        rows_with_gaps(draw, features),
        outputs=2,
        **nodes,
        **votes("class", leaves, range(scored), weights),
        **{name: list(values[:classes]) for name, values in labels.items()},
        base_values=draw(st.none() | reals((scored,), -1, 1).map(list)),
        post_transform=transform,
    )


def ensemble(draw):
    """Each tree is a chain of branches, each with a leaf on one side."""
    features, targets, count = draw(sizes()), draw(sizes(1, 3)), draw(sizes(1, 8))
    generator = np.random.default_rng(draw(st.integers(0, 999)))
    ends = np.append(generator.random(count - 1) < 0.4, True)
    onward = np.where(ends, generator.integers(count, size=count), np.arange(1, count + 1))
    sides = np.array([[np.arange(count), np.ones(count, int)], [onward, ends]])
    true, false = np.where(generator.random(count) < 0.5, sides, sides[::-1]).tolist()
    modes = generator.integers(7, size=count).astype(np.uint8)
    members = HALVES[HALVES != 0]  # onnx.reference takes a zero for the end of a set
    sets = [[*generator.choice(members, generator.integers(1, 5)), NAN] for _ in modes[modes == 6]]
    return Case(
        draw(reals((draw(sizes()), features), -2, 2)),
        aggregate_function=draw(st.sampled_from([0, 1])),
        leaf_targetids=generator.integers(targets, size=count).tolist(),
        leaf_weights=draw(reals((count,))),
        membership_values=np.concatenate(sets) if sets else None,
        n_targets=targets,
        nodes_falseleafs=false[1],
        nodes_falsenodeids=false[0],
        nodes_featureids=generator.integers(features, size=count).tolist(),
        nodes_modes=modes,
        nodes_splits=generator.choice(HALVES, count),
        nodes_trueleafs=true[1],
        nodes_truenodeids=true[0],
        tree_roots=[0, *(np.flatnonzero(ends[:-1]) + 1).tolist()],
    )


def side(value, threshold, frac_bits, rounding):
    """-1, 0 or 1 as the value, once it is rounded, is below, equal to or above the threshold."""
    if not math.isfinite(value) or not math.isfinite(threshold):
        return np.sign(value - threshold) if value != threshold else 0
    held, cut = (
        Fraction(ROUND[rounding](Fraction(x) * 2**frac_bits), 2**frac_bits)
        for x in (value, threshold)
    )
    with gmpy2.ieee(32):
        if gmpy2.mpfr(gmpy2.mpq(held)) == threshold:
            return 0
    cut = Fraction(threshold) if cut.denominator == 1 else cut
    return (held > cut) - (held < cut)


def plain_votes(trees, row, frac_bits, rounding, prefix="target"):
    """The (target, weight) of each vote that a row gets, by a walk in Python."""
    names = list(zip(trees["nodes_treeids"], trees["nodes_nodeids"], strict=True))
    ballots = list(zip(trees[f"{prefix}_treeids"], trees[f"{prefix}_nodeids"], strict=True))
    for tree in sorted(set(trees["nodes_treeids"])):
        at = names.index((tree, 0))
        while (mode := trees["nodes_modes"][at]) != "LEAF":
            value = row[trees["nodes_featureids"][at]]
            holds = MODES[mode[7:]](side(value, trees["nodes_values"][at], frac_bits, rounding), 0)
            holds = trees["nodes_missing_value_tracks_true"][at] if math.isnan(value) else holds
            at = names.index(
                (tree, trees["nodes_truenodeids" if holds else "nodes_falsenodeids"][at])
            )
        for vote, ballot in enumerate(ballots):
            if ballot == names[at]:
                yield trees[f"{prefix}_ids"][vote], Fraction(trees[f"{prefix}_weights"][vote])


def indexed_votes(trees, row, frac_bits, rounding):
    """The same for TreeEnsemble's encoding."""
    members = iter(trees.get("membership_values", ()))
    sets = {
        node: list(itertools.takewhile(math.isfinite, members))
        for node in np.flatnonzero(trees["nodes_modes"] == 6)
    }
    for at in trees["tree_roots"]:
        is_leaf = False
        while not is_leaf:
            value, mode = row[trees["nodes_featureids"][at]], trees["nodes_modes"][at]
            splits = sets[at] if mode == 6 else [trees["nodes_splits"][at]]
            compare = [*MODES.values(), eq][mode]
            holds = any(compare(side(value, split, frac_bits, rounding), 0) for split in splits)
            way = "true" if holds else "false"
            is_leaf, at = trees[f"nodes_{way}leafs"][at], trees[f"nodes_{way}nodeids"][at]
        yield trees["leaf_targetids"][at], trees["leaf_weights"][at]


def aggregated(votes_by_row, targets, aggregate, count):
    combine = {"SUM": sum, "AVERAGE": lambda w: sum(w) / count, "MIN": min, "MAX": max}[aggregate]
    return np.array(
        [
            [
                combine([w for t, w in cast if t == target] or [Fraction(0)])
                for target in range(targets)
            ]
            for cast in map(list, votes_by_row)
        ]
    )


def regressor_recipe(x, fmt, arithmetic, n_targets, post_transform, base_values=0, **trees):
    cast = (plain_votes(trees, row, fmt.frac_bits, arithmetic.conversion) for row in x)
    count = len(set(trees["nodes_treeids"]))
    scores = aggregated(cast, n_targets, trees["aggregate_function"], count) + base_values
    return transformed(scores, post_transform, fmt)


def classifier_recipe(x, fmt, arithmetic, post_transform, base_values=0, **trees):
    cast = (plain_votes(trees, row, fmt.frac_bits, arithmetic.conversion, "class") for row in x)
    scores = aggregated(cast, max(trees["class_ids"]) + 1, "SUM", 1) + base_values
    if scores.shape[1] == 1:
        scores = two_columns(scores, post_transform, is_signed=min(trees["class_weights"]) < 0)
    return labels_among(trees)[scores.argmax(1)], transformed(scores, post_transform, fmt)


def ensemble_recipe(x, fmt, arithmetic, n_targets, aggregate_function, post_transform, **trees):
    cast = (indexed_votes(trees, row, fmt.frac_bits, arithmetic.conversion) for row in x)
    aggregate = ["AVERAGE", "SUM", "MIN", "MAX"][aggregate_function]
    scores = aggregated(cast, n_targets, aggregate, len(trees["tree_roots"]))
    return transformed(scores, TRANSFORMS[post_transform], fmt)


def between_grid_points(cases, thresholds, **strategies):
    """With thresholds that must be rounded, and options that the float oracles lack."""

    def bit_cases(draw):
        case = cases(draw)
        shifted = np.add(case.attributes[thresholds], draw(st.sampled_from([0, 1e-6, -0.125])))
        options = {name: draw(strategy) for name, strategy in strategies.items()}
        options[thresholds] = shifted if cases is ensemble else shifted.tolist()
        return amended(case, **options)

    return {"bit_cases": bit_cases, "choices": {"conversion": tuple(ROUND)}}


NAMED = {"units": 0.51, "domain": ML, "opset": 3, "oracle": onnx_runtime}
test_rows = table(
    *(
        Row(
            name,
            cases,
            bits=bits,
            **between_grid_points(
                cases, "nodes_values", post_transform=st.sampled_from(TRANSFORMS)
            ),
            **NAMED,
        )
        for name, cases, bits in [
            ("TreeEnsembleRegressor", regressor, regressor_recipe),
            ("TreeEnsembleClassifier", classifier, classifier_recipe),
        ]
    ),
    Row(
        "TreeEnsemble",
        ensemble,
        units=0.5,
        domain=ML,
        bits=ensemble_recipe,
        **between_grid_points(
            ensemble, "nodes_splits", aggregate_function=sizes(0, 3), post_transform=sizes(0, 3)
        ),
    ),
)


@pytest.fixture(params=["interpreted", "compiled"])
def walk(request, monkeypatch):
    """The walk's engine alone: to compile every formula around it too would take long."""
    monkeypatch.setattr(walker, "current_engine", lambda: request.param)


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.FP64x64])
@given(
    seed=st.integers(0, 9999),
    rounding=st.sampled_from(sorted(ROUND)),
    aggregate=st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]),
    has_specials=st.booleans(),
)
def test_walk_and_votes_are_exact(walk, dtype, seed, rounding, aggregate, has_specials):
    generator, unit = np.random.default_rng(seed), 2.0**-dtype.frac_bits
    limit = 2.0 ** (dtype.magnitude_bits - dtype.frac_bits)
    values = [*(np.arange(-6, 7) * unit / 2), 0.1, -0.1, 1e-35, -1e-35, *AROUND_A_FLOAT32]
    extremes = [limit * 0.99, -limit * 0.99, INF, -INF, NAN]
    nodes, leaves = grown(seed, 3, [*values, *extremes, 1e300, -1e300, limit, -limit])
    weights = generator.standard_normal((len(leaves), 2)) * 2.0 ** generator.choice([0, -90], 2)
    trees = nodes | votes("target", leaves, [0, 2], weights)
    x = generator.choice(values + extremes * has_specials, (int(generator.choice([9, 150])), 3))

    cast = (plain_votes(trees, row, dtype.frac_bits, rounding) for row in x.tolist())
    expected = aggregated(cast, 3, aggregate, len(set(nodes["nodes_treeids"])))
    with ft.arithmetic(conversion=rounding, rounding=rounding):
        scores = ops.tree_ensemble_regressor(
            ft.Tensor(x, dtype), n_targets=3, aggregate_function=aggregate, **trees
        )
    assert_rounds_from(scores, expected, rounding)


NODES = {
    "nodes_treeids": (0, 0, 0),
    "nodes_nodeids": (0, 1, 2),
    "nodes_featureids": (0, 0, 0),
    "nodes_modes": ("BRANCH_LT", "LEAF", "LEAF"),
    "nodes_values": (0.1, 0.0, 0.0),
    "nodes_truenodeids": (1, 0, 0),
    "nodes_falsenodeids": (2, 0, 0),
}
STUMP = NODES | votes("target", [(0, 1), (0, 2)], [0], [1.0, 2.0])


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ"])
@pytest.mark.parametrize("threshold", [1e-35, -1e-35, 1 - 2**-24, -1 - 2**-23])
def test_a_whole_number_takes_the_branch_that_it_takes_in_floats(threshold, mode):
    model = with_constants(f"{COLUMN} {{ {stump('x', threshold, f'BRANCH_{mode}')} }}")
    x = np.float32([[-1], [0], [1]])
    for dtype in ("f0w8", "FP16x16", "FP32x32"):
        np.testing.assert_array_equal(in_fixed(model, dtype, x=x), in_floats(model, x=x))


@pytest.mark.parametrize("mode", ["LEQ", "LT"])
@pytest.mark.parametrize("dtype", ["FP16x16", "FP32x32", "FP64x64"])
def test_a_scaled_feature_that_float32_rounds_to_the_threshold_equals_it(dtype, mode):
    x = np.arange(1, 8, dtype=np.float32)[:, None]
    for threshold in x.ravel() * np.float32(0.1):
        scaler = "s = ai.onnx.ml.Scaler<offset = [0.0], scale = [0.1]>(x)"
        model = with_constants(f"{COLUMN} {{ {scaler} {stump('s', threshold, f'BRANCH_{mode}')} }}")
        np.testing.assert_array_equal(in_fixed(model, dtype, x=x), in_floats(model, x=x))


def test_a_double_feature_is_not_rounded_to_float32():
    model = with_constants(f"g (double[N, 1] x) => (float[N, 1] y) {{ {stump('x', 0.5)} }}")
    x = np.array([[0.5], [0.5 + 2**-30]])
    np.testing.assert_array_equal(in_fixed(model, "FP32x32", x=x), in_floats(model, x=x))


def test_integer_inputs_need_not_fit_the_format():
    x = ft.Tensor([[2**60 - 1], [2**60]])
    scores = ops.tree_ensemble_regressor(x, **STUMP | {"nodes_values": (2.0**60, 0, 0)})
    assert scores.identical(ft.Tensor([[1], [2]], ft.FP16x16))


def test_no_rows_give_no_labels(walk):
    x, ballots = ft.Tensor(np.zeros((0, 1)), ft.FP16x16), votes("class", [(0, 1)], [0], [1.0])
    labels, scores = ops.tree_ensemble_classifier(
        x, classlabels_strings=("no", "yes"), post_transform="SOFTMAX", **NODES, **ballots
    )
    assert (labels.shape, scores.shape) == ((0,), (0, 2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"nodes_truenodeids": (0, 0, 0)}, "cycle"),
        (
            {"nodes_modes": ("BRANCH_LT",) * 2 + ("LEAF",), "nodes_truenodeids": (1, 1, 0)},
            "cycle",
        ),
        ({"nodes_truenodeids": (7, 0, 0)}, "tree 0 has no node 7"),
        ({"nodes_nodeids": (0, 1, 1)}, "two nodes with the id 1"),
        ({"nodes_values": (0.1,)}, "nodes_values must have 3 entries"),
        ({"nodes_modes": ("BRANCH", "LEAF", "LEAF")}, "cannot be 'BRANCH'"),
        ({"nodes_featureids": (-1, 0, 0)}, "nodes_featureids holds -1"),
        ({"nodes_featureids": (4, 0, 0)}, "read 5 features, but a row has 1"),
        ({"target_ids": (0, 1)}, "targets holds 1"),
        ({"target_treeids": (0, 5)}, "tree 5 has no node 2"),
        ({"target_weights": (INF, 1.0)}, "infinite or NaN"),
        ({"base_values": (1.0, 2.0)}, "base_values must have 1 entries"),
        ({"n_targets": 2**40}, "above the limit"),
    ],
)
def test_malformed_trees_are_refused(damage, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ops.tree_ensemble_regressor(ft.Tensor([[0.0]], ft.FP16x16), **STUMP | damage)


def test_an_empty_set_has_no_members(walk):
    scores = ops.tree_ensemble(
        ft.Tensor([[0.0], [3.0], [NAN]], ft.FP16x16),
        leaf_targetids=[0, 0, 0],
        leaf_weights=[1.0, 2.0, 4.0],
        membership_values=[NAN, 5, 3, NAN],
        nodes_falseleafs=[0, 1],
        nodes_falsenodeids=[1, 2],
        nodes_featureids=[0, 0],
        nodes_missing_value_tracks_true=[0, 1],
        nodes_modes=[6, 6],
        nodes_splits=[0, 0],
        nodes_trueleafs=[1, 1],
        nodes_truenodeids=[0, 1],
        tree_roots=[0],
    )
    assert scores.tolist() == [[4], [2], [2]]
