"""Time and peak memory of `run` and `vectors` on the digits model, at ten times the rows.

Each run is a process of its own, and the fastest of a few counts. The time of a run on a hundred
rows is taken off as start-up.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = Path(__file__).resolve().parents[1] / "examples" / "digits" / "model.onnx"
FEW_ROWS = 100
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")  # idle threads spin

# What is run, the input's kind, the output's name, and the smaller number of rows.
WORK = [
    ("run", "npy", "out.npz", 150_000),
    ("run", "csv", "out.csv", 20_000),
    ("vectors", "npy", "vectors", 10_000),
]

# In a child too, since a process starts with its parent's peak memory as its own.
_WRITE_INPUT = """
import sys, numpy as np
path, rows = sys.argv[1], int(sys.argv[2])
pixels = np.random.default_rng(0).integers(0, 17, (rows, 1, 8, 8)).astype(np.float32) / 16
if path.endswith("npy"):
    np.save(path, pixels)
else:
    np.savetxt(path, pixels.reshape(rows, 64), fmt="%g", delimiter=",")
"""


def command_cost(*arguments):
    """Seconds of CPU, and MiB of peak resident memory."""
    child = subprocess.Popen(
        [sys.executable, "-m", "fixtensor", *arguments],
        stdout=subprocess.DEVNULL,
        env=os.environ | ONE_THREAD,
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"fixtensor {arguments[0]} failed")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit


def cost(command, kind, output, rows):
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, f"samples.{kind}")
        subprocess.run([sys.executable, "-c", _WRITE_INPUT, samples, str(rows)], check=True)
        return command_cost(command, MODEL, samples, "-o", Path(folder, output))


def main():
    print("| Work | Rows | CPU time, s | Ratio | Peak memory, MiB | Ratio |")
    print("|---" * 6 + "|")
    for command, kind, output, rows in WORK:
        (start, _), (time, memory), (more_time, more_memory) = (
            min(cost(command, kind, output, count) for _ in range(repeats))
            for count, repeats in ((FEW_ROWS, 4), (rows, 4), (10 * rows, 2))
        )
        time, more_time = time - start, more_time - start
        print(
            f"| `{command} samples.{kind} -o {output}` | {rows:,} and {10 * rows:,} "
            f"| {time:.2f} and {more_time:.2f} | {more_time / time:.1f} "
            f"| {memory:.0f} and {more_memory:.0f} | {more_memory / memory:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
