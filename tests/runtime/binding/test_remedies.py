"""Following an error's advice to the letter gives ONNX Runtime's answer."""

import re

import numpy as np
import onnx
import pytest

import fixtensor as ft
from support.cli import fixtensor
from support.graphs import in_floats, stump, with_constants
from support.shared import SHARED, needs_shared

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")

f32 = np.float32
NARROW = ft.Formats("FP16x16", inputs={"x": "f20w40"}, exact_factors=True)
BRANCH = "b () => (float[N, M] p) { s = Mul(x, x)  p = Sqrt(s) }"


def table(body, **constants):
    return with_constants(f"g (float[N, M] x) => (float[N, M] y) {{ {body} }}", **constants)


# Each fails in FP16x16. In the first two, merely more range gives a wrong answer in silence.
FAULTS = {
    "input": (table("y = Mul(x, k)", k=f32([1e-6, 1e6])), [[3e7, 2e-6]]),
    "tree": (table(stump("x", 2e-6)), [[1e-6], [3e-6], [1e9]]),
    "constant": (table("y = Add(x, k)", k=f32([1e7, 1e-3])), [[1, 2]]),
    "result": (table("y = Mul(x, x)"), [[3e3, 1]]),
    "beyond a word": (table("y = Exp(x)"), [[60, 59]]),
    "subgraph": (
        table(f"y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(yes)", yes=True),
        [[3e3, 1]],
    ),
    "divisor": (table("s = Mul(x, x)  y = Div(x, s)"), [[1e-4, 2e-4]]),
    "tiny divisor": (table("e = Exp(x)  d = Add(e, e)  y = Div(e, d)"), [[-60, 0]]),
}


def followed(model, feed, dtype, arithmetic, folder):
    """Run, and do as each error says. Return the outputs, and the number of errors on the way."""
    onnx.save(model, path := folder / "model.onnx")
    np.savez(samples := folder / "samples.npz", **feed)
    for errors in range(3):
        try:
            return ft.Session(model, dtype, arithmetic).run(None, feed), errors
        except ft.FixtensorError as error:
            message = str(error)
        if named := re.search(r"--dtype (\w+) holds all the inputs", message):
            dtype = named[1]
            continue
        assert not re.search("saturate|would hold", message) and message.count("inspect") == 1
        if "leave the format out" in message:
            dtype = "auto"
        elif "inspect --save-formats FILE.json`, and give that file as the dtype" in message:
            fixtensor("inspect", path, samples, "--save-formats", dtype := folder / "FILE.json")
        else:
            assert "inspect --tolerance" in message
            tolerance = 1e-3 * np.abs(in_floats(model, **feed)[0]).max()
            report = ft.inspect(model, feed, dtype, arithmetic, tolerance=tolerance)
            dtype = report.recommended.formats
    pytest.fail(f"the advice leads nowhere: {message}")


@pytest.mark.parametrize("dtype", ["FP16x16", NARROW, "auto"], ids=["one", "by node", "auto"])
@pytest.mark.parametrize("fault", FAULTS)
def test_advice_leads_to_the_float_model_s_answer(fault, dtype, tmp_path):
    model, feed = FAULTS[fault][0], {"x": f32(FAULTS[fault][1])}
    (found,), errors = followed(model, feed, dtype, "nearest", tmp_path)
    assert errors or dtype == "auto"
    np.testing.assert_allclose(found.numpy(), in_floats(model, **feed)[0], rtol=1e-3)


@pytest.mark.parametrize("fault", ["input", "tree", "constant", "result", "divisor"])
def test_another_tool_s_arithmetic_is_sent_to_one_format(fault, tmp_path):
    model, feed = FAULTS[fault][0], {"x": f32(FAULTS[fault][1])}
    arithmetic = ft.Arithmetic(products="rounded")
    (found,), errors = followed(model, feed, "auto", arithmetic, tmp_path)
    (floats,) = in_floats(model, **feed)
    assert errors == 1 and np.abs(found.numpy() - floats).max() <= 1e-3 * np.abs(floats).max()


@needs_shared
@pytest.mark.parametrize("dtype", ["FP16x16", ft.Formats("FP16x16", exact_factors=True)])
def test_a_credit_model_gets_its_labels(dtype, tmp_path):
    model = onnx.load(SHARED / "faults" / "credit.onnx")
    feed = dict(np.load(SHARED / "faults" / "credit.input.npz"))
    (labels, _), errors = followed(model, feed, dtype, "nearest", tmp_path)
    floats = in_floats(model, **feed | {"home": feed["home"].astype(object)})
    assert errors == 1 and labels.numpy().tolist() == floats[0].tolist()


def test_integers_are_not_sent_after_formats():
    model = with_constants("g (int64[1] x) => (int64[1] y) { y = Div(x, x) }")
    with pytest.raises(ArithmeticError) as raised:
        ft.Session(model).run(None, {"x": np.int64([0])})
    assert "format" not in str(raised.value)


def test_what_no_format_holds_is_to_be_scaled():
    with pytest.raises(OverflowError, match=r"no format would hold it, so scale the data$"):
        ft.Session(table("y = Exp(x)")).run(None, {"x": [[100.0]]})


def test_a_tensor_is_never_told_to_give_up_fraction_bits():
    with pytest.raises(OverflowError, match="no format with 100 fraction bits would hold it"):
        ft.Tensor([1e-25, 1e10], ft.fixed_format(100, 128))
