import contextlib
import csv
import hashlib
import json
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from click.testing import CliRunner
from onnx import helper

import fixtensor as ft
from fixtensor.cli.commands import run
from fixtensor.cli.main import main
from fixtensor.fixedpoint.arithmetic import CHOICES
from support.cli import COMMAND, DIGITS, SAMPLES, fixtensor, in_subprocess, run_json
from support.models import make_model
from support.shared import SHARED, needs_shared
from support.small_models import classifier, declared, dense, echo, one_node, samples, saved


@pytest.fixture
def x(tmp_path):
    np.save(tmp_path / "x.npy", samples(30))
    return tmp_path / "x.npy"


def expected_raw(x, *settings):
    return ft.Session(dense(), *settings).run(None, {"x": np.load(x)})[0].raw


def documented_digest(outputs):
    def sha256(value):
        return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()

    return sha256(
        {
            name: {k: sha256(v) if k in ("raw", "sequence") else v for k, v in value.items()}
            for name, value in outputs.items()
        }
    )


def test_json_holds_the_mantissas(tmp_path, x):
    result = run_json(saved(dense(), tmp_path), x, "--dtype", "fp64x64")
    raw = list(map(str, expected_raw(x, ft.FP64x64).ravel()))
    assert result["outputs"] == {"y": {"dtype": "FP64x64", "shape": [30, 2], "raw": raw}}


@pytest.mark.parametrize("model", [dense, classifier])
def test_the_digest_is_as_documented_for_any_batch_size(tmp_path, x, model):
    path = saved(model(), tmp_path)
    whole = run_json(path, x)
    assert whole["digest"] == documented_digest(whole["outputs"])
    assert run_json(path, x, "--batch-size", 1) == run_json(path, x, "--batch-size", 7) == whole
    assert fixtensor("run", path, x).stdout.endswith(f"\ndigest {whole['digest']}\n")


@pytest.mark.parametrize("rows", [1, 5])
def test_a_model_with_a_fixed_batch_runs_again_and_again(tmp_path, x, rows):
    fixed, free = saved(dense(rows), tmp_path, "fixed.onnx"), saved(dense(), tmp_path)
    assert run_json(fixed, x) == run_json(free, x)
    assert f"{30 // rows} cases" in fixtensor("vectors", fixed, x, "-o", tmp_path / "v").stdout


def test_outputs_without_a_batch_axis_are_stacked(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6).reshape(3, 2))
    for shape in ([1, 2], [2]):
        model = saved(one_node("ReduceSum", declared("x", shape), keepdims=0), tmp_path)
        output = run_json(model, tmp_path / "x.npy", "--dtype", "f0w8")["outputs"]["y"]
        assert (output["shape"], output["raw"]) == ([3], ["1", "5", "9"])


def test_rows_that_meet_are_split_only_on_request(tmp_path, x):
    model = saved(one_node("Softmax", declared("x", ["N", 3]), axis=0), tmp_path)
    raw = np.array(run_json(model, x, "--dtype", "FP16x16")["outputs"]["y"]["raw"], int)
    assert raw.reshape(30, 3).sum(axis=0) == pytest.approx([2**16] * 3, abs=30)
    result = fixtensor("run", model, x, "--dtype", "FP16x16", "--batch-size", 1, "--json")
    assert set(json.loads(result.stdout)["outputs"]["y"]["raw"]) == {"65536"}
    assert result.stderr.startswith("Warning: this model's rows") and result.stderr.count("\n") == 1


