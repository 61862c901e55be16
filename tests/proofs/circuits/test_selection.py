"""A circuit with some of a model's outputs, or with its winning class, has a run's very label."""

from itertools import product

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import ROUNDINGS
from fixtensor.proofs.circuits.poseidon import FIELD
from fixtensor.vectors import write_circuit
from support.circuits import read_json
from support.constraints import proved_outputs, synthesised
from support.graphs import parsed
from support.shared import SHARED, needs_shared
from support.small_graphs import forest, perceptron

SOFTMAX = parsed("g (float[n, 3] x) => (float[n, 3] y) { [shares] y = Softmax(x) }")
GRID = np.array(list(product(range(-2, 3), repeat=3)))


def labels_and_cost(session, mantissas):
    fixed, shapes = session.formats.inputs.get("x", session.dtype), {"x": mantissas.shape}
    netlist, costs = synthesised(session, (-1, 1), shapes, FIELD, argmax=True)
    (found,) = proved_outputs(netlist, {"x": mantissas}, FIELD.prime).values()
    (shares,) = session.run(None, {"x": ft.Tensor.from_raw(mantissas, fixed)})
    assert found.tolist() == shares.raw.argmax(-1).tolist()
    return found, costs["node 'shares' (Softmax)"]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("finer", [0, 1, 2, 3])
def test_a_label_pays_for_a_softmax_only_where_rounding_can_make_a_tie(rounding, finer):
    formats = ft.Formats("f4w12", {"shares": f"f{4 + finer}w16"})
    found, cost = labels_and_cost(
        ft.Session(SOFTMAX, formats, ft.Arithmetic(rounding=rounding)), GRID
    )
    assert (cost == 0) == (finer >= 2)  # a share is at least 1/3, so it moves by 2^finer / 3 units
    if finer == 0:
        assert found.tolist() != GRID.argmax(-1).tolist()


def test_ties_after_rounding_in_an_ordinary_format():
    near = GRID[::4] + 40_000
    found, _ = labels_and_cost(ft.Session(SOFTMAX, ft.FP16x16, "floor"), near)
    assert found.tolist() != near.argmax(-1).tolist()


def test_a_softmax_along_another_axis_stays():
    model = parsed("g (float[n, 3] x) => (float[n, 3] y) { [shares] y = Softmax<axis = 0>(x) }")
    session = ft.Session(model, ft.Formats("f4w12", {"shares": "f12w16"}))
    found, _ = labels_and_cost(session, np.array([[16, 9, 0], [16, -9, 0]]))
    assert found.tolist() == [1, 0]


def test_what_no_output_needs_is_left_out_though_it_has_no_circuit():
    model = parsed("""g (float[1, 2] x) => (float[] a, int64[] b, float[] c, float[] d)
        { [first] a = Relu(x)  b = NonZero(x)  c = Reciprocal(x)  [last] d = Neg(a) }""")
    netlist, costs = synthesised(ft.Session(model, "f4w12"), (-1, 1), None, FIELD, outputs=["d"])
    assert list(costs) == ["inputs", "node 'first' (Relu)", "node 'last' (Neg)"]
    assert proved_outputs(netlist, {"x": [[0, 5]]}, FIELD.prime)["d"].tolist() == [[0, -5]]


def test_a_check_on_the_way_to_a_kept_output_stays():
    model = parsed("g (float[1] x) => (float[] a, float[] b) { a = Relu(x)  b = Reciprocal(x) }")
    netlist, _ = synthesised(ft.Session(model, "f4w12"), (-1, 1), None, FIELD, outputs=["b"])
    assert proved_outputs(netlist, {"x": [8]}, FIELD.prime)["b"].tolist() == [32]
    assert proved_outputs(netlist, {"x": [0]}, FIELD.prime) is None


def test_a_result_whose_elements_may_have_no_value_is_refused():
    model = parsed("""g (float[2] x) => (float[2] y) <float zero = {0}> {
        inverse = Reciprocal(x)  is_zero = Equal(x, zero)  y = Where(is_zero, x, inverse) }""")
    with pytest.raises(ft.FixtensorError, match="may have no value"):
        synthesised(ft.Session(model, "f4w12"), (-1, 1), None, FIELD, outputs=["inverse"])


def test_a_classifiers_own_label_costs_the_same_whatever_becomes_of_its_scores():
    def cost(post_transform):
        model = forest(
            "Classifier", targets=3, classlabels_int64s=[0, 1, 2], post_transform=post_transform
        )
        _, costs = synthesised(ft.Session(model, "f8w20"), (-2, 2), None, FIELD, outputs=["label"])
        return sum(costs.values())

    assert cost("SOFTMAX") == cost("NONE")


def test_a_model_with_a_label_gives_that_as_the_winning_class():
    model = parsed("""g (float[1, 3] x) => (float[1, 3] y, int64[1, 1] label)
        { y = Neg(x)  label = ArgMax<axis = 1, select_last_index = 1>(y) }""")
    netlist, _ = synthesised(ft.Session(model, "f4w12"), (-1, 1), None, FIELD, argmax=True)
    assert proved_outputs(netlist, {"x": [[1, 2, 1]]}, FIELD.prime) == {"label": 2}


def test_a_nodes_result_can_be_the_output():
    session = ft.Session(perceptron(), "f7w16")
    logits = perceptron().graph.node[-2].input[0]
    netlist, _ = synthesised(session, (-1, 1), None, FIELD, outputs=[logits], argmax=True)
    for x in np.random.default_rng(0).integers(-128, 129, (10, 1, 6)):
        (scores,) = session.run([logits], {"x": ft.Tensor.from_raw(x, session.dtype)})
        found = proved_outputs(netlist, {"x": x}, FIELD.prime)
        assert found[f"{logits}_argmax"].tolist() == scores.raw.argmax(-1).tolist()


def test_labels_that_are_text_are_described(tmp_path):
    model = forest("Classifier", targets=3, classlabels_strings=["a", "b", "c"])
    circuit = write_circuit(ft.Session(model), (-2, 2), tmp_path, outputs="label")
    assert read_json(circuit.description)["signals"][0]["labels"] == ["a", "b", "c"]


@needs_shared
def test_the_perceptron_for_digits_with_its_label_alone():
    session = ft.Session(SHARED / "models/sk_mlp_digits.onnx", ft.FP16x16, "floor")
    netlist, costs = synthesised(session, (0, 16), None, FIELD, argmax=True)
    assert sum(costs.values()) <= 12_000
    for x in np.load(SHARED / "models/sk_mlp_digits.input.npz")["X"][:3, None]:
        (found,) = proved_outputs(
            netlist, {"X": ft.Tensor(x, ft.FP16x16).raw}, FIELD.prime
        ).values()
        assert found.tolist() == session.run(["output_label"], {"X": x})[0].tolist()
