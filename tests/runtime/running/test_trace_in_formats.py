"""With several formats, a node's results still follow from its inputs by way of its hints."""

from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from support.graphs import parsed
from support.several_formats import FEED, W, session


@pytest.fixture(scope="module")
def nodes():
    return {node.name: node for node in session().trace(FEED).nodes}


def raw(tensor):
    return tensor.raw.astype(object)


def quotient_of(hint, numerator, divisor):
    """Check a division against the fraction that it should state, in whatever terms."""
    parts = hint.values
    assert hint.kind == "division"
    assert (parts["numerator"] * divisor == numerator * parts["divisor"]).all()
    assert (parts["numerator"] == parts["quotient"] * parts["divisor"] + parts["remainder"]).all()
    assert (2 * abs(parts["remainder"]) <= parts["divisor"]).all()
    return parts["quotient"]


def test_weights_are_their_mantissas_and_each_channel_has_its_divisor(nodes):
    node, units = nodes["dense"], np.array([2**5, 2**12], object)  # 3.3 and 0.021 fill 7 bits
    x, w, b = map(raw, node.inputs.values())
    assert w.tolist() == np.rint(W * units.astype(float)).tolist()
    (hint,) = node.hints
    sums = x @ w * 2**8 + b * units  # x has 12 fraction bits, and the bias 20
    assert (quotient_of(hint, sums, units) == raw(node.outputs["h"])).all()


def test_rounding_as_a_float_comes_before_and_after_an_exact_factor(nodes):
    node = nodes["scale"]
    h, gain = raw(node.inputs["h"]), node.inputs["gain"]
    factor = Fraction(int(gain.raw), 2**gain.dtype.frac_bits)
    assert factor == Fraction(float(np.float32(0.7)))
    before, product, after = node.hints
    entered = quotient_of(before, h, before.values["divisor"]) * before.values["divisor"]
    assert (entered == h.astype(np.float32)).all()
    exact = quotient_of(product, entered * 2**10 * factor.numerator, factor.denominator)
    left = quotient_of(after, exact, after.values["divisor"]) * after.values["divisor"]
    assert (left == raw(node.outputs["s"])).all() and (left != exact).any()
    assert left.tolist() == exact.astype(np.float32).tolist()


def test_a_lookup_is_in_the_working_format_and_its_result_is_divided(nodes):
    node = nodes["squash"]
    table, conversion = node.hints
    assert (table.values["input"] == raw(node.inputs["s"])).all()
    true = np.tanh(node.inputs["s"].numpy()) * 2**30
    assert (abs(table.values["output"] - true) < 0.501).all()
    assert (quotient_of(conversion, table.values["output"], 2**20) == raw(node.outputs["t"])).all()


def test_a_constant_is_shown_as_each_node_takes_it(nodes):
    node = nodes["shift"]
    assert int(node.inputs["gain"].raw) == round(0.7 * 2**10)
    (hint,) = node.hints
    sums = raw(node.inputs["t"]) + round(0.7 * 2**10)
    assert (quotient_of(hint, sums, 2**2) == raw(node.outputs["u"])).all()


def test_a_sign_is_that_of_the_values_and_not_of_the_mantissas(nodes):
    x, u = nodes["low"].inputs.values()
    (hint,) = nodes["low"].hints
    assert (hint.values["is_negative"] == (x.numpy() < u.numpy())).all()
    assert (hint.values["is_negative"] != (x.raw < u.raw)).any()


def test_a_recipe_keeps_its_inner_hints(nodes):
    node = nodes["soft"]
    peaks = node.inner_hints["peak"].values["value"]
    assert (peaks == raw(node.inputs["u"]).max(axis=1, keepdims=True)).all()
    assert (node.hints[-1].values["quotient"] == raw(node.outputs["y"])).all()


def test_a_working_format_may_be_wider_than_any_other():
    model = parsed("g (float[1] a, float[1] b) => (float[1] y) { y = Max(a, b) }")
    formats = ft.Formats("f16w128", inputs={"a": "f64w128"})
    (node,) = ft.Session(model, formats).trace({"a": [0.3], "b": [0.25]}).nodes
    sign, division = node.hints
    assert quotient_of(division, raw(node.inputs["a"]), 2**48).tolist() == [round(0.3 * 2**16)]
    assert sign.kind == "sign"


def test_a_discarded_element_is_no_error_in_a_trace():
    model = parsed("""g (float[2] x) => (float[2] y) <float zero = {0}> {
        [log] l = Log(x)  p = Greater(x, zero)  y = Where(p, l, x) }""")
    mixed = ft.Session(model, ft.Formats("f16w32", nodes={"log": "f8w16"}))
    assert mixed.trace({"x": [1, -2]}).outputs["y"].tolist() == [0, -2]
