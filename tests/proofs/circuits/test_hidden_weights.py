"""With committed weights a circuit has the session's bits, and its text tells nothing of them."""

import stat
import sys

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

import fixtensor as ft
from fixtensor.proofs.circuits.disclosure import Disclosure
from fixtensor.proofs.circuits.poseidon import FIELD
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.signals import as_table
from fixtensor.vectors import write_circuit
from support.circuits import read_json
from support.cli import DIGITS, fixtensor
from support.constraints import by_the_manual, proved_outputs, synthesised
from support.graphs import parsed, with_constants
from support.models import make_model
from support.small_graphs import forest, ml_node

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")


def network(seed, scale=1.0):
    """Its weights come as they are, through moves and arithmetic, and as a single number."""
    random = np.random.default_rng(seed)
    shapes = {"k": (2, 1, 2, 2), "c": (2,), "w": (3, 8), "b": (3,), "gain": (), "shift": (3,)}
    weights = {x: np.float32(scale * random.uniform(-1, 1, shape)) for x, shape in shapes.items()}
    weights["w"][seed % 3] = 0
    return with_constants(
        """g (float[1, 1, 3, 3] x) => (float[1, 3] y) {
        maps = Conv(x, k, c)  active = Relu(maps)  flat = Flatten(active)  turned = Transpose(w)
        h = Gemm(flat, turned, b)  scaled = Mul(h, gain)  back = Neg(shift)  y = Sub(scaled, back)
        }""",
        **weights,
    )


def pipeline(seed, scale=1.0):
    """Its weights are attributes, which enter unrounded."""
    lists = (scale * np.random.default_rng(seed).uniform(-1, 1, n) for n in (2, 2, 6, 3))
    offset, gain, coefficients, intercepts = (x.tolist() for x in lists)
    nodes = [
        ml_node("Scaler", ["x"], ["a"], offset=offset, scale=gain),
        ml_node(
            "LinearClassifier",
            ["a"],
            ["label", "y"],
            coefficients=coefficients,
            intercepts=intercepts,
            classlabels_ints=[4, 9, -1],
        ),
    ]
    return make_model(nodes, {"x": np.zeros((1, 2), np.float32)}, ["label", "y"])


ARITHMETICS = [{}, {"rounding": "floor", "gemm_bias": "wide", "conv_bias": "wide"}]
each_arithmetic = pytest.mark.parametrize("choices", [*ARITHMETICS, {"parameters": "converted"}])
each_model = pytest.mark.parametrize("model", [network, pipeline])


@each_model
@each_arithmetic
def test_the_bits_are_those_of_a_run(model, choices):
    session = ft.Session(model(0), "f8w20", ft.Arithmetic(**choices))
    synthesis = Synthesis(session, (-2, 2), None, Disclosure(commit_weights=True))
    netlist, _ = synthesis.netlist(FIELD)
    weights = {name: each.mantissas for name, each in synthesis.hider.weights.items()}
    for x in np.random.default_rng(0).integers(-512, 513, (8, *netlist.inputs["x"].shape)):
        found = proved_outputs(netlist, {"x": x, "weights_salt": 1, **weights}, FIELD.prime)
        outputs = session.run(None, {"x": ft.Tensor.from_raw(x, session.dtype)})
        assert [*map(np.ndarray.tolist, found.values())][:-1] == [
            as_table(y).raw.tolist() for y in outputs
        ]


@each_model
@each_arithmetic
@pytest.mark.parametrize("target", ["circom", "noir"])
def test_other_weights_give_the_same_text(tmp_path, model, choices, target):
    options = {"target": target, "commit_weights": True, "weight_range": (-3, 3)}
    sessions = (
        ft.Session(x, "f8w20", ft.Arithmetic(**choices)) for x in (model(0), model(1, 0.01))
    )
    a, b = (write_circuit(x, (-2, 2), tmp_path / f"{i}", **options) for i, x in enumerate(sessions))
    assert a.files[-1].read_text() == b.files[-1].read_text()
    descriptions = [read_json(circuit.description) for circuit in (a, b)]
    assert [x.pop("commitments") for x in descriptions] == [
        {"weights": str(circuit.weights_commitment)} for circuit in (a, b)
    ]
    assert descriptions[0] == descriptions[1]
    assert not any(x.weights_file.is_relative_to(x.description.parent) for x in (a, b))


