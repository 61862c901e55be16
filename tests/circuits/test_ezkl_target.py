"""ezkl reads our files: it makes our witness of our input, and its mock prover judges ours."""

import pytest

import fixtensor as ft
from support.circuits import export_dense_relu, read_json

pytestmark = pytest.mark.circuits


@pytest.fixture
def ezkl():
    return pytest.importorskip("ezkl", reason="run `make test-circuits`")


def compiled(ezkl, folder):
    arguments = ezkl.PyRunArgs()
    for name, value in read_json(folder / "ezkl/run_args.json").items():
        setattr(arguments, name, value)
    arguments.logrows = 15
    model, settings, circuit = folder / "model.onnx", folder.parent / "s.json", folder.parent / "c"
    assert ezkl.gen_settings(model, settings, py_run_args=arguments)
    assert ezkl.compile_circuit(model, circuit, settings)
    return circuit


@pytest.mark.parametrize("scale", [7, 16])
def test_its_witness_of_our_input_is_ours(ezkl, tmp_path, scale):
    folder = export_dense_relu(tmp_path / "v", "ezkl", f"f{scale}w28", target="ezkl")
    circuit = compiled(ezkl, folder)
    for number in range(4):
        case = folder / f"ezkl/case_{number}"
        ezkl.gen_witness(str(case / "input.json"), circuit, tmp_path / "witness.json")
        theirs, ours = read_json(tmp_path / "witness.json"), read_json(case / "witness.json")
        assert (theirs["inputs"], theirs["outputs"]) == (ours["inputs"], ours["outputs"])
        found = ft.vectors.diff_witness(folder, tmp_path / "witness.json")
        assert (found.case, found.difference) == (str(number), None)
    assert ezkl.mock(case / "witness.json", circuit)


def test_mock_accepts_a_tie_and_rejects_an_output_that_is_off_by_one(ezkl, tmp_path):
    session, cases = ft.vectors.operator_suite("MatMul", "f7w28", "ezkl")
    ties = [case for case in cases if "tie-negative" in case.flags]
    chosen = [next(case for case in ties if case.reject == reason) for reason in (None, "output")]
    ft.vectors.export(session, chosen, tmp_path / "v", target="ezkl")
    circuit = compiled(ezkl, tmp_path / "v")
    valid, forged = (tmp_path / f"v/ezkl/case_{case.id}/witness.json" for case in chosen)
    assert ezkl.mock(valid, circuit)
    with pytest.raises(RuntimeError, match="mock"):
        ezkl.mock(forged, circuit)


@pytest.mark.filterwarnings("ignore:ezkl rounds in its own way")
def test_diff_recognises_its_arithmetic(ezkl, tmp_path):
    folder = export_dense_relu(tmp_path / "v", "floor", "f7w28", target="ezkl")
    circuit = compiled(ezkl, folder)
    explained = set()
    for number in range(4):
        given = folder / f"ezkl/case_{number}/input.json"
        ezkl.gen_witness(str(given), circuit, tmp_path / "w.json")
        if first := ft.vectors.diff_witness(folder, tmp_path / "w.json").difference:
            assert "rounding=half_away" in first.explanations
            explained.add(number)
    assert explained
