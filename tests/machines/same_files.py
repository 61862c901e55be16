"""Has the command write each kind of file into a folder. Given a second folder, which another
machine has filled, it exits 1 unless both hold the same bytes."""

import shutil
import subprocess
import sys
from pathlib import Path

DIGITS = Path(__file__).resolve().parents[2] / "examples" / "digits"
RUN = [DIGITS / "model.onnx", DIGITS / "samples.npy"]
COMMANDS = [
    ["run", *RUN, "-o", "logits.json", "--receipt", "receipt.json"],
    ["run", *RUN, "-o", "logits.csv", "--dtype", "FP32x32", "--receipt", "wide.json", "--nodes"],
    ["run", *RUN, "-o", "logits.npz"],
    ["vectors", *RUN, "-o", "vectors", "--trace", "--target", "circom"],
    ["verify", "vectors"],
    ["verify", "receipt.json", "--model", RUN[0], "--input", RUN[1]],
]


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


if __name__ == "__main__":
    folder, *others = map(Path, sys.argv[1:])
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for arguments in COMMANDS:
        command = [sys.executable, "-m", "fixtensor", *arguments]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for other in others:
        ours, theirs = contents(folder), contents(other)
        if names := sorted({name for name, _ in ours.items() ^ theirs.items()}):
            sys.exit(f"{folder} and {other} differ in {', '.join(names)}")
        print(f"all {len(ours)} files are those of {other}")