def normalised(seed, scale=1.0):
    """Its first format would wrap."""
    random = np.random.default_rng(seed)
    weights = {"w": scale * random.uniform(-1, 1, (2, 3)), "s": scale * random.uniform(-1, 1, 3)}
    return with_constants(
        "g (float[1, 2] x) => (float[1, 3] y) { h = MatMul(x, w)  y = LayerNormalization(h, s) }",
        **{name: np.float32(x) for name, x in weights.items()},
    )


@pytest.mark.parametrize("model", [network, pipeline, normalised])
def test_the_default_format_tells_nothing_of_the_weights(tmp_path, model):
    folders = {}
    for name, weighted in ("a", model(0, 200)), ("b", model(1, 0.1)):
        with pytest.warns(ft.FixtensorWarning, match=r"tell of the weights.*formats\.json"):
            options = {"commit_weights": True, "weight_range": (-256, 256)}
            circuit = write_circuit(ft.Session(weighted), (-2, 2), tmp_path / name, **options)
        assert ft.Session(weighted, circuit.formats_file).formats == circuit.session.formats
        folders[name] = {x.name: x.read_text() for x in (tmp_path / name).iterdir()}
        folders[name]["circuit.json"] = read_json(circuit.description) | {"commitments": {}}
    assert folders["a"] == folders["b"]


@pytest.mark.parametrize(("reach", "weight"), [(1e-7, 3e7), (1e12, 3e-12)])
def test_the_default_format_follows_the_box(tmp_path, reach, weight):
    model = graph("y = Mul(x, w)", f"<float[2] w = {{{weight:.1e}, 0}}>")
    circuit = write_circuit(ft.Session(model), (0, reach), tmp_path / "c", commit_weights=True)
    (y,) = circuit.session.run(None, {"x": [[reach, 0]]})
    assert y.numpy()[0, 0] == pytest.approx(3, rel=1e-6)


def test_the_stated_range_is_a_power_of_two(tmp_path):
    for name, scale, reach in ("small", 0.01, 1), ("large", 3, 4):
        session = ft.Session(network(0, scale), "f8w20")
        circuit = write_circuit(session, (0, 1), tmp_path / name, commit_weights=True)
        assert f"private inputs from -{reach} to {reach}." in circuit.files[0].read_text()


def test_the_commitment_covers_every_weight_in_the_order_of_the_nodes(tmp_path):
    arguments = "circuit", DIGITS, "--range", 0, 1, "--dtype", "f8w24", "--commit-weights"
    printed = fixtensor(*arguments, "--weight-range", -4, 4, "-o", tmp_path / "c").stdout
    salt = int(read_json(tmp_path / "c.weights.json")["weights_salt"])
    floats = {x.name: x for x in onnx.load(DIGITS).graph.initializer}
    arrays = (floats[name] for name in ("filters", "filter_bias", "dense", "dense_bias"))
    weights = [round(x * 256) for array in arrays for x in to_array(array).ravel().tolist()]
    ends = ([end * 256] * len(weights) for end in (-4, 4))
    assert f"commitment to the weights: {by_the_manual(weights, *ends, salt)}\n" in printed


def test_the_salt_is_secret_and_stays_as_long_as_the_weights_do(tmp_path):
    def written(seed, **options):
        session = ft.Session(network(seed), "f8w20")
        return write_circuit(session, (0, 1), tmp_path / "c", commit_weights=True, **options)

    first = written(0)
    secret = first.weights_file.read_text()
    assert sys.platform == "win32" or stat.S_IMODE(first.weights_file.stat().st_mode) == 0o600
    assert written(0, force=True).weights_commitment == first.weights_commitment
    with pytest.raises(ft.FixtensorError, match="an earlier commitment can never be opened"):
        written(1)
    assert first.weights_file.read_text() == secret
    other = written(0, weights_file=tmp_path / "other.json", force=True)
    assert other.weights_commitment != first.weights_commitment


