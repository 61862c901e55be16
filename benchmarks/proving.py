"""Proofs of three models, by fixtensor with Groth16 and by ezkl: set-up, proving and accuracy.

Usage: python proving.py [PTAU], with circom and snarkjs on the PATH. Without a file of 2^14 powers
of tau, it first makes one in build/, which takes some minutes. Neither that nor ezkl's gen_srs is
counted. Each stage is a process of its own, and its start counts.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from pathlib import Path

import ezkl
import numpy as np
import onnx
import onnxruntime
import zoo
from onnx import helper
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

import fixtensor as ft
from fixtensor.proofs.proving.ceremony import CURVES, throwaway_ceremony

ROOT = Path(__file__).resolve().parents[1]
SAMPLES, POWER = 20, 14
FIXTENSOR = sys.executable, "-m", "fixtensor"


def logistic_regression():
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    fitted = LogisticRegression(C=0.1).fit(features := scale(features), labels)
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["h"]),
        helper.make_node("Sigmoid", "h", "y"),
    ]
    weights = {"w": fitted.coef_.T, "b": fitted.intercept_}
    return zoo.assembled(nodes, weights, [1, 30], [1, 1]), features[:: len(features) // SAMPLES]


def perceptron():
    pixels, labels = datasets.load_digits(return_X_y=True)
    fitted = MLPClassifier(max_iter=400, random_state=0).fit(pixels / 16, labels)
    nodes = [
        helper.make_node("Gemm", ["x", "w0", "b0"], ["h"]),
        helper.make_node("Relu", ["h"], ["a"]),
        helper.make_node("Gemm", ["a", "w1", "b1"], ["y"]),
    ]
    weights = dict(zip(["w0", "w1", "b0", "b1"], fitted.coefs_ + fitted.intercepts_, strict=True))
    return zoo.assembled(nodes, weights, [1, 64], [1, 10]), pixels / 16


def convolutional():
    model = onnx.load(ROOT / "examples/digits/model.onnx")
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_value = 1
    for node in model.graph.node:  # ezkl has no default for these
        if node.op_type == "Conv" and all(x.name != "strides" for x in node.attribute):
            node.attribute.append(helper.make_attribute("strides", [1, 1]))
    return model, np.load(ROOT / "examples/digits/samples.npy")


MODELS = {
    "Logistic regression, 30 features": logistic_regression,
    "Perceptron, 64-100-10": perceptron,
    "The demo's CNN": convolutional,
}


# A process starts with the peak memory of its parent, so a small one stands in between.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)"""


def measured(*command):
    """Its seconds on the clock and of all cores, and the megabytes of its largest process."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, *map(str, command)])
    return time.perf_counter() - start, *map(float, printed.split())


def with_fixtensor(samples, ptau):
    session = ft.Session("model.onnx", ft.FP16x16, "floor")
    circuit = ft.vectors.write_circuit(session, (samples.min(), samples.max()), "circuit")
    np.save("x.npy", samples[0])
    setup = measured(*FIXTENSOR, "setup", "circuit", "--insecure", "--ptau", ptau)
    proving = measured(*FIXTENSOR, "prove", "circuit", "x.npy", "-o", "proof.json")
    (name,) = (info.name for info in session.get_inputs())
    outputs = [session.run(None, {name: x})[0] for x in samples]
    (proved,) = ft.vectors.verify_proof("proof.json", "circuit").values()
    assert proved.raw.tolist() == outputs[0].raw.tolist()
    size = f"{sum(circuit.constraints.values()):,} constraints"
    return size, setup, proving, "circuit/keys/circuit.zkey", [y.numpy() for y in outputs]


def with_ezkl(samples, ptau):
    """As its own guide has it: calibrated on the samples, for the fewest resources."""

    def saved(name, rows):
        Path(name).write_text(json.dumps({"input_data": [rows.ravel().tolist()]}))
        return name

    def in_ezkl(code):
        return measured(sys.executable, "-c", f"import ezkl; {code}")

    ezkl.gen_settings("model.onnx", "settings.json")
    ezkl.calibrate_settings(saved("all.json", samples), "model.onnx", "settings.json", "resources")
    ezkl.compile_circuit("model.onnx", "compiled", "settings.json")
    settings = json.loads(Path("settings.json").read_text())
    logrows, (output_scale,) = settings["run_args"]["logrows"], settings["model_output_scales"]
    ezkl.gen_srs("srs", logrows)
    witnesses = [ezkl.gen_witness(saved("x.json", x), "compiled", "witness.json") for x in samples]
    saved("x.json", samples[0])
    setup = in_ezkl("ezkl.setup('compiled', 'vk', 'pk', 'srs')")
    proving = in_ezkl(
        "ezkl.gen_witness('x.json', 'compiled', 'witness.json');"
        "ezkl.prove('witness.json', 'compiled', 'pk', 'ezkl.json', 'srs')"
    )
    assert ezkl.verify("ezkl.json", "settings.json", "vk", "srs")
    outputs = [[ezkl.felt_to_float(y, output_scale) for y in x["outputs"][0]] for x in witnesses]
    return f"2^{logrows} rows", setup, proving, "pk", outputs


PROVERS = {"fixtensor": with_fixtensor, "ezkl": with_ezkl}


def powers_of_tau():
    path = ROOT / "build" / f"throwaway_{POWER}.ptau"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            throwaway_ceremony(Path(scratch), CURVES["bn254"], POWER).rename(path)
    return path


def main(ptau):
    print("| Model | Prover | Size | Set-up | Proving key | Proving | Its memory | Largest error |")
    print("|---" * 8 + "|")
    for title, build in MODELS.items():
        model, rows = build()
        samples = np.float32(rows[:SAMPLES, None])
        floats = onnxruntime.InferenceSession(model.SerializeToString())
        expected = np.ravel([floats.run(None, {model.graph.input[0].name: x}) for x in samples])
        for prover, attempt in PROVERS.items():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                onnx.save(model, "model.onnx")
                size, setup, proving, key, outputs = attempt(samples, ptau)
                key_size = Path(key).stat().st_size / 2**20
            times = [f"{cpu:.1f} s ({clock:.1f} s)" for clock, cpu, _ in (setup, proving)]
            error = np.abs(np.ravel(outputs) - expected).max()
            cells = size, times[0], f"{key_size:.0f} MB", times[1], f"{proving[2]:.0f} MB"
            print(f"| {title} | {prover} | {' | '.join(cells)} | {error:.1e} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else powers_of_tau())
