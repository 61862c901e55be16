"""What gets no warning gives the tool's bits, and what gets one has earned it."""

import warnings

import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from fixtensor.ops.variants.ezkl_promises import EZKL
from fixtensor.runtime.analysis.compatibility import warn_of_unpromised
from fixtensor.runtime.sessions import bound_graph_of
from support.ezkl_circuit import Circuit
from support.models import make_model

EZKL_FUNCTIONS = {name for (_, name), scale in EZKL.largest_scales.items() if scale == 16}
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


INPUTS = {"x": normal(8, 16), "z": normal(8, 16), "image": normal(1, 4, 6, 6)}
CONSTANTS = {
    "w": normal(16, 12),
    "tall": normal(32, 12),
    "b": normal(12),
    "row": normal(16),
    "kernel": normal(4, 4, 3, 3),
    "point": normal(4, 4, 1, 1),
    "bias": normal(4),
    "grouped": normal(4, 2, 1, 1),
    "wide": normal(4, 8, 1, 1),
    "channel": normal(4, 1, 1),
    "low": np.float32(-0.3),
    "high": np.float32(0.7),
    "two": np.float32(2),
    "half": np.float32(0.5),
    "tiny": np.float32(2**-20),
    "zero": np.array([0]),
    "one": np.array([1]),
    "nine": np.array([9]),
    "shape": np.array([4, -1]),
    "picks": np.array([3, 1, 1]),
    "last": np.array([0, -1]),
    "from_end": np.array([-1, 0, -2]),
    "back": np.array([-1]),
    "across": normal(6, 2),
    "sizes": np.array([3, 5]),
}
STRIDE = {"strides": [1, 1]}
POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}