def test_no_keys_of_public_weights_are_left_beside_private_ones(tmp_path):
    session, folder = ft.Session(network(0), "f8w20"), tmp_path / "c"
    write_circuit(session, (0, 1), folder)
    (folder / "circuit.r1cs").touch()
    with pytest.raises(ft.FixtensorError, match=r"circuit\.r1cs may hold them still"):
        write_circuit(session, (0, 1), folder, commit_weights=True, force=True)
    (folder / "circuit.r1cs").unlink()
    write_circuit(session, (0, 1), folder, commit_weights=True, force=True)


def test_weights_beside_a_division_that_is_discarded():
    model = parsed("""g (float[2] x) => (float[2] y) <float[2] w = {0.5, -1}, float zero = {0}>
        { ratio = Div(w, x)  is_zero = Equal(x, zero)  y = Where(is_zero, x, ratio) }""")
    session, options = ft.Session(model, "f4w12"), {"commit_weights": True, "reveal": "zero"}
    netlist, _ = synthesised(session, (-1, 1), None, FIELD, **options)
    found = proved_outputs(netlist, {"x": [0, 8], "w": [8, -16], "weights_salt": 1}, FIELD.prime)
    assert list(netlist.inputs) == ["x", "w", "weights_salt"] and found["y"].tolist() == [0, -32]


def test_a_revealed_constant_stays_in_the_text(tmp_path):
    session = ft.Session(network(0), "f8w20")
    circuit = write_circuit(session, (0, 1), tmp_path / "c", commit_weights=True, reveal=["ga*"])
    assert list(read_json(circuit.weights_file)) == [
        "k",
        "c",
        "turned",
        "b",
        "back",
        "weights_salt",
    ]
    assert "but for 'ga*'" in circuit.files[0].read_text().replace("\n//", "")


def graph(body, constants="", types=("float", "float")):
    return parsed(f"g ({types[0]}[1, 2] x) => ({types[1]}[] y) {constants} {{ {body} }}")


BRANCH = "g () => (float[1, 2] z) <float[2] w = {3, 4}> { z = Mul(x, w) }"
REFUSALS = {
    "saved formats": (network(0), {"dtype": ft.Session(network(0)).formats}, "follow from the"),
    "lost weights": (
        graph("y = Mul(x, w)", "<float[2] w = {1e-10, 3e-10}>"),
        {"dtype": "auto"},
        "does not keep this model's results",
    ),
    "trees": (forest("Regressor"), {}, "no circuit is known that hides"),
    "integers": (
        graph("y = MatMul(x, w)", "<int64[2] w = {3, 4}>", ["int64"] * 2),
        {},
        "hides 'w'",
    ),
    "bytes": (graph("y = Add(x, w)", "<int8[2] w = {3, 4}>", ["int8"] * 2), {}, "hides 'w'"),
    "a subgraph": (
        graph(f"[if] y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)", "<bool c = {1}>"),
        {},
        r"hides 'if\.",
    ),
    "a constant output": (graph("y = Neg(w)", "<float[2] w = {3, 4}>"), {}, "'y' is a constant"),
    "no weights": (graph("y = Relu(x)"), {}, "has no weights"),
    "a narrow range": (network(0), {"weight_range": (0, 1)}, "widen --weight-range"),
    "a range backwards": (network(0), {"weight_range": (1, 0)}, "ends below its start"),
    "an unknown name": (network(0), {"reveal": ["v"]}, "'v' names no weight"),
    "tiny weights": (pipeline(0, 1e-20), {}, "has bits below 2"),
    "another field": (network(0), {"field": "pallas"}, "needs the field bn254"),
}


@pytest.mark.parametrize(("model", "options", "words"), REFUSALS.values(), ids=REFUSALS)
def test_what_would_tell_of_the_weights_is_refused(tmp_path, model, options, words):
    options = dict(options)
    session = ft.Session(model, options.pop("dtype", "f8w20"))
    with pytest.raises(ft.FixtensorError, match=words):
        write_circuit(session, (-2, 2), tmp_path / "c", commit_weights=True, **options)
    assert not list(tmp_path.iterdir())
