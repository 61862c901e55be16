"""The commands, on files of a realistic size. It writes their table into docs/performance.md.

The model is a classifier with 30 features, 32 hidden units and 10 classes, in the default formats.
Each run is a process of its own, on one thread, and the faster of two counts, start-up included.
"""

import contextlib
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import publish
from onnx import numpy_helper
from streaming import command_cost

ROWS, FEATURES = 100_000, 30
CLASSIFIER = """<ir_version: 10, opset_import: ["": 21]>
    classifier (float[rows, 30] x) => (float[rows, 10] y) {
        sums = Gemm(x, first)
        hidden = Relu(sums)
        scores = Gemm(hidden, second)
        y = Softmax(scores)
    }"""

# Each command, and how many rows it meets. Later ones read what earlier ones write.
COMMANDS = [
    ("run model.onnx one.npy", None),
    ("run model.onnx x.npy -o y.npz", ROWS),
    ("run model.onnx x.npy -o y.json", ROWS),
    ("run model.onnx x.csv -o y.csv", ROWS),
    ("run model.onnx x.jsonl -o z.json", ROWS),
    ("diff y.json z.json", ROWS),
    ("vectors model.onnx x.npy -o vectors --force", ROWS),
    ("verify vectors", ROWS),
    ("inspect model.onnx x.npy", ROWS),
    ("bounds model.onnx --range -8 8", None),
    ("circuit model.onnx --range -8 8 -o circuit --force", None),
]


def write_files():
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(CLASSIFIER)
    for name, shape in [("first", (FEATURES, 32)), ("second", (32, 10))]:
        weights = rng.standard_normal(shape, np.float32) / 6
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, "model.onnx")
    x = rng.standard_normal((ROWS, FEATURES)).round(6)
    np.save("x.npy", x)
    np.save("one.npy", x[:1])
    header = ",".join(f"feature{i}" for i in range(FEATURES))
    np.savetxt("x.csv", x, fmt="%.6f", delimiter=",", header=header, comments="")
    with Path("x.jsonl").open("w") as file:
        file.writelines(json.dumps({"x": row.tolist()}) + "\n" for row in x)


def measured(command, rows):
    seconds, memory = min(command_cost(*command.split()) for _ in range(2))
    rate = f"{round(rows / seconds, -2):,.0f}" if rows else ""
    print(*(row := [f"`{command}`", f"{seconds:.1f} s", rate, f"{memory:.0f} MiB"]), flush=True)
    return row


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # In a child, since each command starts with its parent's peak memory as its own.
        with ProcessPoolExecutor(1) as child:
            child.submit(write_files).result()
        rows = [measured(*entry) for entry in COMMANDS]
    table = publish.markdown(["Command", "CPU time", "Rows a second", "Peak memory"], rows)
    publish.replace("performance.md", {"commands": table})


if __name__ == "__main__":
    main()