def test_every_choice_is_an_option(tmp_path, x):
    chosen = {name: options[-1] for name, options in CHOICES.items()} | {"products": "rounded"}
    flags = [f"--{name.replace('_', '-')}={choice}" for name, choice in chosen.items()]
    model = saved(dense(), tmp_path)
    fixtensor("vectors", model, x, "-o", tmp_path / "v", "--fuse", *flags)
    manifest = json.loads((tmp_path / "v" / "manifest.json").read_text())
    assert (manifest["arithmetic"], manifest["fuse"]) == (chosen, True)
    result = run_json(
        model, x, "--arithmetic", "floor", "--conversion", "trunc", "--dtype", "f9w20"
    )
    raw = expected_raw(x, "f9w20", ft.Arithmetic(rounding="floor", conversion="trunc"))
    assert result["outputs"]["y"]["raw"] == list(map(str, raw.ravel()))


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_output_files_hold_every_bit(tmp_path, x, dtype):
    arguments = (saved(dense(), tmp_path), x, "--dtype", dtype.__name__, "--batch-size", 7)
    for name in ("out.npz", "out.json", "out.csv"):
        fixtensor("run", *arguments, "-o", tmp_path / name)
    raw, one = expected_raw(x, dtype).tolist(), 2**dtype.frac_bits
    with np.load(tmp_path / "out.npz", allow_pickle=False) as arrays:
        assert [[int(value) for value in row] for row in arrays["y.raw"]] == raw
        assert arrays["y"].tolist() == [[value / one for value in row] for row in raw]
    assert json.loads((tmp_path / "out.json").read_text()) == run_json(*arguments)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["y[0]", "y[1]"]
    assert [[Fraction(cell) * one for cell in row] for row in rows] == raw


def test_labels_and_maps_become_columns_but_never_formulas(tmp_path, x):
    model = classifier(labels=("=1+1", "@a long label"))
    model.graph.node[0].output[0] = model.graph.output[0].name = "-cmd\x1b[2J"
    for name in ("out.csv", "out.npz"):
        shown = fixtensor(
            "run", saved(model, tmp_path), x, "--batch-size", 1, "-o", tmp_path / name
        )
    assert "-cmd\\x1b[2J" in shown.stdout and "10 more rows" in shown.stdout
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'-cmd\x1b[2J", "by_label[=1+1]", "by_label[@a long label]"]
    assert {row[0] for row in rows} == {"'=1+1", "'@a long label"}
    with np.load(tmp_path / "out.npz") as arrays:
        labels = arrays["by_label.keys"][arrays["by_label"].argmax(axis=1)]
        assert arrays["-cmd\x1b[2J"].tolist() == labels.tolist() == [row[0][1:] for row in rows]


def test_no_rows_and_no_inputs(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((0, 3)))
    for name in ("out.csv", "out.npz"):
        result = run_json(saved(dense(), tmp_path), tmp_path / "x.npy", "-o", tmp_path / name)
        assert result["outputs"]["y"]["shape"] == [0, 2]
    constant = make_model([helper.make_node("Constant", [], ["y"], value_float=0.5)], [], ["y"])
    assert "0.5" in fixtensor("run", saved(constant, tmp_path), "-o", tmp_path / "out.csv").stdout
    assert (tmp_path / "out.csv").read_text() == '"y"\n0.5\n'


