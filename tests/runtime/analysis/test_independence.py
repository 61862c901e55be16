"""Whenever rows are called independent, running them alone must give the bits of the whole."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from fixtensor.runtime.batching.splitting import Batches
from support.cli import DIGITS, SAMPLES
from support.models import make_model
from support.shared import SHARED, needs_shared
from support.small_models import declared

# Every axis has the same length, so that no mix-up of axes is stopped by a shape.
SIDE = 3
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(SIDE,) * 3)
AXIS = st.integers(-3, 2)


def weights(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def step(op_type, *inputs, **attributes):
    """An input is "x", the model's; "last", the latest value; another name; or a constant."""
    return op_type, inputs or ("last",), attributes


def chain(*steps, opset=21):
    nodes, constants, last = [], {}, "x"
    for number, (op_type, inputs, attributes) in enumerate(steps):
        names = [x if isinstance(x, str) else f"c{number}_{i}" for i, x in enumerate(inputs)]
        constants |= {n: x for n, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        names = [last if name == "last" else name for name in names]
        nodes.append(helper.make_node(op_type, names, [last := f"v{number}"], **attributes))
    return ft.Session(
        make_model(nodes, [declared("x", ["N", SIDE, SIDE])], [last], constants, opset)
    )


def is_proven(session, feed):
    batches = Batches(session, feed)
    if batches.has_independent_rows:
        whole = session.run(None, feed)
        for row, one in enumerate(batches.single_rows(feed, batches.rows)):
            for alone, together in zip(session.run(None, one), whole, strict=True):
                assert len(together) == batches.rows
                assert repr(alone) == repr(together[row : row + 1])
    return batches.has_independent_rows


def built(op_type, *inputs, **attributes):
    parts = [x if isinstance(x, st.SearchStrategy) else st.just(x) for x in inputs]
    return st.builds(step, st.just(op_type), *parts, **attributes)


ONE_AXIS = AXIS.map(lambda axis: [axis])
OPERAND = st.sampled_from(["x", "last", *(weights(*[SIDE] * n) for n in (1, 2, 3))])
STEPS = st.one_of(
    built("Transpose", perm=st.permutations(range(3))),
    built("Transpose"),
    *(built(name, axis=AXIS) for name in ("Softmax", "Flatten", "LpNormalization", "ArgMax")),
    *(built(name, "last", OPERAND) for name in ("Add", "MatMul")),
    built("MatMul", OPERAND, "last"),
    built("Gemm", "last", OPERAND, transA=st.integers(0, 1), transB=st.integers(0, 1)),
    built("ReduceSum", "last", ONE_AXIS, keepdims=st.integers(0, 1)),
    *(built(name, "last", ONE_AXIS) for name in ("Unsqueeze", "Squeeze")),
    built("Concat", "last", OPERAND, axis=AXIS),
    built("Gather", "last", st.sampled_from([1, [2, 0, 0], [[0]]]), axis=AXIS),
    built("Slice", "last", [0], [2], ONE_AXIS),
    built("Pad", "last", st.permutations([1, -1, 0, 0, 0, 0])),
    built("Expand", "last", st.sampled_from([[1], [3, 1, 1], [2, 1, 1, 1]])),
    built("Reshape", "last", st.lists(st.sampled_from([-1, 0, 1, 3, 9]), min_size=1, max_size=3)),
    built("LayerNormalization", "last", weights(SIDE), axis=AXIS),
    built("CumSum", "last", AXIS),
    built("Trilu"),
    built("Tile", "last", st.permutations([1, 1, 2])),
    built("Einsum", "last", OPERAND, equation=st.sampled_from(["abc,abc->ac", "abc,cbd->abd"])),
    built("MaxPool", kernel_shape=st.just([2])),
)


@settings(max_examples=400)
@given(st.lists(STEPS, min_size=1, max_size=3))
def test_a_proof_is_never_wrong(steps):
    try:
        session = chain(*steps)
        session.run(None, {"x": X})
    except ft.FixtensorError:
        assume(False)
    is_proven(session, {"x": X})


SWAP = step("Transpose", perm=[1, 0, 2])
ROW_COUNT = (step("Shape"), step("Gather", "last", [0]))
INDEPENDENT = {
    "attention": (step("Transpose", perm=[0, 2, 1]), step("MatMul", "x", "last"), step("Softmax")),
    "rows on another axis": (SWAP, step("Softmax", axis=0), SWAP),
    "view": (*ROW_COUNT, step("Concat", "last", [-1], axis=0), step("Reshape", "x", "last")),
    "zeros like": (step("Shape"), step("ConstantOfShape"), step("Add", "x", "last")),
    "embedding": (step("ArgMax", axis=1, keepdims=0), step("Gather", weights(3, 4), "last")),
    "rows merged with heads": (
        step("Reshape", "x", [-1, 3]),
        step("Softmax"),
        step("Reshape", "last", [-1, 3, 3]),
    ),
    "time merged with rows": (
        SWAP,
        step("Reshape", "last", [-1, 3]),
        step("Reshape", "last", [3, -1, 3]),
        SWAP,
    ),
    "text": (step("Cast", to=8), step("Gather", "last", [2, 0], axis=1), step("Flatten")),
    "labels": (step("ArgMax", axis=1), step("Gather", np.array(["a", "b", "c"], object), "last")),
    "a mask of floats": (
        *(step("Shape"), step("ConstantOfShape"), step("Cast", to=9)),
        step("Where", "last", weights(3), "x"),
    ),
    "product": (step("ReduceProd", "x", [2]),),
    "nothing": (step("Slice", "x", [0], [0], [1]), step("Flatten"), step("ReduceL1", "last", [1])),
    "recurrent": (
        *(SWAP, step("RNN", "last", weights(1, 2, 3), weights(1, 2, 2), hidden_size=2)),
        step("Transpose", perm=[2, 0, 1, 3]),
    ),
}
DEPENDENT = {
    "centred on the batch": (step("ReduceMean", "x", [0]), step("Sub", "x", "last")),
    "scaled by its size": (*ROW_COUNT, step("Cast", to=1), step("Div", "x", "last")),
    "size as a column": (
        *ROW_COUNT,
        step("Concat", [-1], "last", axis=0),
        step("Reshape", "x", "last"),
    ),
    "rows dealt out anew": (SWAP, step("Reshape", "last", [-1, 3, 3])),
    "squeezed only when alone": (
        step("Squeeze"),
        step("Softmax", axis=1),
        step("Reshape", "last", [-1, 9]),
    ),
    "other when alone": (
        *ROW_COUNT,
        step("Equal", "last", [1]),
        step("Where", "last", weights(3), "x"),
    ),
    "the first thousand": (step("Slice", "x", [0], [1000]),),
    "reversed": (step("Slice", "x", [-1], [-(2**63)], [0], [-1]),),
    "a column by the size": (
        *ROW_COUNT,
        step("Mod", "last", [2]),
        step("Gather", "x", "last", axis=1),
    ),
    "filled from the batch": (
        *(step("ReduceMax", "x", [0]), step("IsNaN")),
        step("Where", "last", weights(3), "x"),
    ),
    "running sum": (step("CumSum", "x", 0),),
    "a constant for each row": (step("Add", "x", weights(3, 3, 3)),),
    "random": (step("RandomUniformLike", seed=1.0),),
    "rows come out second": (SWAP,),
    "a constant output": (step("Shape"), step("Gather", "last", [1])),
}


@pytest.mark.parametrize("name", [*INDEPENDENT, *DEPENDENT])
def test_known_graphs(name):
    assert is_proven(chain(*(INDEPENDENT | DEPENDENT)[name]), {"x": X}) == (name in INDEPENDENT)


@pytest.mark.parametrize("name", ["Exp", "Expm1", "Log", "Log1p"])
def test_elementary_functions_keep_rows_apart(name):
    assert is_proven(chain(step(name), opset=29), {"x": abs(X)})


@pytest.mark.parametrize("preset", ["orion", "ezkl"])
def test_rows_stay_apart_however_products_are_rounded(preset):
    with ft.arithmetic(preset):
        session = chain(step("MatMul", "x", weights(3, 3)), step("ReduceMean", "last", [1]))
    assert is_proven(session, {"x": X})


def test_an_old_softmax_spans_all_later_axes():
    assert not is_proven(chain(SWAP, step("Softmax", axis=0), SWAP, opset=11), {"x": X})


def test_the_digits_model():
    assert is_proven(ft.Session(DIGITS), {"image": np.load(SAMPLES)[:3]})


@needs_shared
@pytest.mark.parametrize("name", ["sk_mlp_digits", "sk_forest_wine", "lgbm_cancer", "xgb_cancer"])
def test_exported_models(name):
    with np.load(SHARED / "models" / f"{name}.input.npz") as data:
        feed = {key: rows[:3] for key, rows in data.items()}
    assert is_proven(ft.Session(SHARED / "models" / f"{name}.onnx"), feed)