# Each line is a node: its operator, its inputs, and any attributes. "_" is the last node's output.
MATCHING = [
    *([(f"{op} x",)] for op in ["Identity", "Dropout", "Flatten", "Transpose", "Relu", "Neg"]),
    *([(f"{op} x",)] for op in ["Abs", "Floor", "Ceil", "Round"]),
    *([(f"{op} x z",)] for op in ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"]),
    *([(f"{op} x {y}",)] for op in ["Add", "Sub", "Mul", "Sum"] for y in ["z", "row"]),
    *([(f"{op} x {y}",)] for op in ["Min", "Max"] for y in ["z", "low"]),
    *([(f"{op} x", {"axes": [1]})] for op in ["ReduceMin", "ReduceMax"]),
    *([(f"{op} x", {"axis": 1})] for op in ["ArgMin", "ArgMax"]),
    [("Mul x two",)],
    [("Constant", {"value_float": 0.7}), ("Mul x _",)],
    [("Shape z",), ("Reshape x _",)],
    [("Reshape x shape",)],
    [("Unsqueeze x one",)],
    [("Squeeze image zero",)],
    [("Concat x z", {"axis": 0})],
    [("Split x sizes",)],
    [("Slice x one nine one",)],
    [("Gather x picks", {"axis": 1})],
    [("Clip x low high",)],
    [("ReduceSum x one",)],
    [("MaxPool image", POOL)],
    [("MaxPool image", {**POOL, "dilations": [1, 1], "auto_pad": "VALID", "storage_order": 1})],
    [("Gather x last", {"axis": 1})],
    [("Slice x nine one one back",)],
    [("MatMul image across",)],
    [("MatMul x w",), ("Add _ b",)],
    [("Transpose z",), ("MatMul x _",)],
    [("Gemm x w b",)],
    [("Gemm x w b", {"alpha": 0.7})],
    [("Gemm x z", {"transA": 1})],
    [("Conv image kernel bias", {"strides": [2, 1], "pads": [1, 0, 1, 2]})],
    [("Conv image kernel bias", {**STRIDE, "auto_pad": "SAME_LOWER"}), ("Add _ image",)],
    [("Conv image kernel bias", STRIDE), ("Relu _",), ("Add _ channel",)],
    [("Conv image point bias", STRIDE)],
    [("Conv image point bias", {"strides": [2, 2]})],
    [("Conv image point bias", {"strides": [2, 2], "auto_pad": "SAME_UPPER"})],
    [("Conv image point bias", {**STRIDE, "pads": [1, 0, 0, 0]})],
    [("Conv image grouped bias", {**STRIDE, "group": 2})],
]
DIFFERING = [
    ("Mul by a constant 2", [("Mul x half",)]),
    ("Mul by a constant 2", [("Mul tiny x",)]),
    ("Mul by a constant 2", [("Constant", {"value_float": 0.25}), ("Mul x _",)]),
    ("Mul of constants", [("Mul row row",), ("Add x _",)]),
    ("Gemm with an alpha", [("Gemm x w b", {"alpha": 0.5})]),
    ("Gemm with a beta", [("Gemm x w b", {"beta": 0.7})]),
    ("Gemm of a Concat", [("Concat x z", {"axis": 1}), ("Gemm _ tall b",)]),
    (
        "Conv of a Concat",
        [("Relu image",), ("Concat _ image", {"axis": 1}), ("Conv _ wide", STRIDE)],
    ),
    ("Add of a Conv", [("Conv image kernel bias", STRIDE), ("Add _ channel",)]),
    ("Mul of a Conv", [("Conv image kernel", STRIDE), ("Identity _",), ("Mul _ channel",)]),
    ("MaxPool with padding", [("MaxPool image", {**POOL, "pads": [1] * 4})]),
    ("MaxPool with a dilation", [("MaxPool image", {**POOL, **STRIDE, "dilations": [1, 2]})]),
    ("Gather with indices below -1", [("Gather x from_end", {"axis": 1})]),
    ("Div", [("Div x high",)]),
    ("Sign", [("Sign x",)]),
    ("Softmax", [("Softmax x",)]),
    ("ReduceMean", [("ReduceMean x", {"axes": [1]})]),
]
REFUSED = [
    ("Conv with a dilation", [("Conv image kernel", {**STRIDE, "dilations": [2, 1]})]),
    ("ArgMax with select_last_index", [("ArgMax x", {"select_last_index": 1})]),
    ("ArgMin with select_last_index", [("ArgMin x", {"select_last_index": 1})]),
]
# Each form that Orion lacks, and the nearest one that it has.
BEYOND_ORION = [
    ("Split along an axis", ("Split x",), ("Split x", {"axis": -1})),
    ("Split along an axis", ("Split image", {"axis": -1}), ("Split image", {"axis": 1})),
    ("Transpose by [0, 1]", ("Transpose x", {"perm": [0, 1]}), ("Transpose x", {"perm": [1, 0]})),
    ("Slice with a negative", ("Slice x nine one one back",), ("Slice x one nine one one",)),
    ("MatMul of more than two", ("MatMul image across",), ("MatMul x w",)),
    ("ReduceL2 over several", ("ReduceL2 x",), ("ReduceL2 x", {"axes": [1]})),
]


def model_of(lines):
    nodes, last = [], None
    for number, (text, *attributes) in enumerate(lines):
        op_type, *inputs = (last if word == "_" else word for word in text.split())
        outputs = [last := f"y{number}", *(["rest"] if op_type == "Split" else [])]
        nodes.append(helper.make_node(op_type, inputs, outputs, **dict(*attributes)))
    used = {name for node in nodes for name in node.input}
    feeds, constants = ({k: v for k, v in x.items() if k in used} for x in (INPUTS, CONSTANTS))
    return make_model(nodes, feeds, outputs, constants, opset=17), feeds


def quiet_session(model, dtype, arithmetic):
    with warnings.catch_warnings(action="ignore", category=ft.FixtensorWarning):
        return ft.Session(model, dtype, arithmetic)


def warnings_for(lines, arithmetic, dtype=ft.FP16x16):
    session = quiet_session(model_of(lines)[0], dtype, arithmetic)
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_unpromised(bound_graph_of(session), session.arithmetic)
    assert all(warning.category is ft.FixtensorWarning for warning in caught)
    return [str(warning.message) for warning in caught]


def matches_ezkl(lines, scale, folder):
    model, feeds = model_of(lines)
    outputs = quiet_session(model, f"f{scale}w64", "ezkl").run(None, feeds)
    ours = [output.raw.ravel().tolist() for output in outputs]
    return ours == Circuit(model, scale, folder).outputs(feeds)


def label(value):
    return value if isinstance(value, str) else "+".join(line[0] for line in value)


def test_each_operator_promised_for_ezkl_has_a_case():
    tried = {line[0].split()[0] for lines in MATCHING for line in lines}
    assert tried | EZKL_FUNCTIONS == {name for _, name in EZKL.largest_scales}


def test_what_matches_ezkl_gets_no_warning():
    assert [lines for lines in MATCHING if warnings_for(lines, "ezkl")] == []


@pytest.mark.parametrize(("words", "lines"), DIFFERING + REFUSED, ids=label)
def test_what_differs_from_ezkl_gets_a_warning(words, lines):
    (message,) = warnings_for(lines, "ezkl")
    assert f"ezkl's bits for {words}" in message


@pytest.mark.parametrize(("words", "lacking", "present"), BEYOND_ORION)
def test_a_form_that_orion_lacks_gets_a_warning(words, lacking, present):
    (message,) = warnings_for([lacking], "orion")
    assert f"orion's bits for {words}" in message
    assert warnings_for([present], "orion") == []


def test_a_pools_indices_are_not_promised():
    model, _ = model_of([("MaxPool image", POOL)])
    model.graph.node[0].output.append("indices")
    with pytest.warns(ft.FixtensorWarning, match="MaxPool with a second output"):
        ft.Session(model, "f7w64", "ezkl")


def test_one_warning_names_every_operator():
    lines = [
        ("LpNormalization image",),
        ("Softmax _",),
        ("MaxPool _", POOL),
        ("LpNormalization _",),
    ]
    (message,) = warnings_for(lines, "orion")
    assert "orion's bits for LpNormalization, MaxPool;" in message
    assert warnings_for([("Softmax x",)], "orion") == []
    assert warnings_for(lines, "floor") == []


def test_ezkls_functions_are_promised_up_to_scale_16():
    assert warnings_for([("Tanh x",)], "ezkl", "f16w64") == []
    assert "for Tanh;" in warnings_for([("Tanh x",)], "ezkl", "f17w64")[0]


@pytest.mark.circuits
@pytest.mark.parametrize("name", sorted(EZKL_FUNCTIONS))
def test_promised_functions_give_ezkls_witness(name, tmp_path):
    for scale in (3, 7, 16):
        x = np.linspace(0.125 if name in ("Sqrt", "Log") else -12, 12, 1000, dtype=np.float32)
        model = make_model([helper.make_node(name, ["x"], ["y"])], {"x": x}, ["y"], opset=17)
        (y,) = ft.Session(model, f"f{scale}w64", "ezkl").run(None, {"x": x})
        assert Circuit(model, scale, tmp_path).outputs({"x": x}) == [y.raw.tolist()]


@pytest.mark.circuits
@pytest.mark.parametrize("lines", MATCHING, ids=label)
def test_promised_operators_give_ezkls_witness(lines, tmp_path):
    assert [scale for scale in (3, 7, 16) if not matches_ezkl(lines, scale, tmp_path)] == []


@pytest.mark.circuits
@pytest.mark.parametrize(("words", "lines"), DIFFERING, ids=label)
def test_each_warning_has_a_real_difference_behind_it(words, lines, tmp_path):
    assert not matches_ezkl(lines, 7, tmp_path)


@pytest.mark.circuits
@pytest.mark.parametrize(("words", "lines"), REFUSED, ids=label)
def test_ezkl_refuses_what_the_warning_says(words, lines, tmp_path):
    with pytest.raises(RuntimeError, match="Failed to generate settings"):
        Circuit(model_of(lines)[0], 7, tmp_path)
