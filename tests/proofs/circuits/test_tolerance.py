"""The formats that are found meet the tolerance, in a smaller circuit than the usual ones."""

import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor.proofs.circuits.poseidon import FIELD
from fixtensor.vectors import cheapest_formats
from support.cli import fixtensor
from support.constraints import synthesised
from support.graphs import with_constants

W = np.random.default_rng(0).uniform(-2, 2, (4, 3)).astype(np.float32)
X = np.random.default_rng(1).uniform(-1, 1, (12, 4)).astype(np.float32)
MODEL = with_constants(
    """g (float[n, 4] x) => (float[n, 3] y, float[n, 3] large) <float gain = {500}> {
    h = MatMul(x, w)  [shares] y = Softmax(h)  large = Mul(h, gain) }""",
    w=W,
)
SESSION, LOGITS = ft.Session(MODEL, ft.FP16x16, "floor"), X.astype(float) @ W


def found(tolerance, **options):
    """A session in the formats, and the costs of its circuit."""
    formats = cheapest_formats(SESSION, (-3, 3), {"x": X}, tolerance, **options)
    session = ft.Session(MODEL, formats, "floor")
    return session, synthesised(session, (-3, 3), None, FIELD, **options)[1]


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
def test_only_the_public_outputs_decide_and_nothing_in_the_box_overflows():
    totals = []
    for name, gain in ("h", 1), ("large", 500):
        session, costs = found(0.05, outputs=[name])
        assert abs(session.run([name], {"x": X})[0].numpy() - gain * LOGITS).max() <= 0.05
        assert ft.vectors.prove_bounds(session, (-3, 3)).is_safe
        totals.append(sum(costs.values()))
    usual = synthesised(SESSION, (-3, 3), None, FIELD, outputs=["h"])[1]
    assert totals[0] < min(totals[1], sum(usual.values()))


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
def test_for_a_label_it_adds_the_bits_that_make_a_softmax_needless():
    session, costs = found(0, outputs=["y"], argmax=True)
    assert session.run(["y"], {"x": X})[0].raw.argmax(-1).tolist() == LOGITS.argmax(-1).tolist()
    assert costs["node 'shares' (Softmax)"] == 0


def test_the_command_writes_the_formats_of_its_circuit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.save("x.npy", X)
    common = "circuit", "m.onnx", "--range", -1, 1, "--output", "h"
    fixtensor(*common, "x.npy", "--tolerance", 0.05, "-o", "a")
    fixtensor(*common, "--dtype", "a/formats.json", "-o", "b")
    assert (tmp_path / "a/circuit.circom").read_text() == (
        tmp_path / "b/circuit.circom"
    ).read_text()
    for arguments, words in [
        (["x.npy", "--tolerance", 0], "no formats keep"),
        (["x.npy", "--tolerance", -1], "must be a number"),
        (["--tolerance", 1], "go together"),
        (["x.npy"], "go together"),
        (["x.npy", "--tolerance", 1, "--commit-weights"], "would tell of the weights"),
    ]:
        assert words in fixtensor(*common, *arguments, "-o", "c", status=2).stderr
    assert not (tmp_path / "c").exists()
