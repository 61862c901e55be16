"""Time and peak memory of writing and verifying the trace of one ResNet-18 image."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from streaming import command_cost

COMMANDS = [
    "run resnet18.onnx image.npy --dtype FP16x16 -o logits.npz",
    "vectors resnet18.onnx image.npy --dtype FP16x16 -o traced --trace",
    "verify traced --fast",
    "verify traced",
]

# In a child, since a process starts with its parent's peak memory as its own.
_WRITE_INPUTS = """
import shutil, sys, numpy as np, zoo
shutil.copy(zoo.resnet18(), f"{sys.argv[1]}/resnet18.onnx")
np.save(f"{sys.argv[1]}/image.npy", zoo.feeds(zoo.resnet18)["x"])
"""


def main():
    benchmarks = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        subprocess.run([sys.executable, "-c", _WRITE_INPUTS, folder], cwd=benchmarks, check=True)
        print("| Command | CPU time, s | Peak memory, MiB |\n|---|---|---|")
        for command in COMMANDS:
            time, memory = command_cost(*command.split())
            print(f"| `{command}` | {time:.0f} | {memory:.0f} |", flush=True)
        print(f"\ncases.jsonl has {Path('traced/cases.jsonl').stat().st_size / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
