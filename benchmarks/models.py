"""What a model costs besides its runs: starting, loading, memory, and a witness beside ezkl's."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import exports
import ezkl
import loading
import numpy as np
import zoo
from measure import Row, best_times

import fixtensor as ft

DIGITS = Path(__file__).resolve().parents[1] / "examples" / "digits"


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


FIRST_RUN = """
import sys, time, numpy, fixtensor
session = fixtensor.Session(sys.argv[1])
feeds = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
session.run(None, feeds)
print(time.perf_counter() - start)
"""


def first_runs():
    """Compiling and checking every kernel, packing the weights, and running once."""
    prompt = loading.feed(ft.Session(exports.smollm2()), np.arange(1000, 1128)[None])
    for name, model, feeds, seconds in [
        ("MiniLM", zoo.minilm(), zoo.feeds(zoo.minilm), 10),
        ("SmolLM2-135M", exports.smollm2(), prompt, 20),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(file := Path(scratch, "feeds.npz"), **feeds)
            settings = {**os.environ, "FIXTENSOR_CACHE_DIR": scratch}
            for state in ("an empty kernel cache", "kernels cached"):
                time = float(python("-c", FIRST_RUN, model, file, env=settings).stdout)
                yield Row(
                    f"{name}, first run, {state}", f"a limit of {seconds} s", time, seconds, 1
                )


def large_model():
    return loading.rows(exports.smollm2(), "SmolLM2-135M")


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
        yield Row(f"peak memory, {zoo.NAMES[model]}", "ONNX Runtime", *peaks, 3, unit="B")
