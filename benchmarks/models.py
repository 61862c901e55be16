"""Whole models in FP16x16, beside ONNX Runtime in float32 and ezkl."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import ezkl
import numpy as np
import onnxruntime
import zoo
from measure import THREADS, Row, best_times

import fixtensor as ft

DIGITS = Path(__file__).resolve().parents[1] / "examples" / "digits"
WORK = {
    zoo.resnet18: ("ResNet-18, one image", 4.5),
    zoo.minilm: ("MiniLM, 128 tokens", 5),
    zoo.mlp: ("MLP, one row", 4),
    zoo.forest: ("500 trees, 10,000 rows", 2),
}


def beside_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    ours, theirs = ft.Session(model()), onnxruntime.InferenceSession(model(), options)
    feeds, (work, at_most) = zoo.feeds(model), WORK[model]
    error = np.abs(ours.run(None, feeds)[0].numpy() - theirs.run(None, feeds)[0])
    assert np.median(error) < 5e-3, f"{work} is far from the float model"
    times = best_times(lambda: ours.run(None, feeds), lambda: theirs.run(None, feeds), seconds=3)
    return Row(work, "ONNX Runtime", *times, at_most)


def inference():
    return map(beside_onnxruntime, WORK)


def scaled(model):
    session, small, large = ft.Session(model()), zoo.feeds(model), zoo.feeds(model, batch=10)
    times = best_times(lambda: session.run(None, large), lambda: session.run(None, small))
    return Row(f"10 x {WORK[model][0]}", "ten of the plain size", times[0], 10 * times[1])


def model_scaling():
    return map(scaled, [zoo.resnet18, zoo.minilm, zoo.forest])


def witness():
    """Each side reads its model and input, runs, and writes its inputs and outputs as JSON."""
    with tempfile.TemporaryDirectory() as scratch:
        names = ("settings", "circuit", "input", "witness", "ours", "vectors")
        settings, circuit, data, output, file, folder = (str(Path(scratch, n)) for n in names)
        Path(data).write_text(json.dumps({"input_data": zoo.feeds(zoo.mlp)["x"].tolist()}))
        arguments = ezkl.PyRunArgs()
        arguments.input_scale = arguments.param_scale = 16
        arguments.decomp_legs = 4
        ezkl.gen_settings(str(zoo.mlp()), settings, py_run_args=arguments)
        ezkl.compile_circuit(str(zoo.mlp()), circuit, settings)

        def load():
            row = np.array(json.loads(Path(data).read_text())["input_data"])
            return ft.Session(zoo.mlp(), ft.FP16x16, "ezkl"), {"x": row}

        def ours():
            session, feed = load()
            trace = session.trace(feed)
            values = {**trace.inputs, **trace.outputs}
            Path(file).write_text(json.dumps({k: v.raw.tolist() for k, v in values.items()}))
            return trace.outputs["y"]

        def whole_folder():
            ft.vectors.export(*load(), folder, target="ezkl", force=True)

        def theirs():
            return ezkl.gen_witness(data, circuit, output)

        with warnings.catch_warnings(action="error"):
            assert list(map(ezkl.felt_to_int, theirs()["outputs"][0])) == ours().raw[0].tolist()
        alone, whole, peer = best_times(ours, whole_folder, theirs)
    yield Row("MLP: load, run, write the witness", "ezkl", alone, peer, 1 / 20)
    yield Row("MLP: load, run, write a vector folder", "ezkl", whole, peer)


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)


def startup():
    def run(cache):
        command = ["-m", "fixtensor", "run", DIGITS / "model.onnx", DIGITS / "samples.npy"]
        python(*command, env={**os.environ, "FIXTENSOR_CACHE_DIR": cache})

    def first_run():
        with tempfile.TemporaryDirectory() as empty:
            run(empty)

    with tempfile.TemporaryDirectory() as cache:
        cached, first, imports = best_times(
            lambda: run(cache), first_run, lambda: python("-c", "import onnxruntime"), seconds=3
        )
    yield Row("`fixtensor run`, kernels cached", "`import onnxruntime`", cached, imports)
    yield Row("`fixtensor run`, first time", "`import onnxruntime`", first, imports)


# VmHWM, unlike getrusage's peak, starts afresh in a child process.
PEAK = """
import re, sys, numpy
session = {load}
for _ in range(3):
    session.run(None, dict(numpy.load(sys.argv[2])))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
LOADERS = [
    "__import__('fixtensor').Session(sys.argv[1])",
    "__import__('onnxruntime').InferenceSession(sys.argv[1])",
]


def memory():
    if not Path("/proc/self/status").exists():
        return
    for model in (zoo.resnet18, zoo.minilm):
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(feeds := Path(scratch, "feeds.npz"), **zoo.feeds(model))
            runs = [python("-c", PEAK.format(load=load), model(), feeds) for load in LOADERS]
        peaks = [int(run.stdout) * 1024 for run in runs]
        yield Row(f"peak memory, {WORK[model][0]}", "ONNX Runtime", *peaks, 3, unit="B")