def test_an_overflow_names_its_rows_and_keeps_the_earlier_file(tmp_path):
    np.save(tmp_path / "x.npy", np.vstack([samples(12), [[0, 60000, 0]]]))
    (out := tmp_path / "out.csv").write_text("earlier")
    model = saved(dense(), tmp_path)
    settings = "--dtype", "FP16x16", "--batch-size", 5
    result = fixtensor("run", model, tmp_path / "x.npy", *settings, "-o", out, status=1)
    assert result.stderr.startswith("Error: rows 10 to 12: node 'gemm' (Gemm)")
    assert out.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dtype", "FP9x9"], "f12w30"),
        (["--rounding", "up"], "half_even"),
        (["--limit", "elements"], "NAME=N"),
        (["--limit", "size=3"], "iterations"),
        (["--limit", "elements=8"], "above the limit of 8"),
        (["--batch-size", "0"], "batch-size"),
        (["-o", "out.xlsx"], ".npz or .json or .csv"),
        (["-o", "x.npy"], "also an input"),
        (["-o", "x.npy/out.csv"], "cannot write"),
    ],
)
def test_bad_usage_exits_2(tmp_path, x, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    assert message in fixtensor("run", saved(dense(), tmp_path), x, *options, status=2).stderr


def test_a_file_that_is_no_model_exits_2(tmp_path, x):
    for model in (x, tmp_path / "absent.onnx", tmp_path):
        assert fixtensor("run", model, x, status=2).stderr.count("\n") == 1


def test_an_unforeseen_error_is_one_line_too(tmp_path, x, monkeypatch):
    monkeypatch.delenv("FIXTENSOR_TRACEBACK", raising=False)
    monkeypatch.setattr(run.options, "Session", lambda *args, **settings: {}["key"])
    result = CliRunner().invoke(main, ["run", "model.onnx"], catch_exceptions=False)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and "KeyError" in result.stderr


def test_version_help_and_ops():
    assert fixtensor("--version").stdout == f"fixtensor {ft.__version__}\n"
    assert all(name in fixtensor("--help").stdout for name in ("run", "vectors", "verify", "ops"))
    assert "--gemm-bias" in fixtensor("run", "--help").stdout
    assert "rounded once" in next(x for x in fixtensor("ops").stdout.split("\n") if "MatMul " in x)
    assert "exp" in fixtensor("ops", "log_softmax").stdout
    assert {entry["name"] for entry in json.loads(fixtensor("ops", "relu", "--json").stdout)} == {
        "Relu"
    }
    fixtensor("ops", "Nonesuch", status=2)
    fixtensor("nonesuch", status=2)


@needs_shared
def test_whole_pixels_overflow_fp8x23_and_are_told_to_leave_it_out(tmp_path):
    with np.load(SHARED / "models" / "mnist.test1000.npz") as data:
        np.save(tmp_path / "x.npy", data["pixels"][:3])
    arguments = ("run", SHARED / "models" / "mnist.onnx", tmp_path / "x.npy", "--dtype")
    message = fixtensor(*arguments, "FP8x23", status=1).stderr
    assert "node 'Convolution28' (Conv)" in message and "leave the format out" in message
    fixtensor(*arguments[:-1])


def test_the_digest_depends_on_neither_threads_nor_processor(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((400, 1, 8, 8)))
    arguments = (DIGITS, tmp_path / "x.npy", "--dtype", "FP32x32", "--batch-size", 400)
    threads = ("OPENBLAS_NUM_THREADS", "FIXTENSOR_THREADS", "OMP_NUM_THREADS")
    old_cpu = {"OPENBLAS_CORETYPE": "Nehalem", "FIXTENSOR_CPU": "generic"}
    expected = run_json(*arguments)
    for environment in (dict.fromkeys(threads, "1"), dict.fromkeys(threads, "2"), old_cpu):
        result = in_subprocess("run", *arguments, "--json", env=environment, check=True)
        assert json.loads(result.stdout) == expected


def test_a_small_run_imports_nothing_slow(tmp_path, x):
    script = (
        "import sys; from fixtensor.cli.main import main; "
        "main(standalone_mode=False); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, "run", saved(dense(), tmp_path), x]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    slow = {"rich", "mpmath", "distributed", "onnxruntime", "fixtensor.vectors.targets.tools"}
    assert "onnx" in loaded and not loaded & slow


def test_a_terminal_gets_a_progress_bar():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [*COMMAND, "run", DIGITS, SAMPLES, "--batch-size", "5", "--json"]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as child:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while text := terminal.read(4096):
                shown += text
        assert json.load(child.stdout) == run_json(DIGITS, SAMPLES)
    assert b"rows" in shown and b"100%" in shown


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    model = saved(echo(declared("\u8f93", ["N"])), tmp_path)
    done = in_subprocess("run", model, "-", input="1.5\n", env={"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, done.stdout.split()[0]) == (0, "\\u8f93_out")
