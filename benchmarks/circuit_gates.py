"""Sets the gates that `fixtensor circuit --target noir` reports beside those that bb.js counts.

Needs `make circuit-tools`, and the models in ../shared.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import fixtensor as ft

ROOT = Path(__file__).parents[1]
MODELS = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared" / "models"
NAMES = "sk_logreg_cancer", "sk_mlp_digits", "sk_forest_wine", "xgb_cancer"


def counted(folder):
    script = ROOT / "examples" / "noir" / "gates.mjs"
    done = subprocess.run(["node", script, folder], capture_output=True, text=True, check=True)
    return int(done.stdout.split()[-1])


if __name__ == "__main__":
    print("| Model, in FP16x16 | Reported | Counted by bb.js |")
    for name in NAMES:
        (rows,) = np.load(MODELS / f"{name}.input.npz").values()
        session = ft.Session(MODELS / f"{name}.onnx", ft.FP16x16)
        with tempfile.TemporaryDirectory() as folder:
            box = rows.min(0), rows.max(0)
            circuit = ft.vectors.write_circuit(session, box, folder, target="noir")
            reported = sum(circuit.constraints.values())
            print(f"| {name} | {reported:,} | {counted(folder):,} |", flush=True)
