"""Folders of 0.1.0 whose models meet a rule that has been corrected since.

That release wrote `ARCHIVE`, with `python -m release.corrected` in `tests/`.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np

import fixtensor as ft
from support.graphs import stump, with_constants

ARCHIVE = Path(__file__).parent / "0.1.0-cf3b5db" / "corrected.tar.xz"

MASK = with_constants(
    """g (float16[1, 2] x) => (float16[1, 2] y) {
        masked = Add(x, causal)  weights = Softmax(masked)  y = Add(weights, x) }""",
    causal=np.float16([0, -65504]),
)
SIZE = with_constants(
    """g (float[N] x) => (int64 y) { s = Size(x)  n = Cast<to = 1>(s)
        c = Constant<value_float = 0.7>()  k = Mul(n, c)  f = Floor(k)  y = Cast<to = 7>(f) }"""
)
TREE = with_constants(f"g (float[N, 1] x) => (float[N, 1] y) {{ {stump('x', -1e-35)} }}")
SQUEEZE = with_constants(
    "g (float[1, 2] x) => (float[] y) { y = Squeeze(x, axes) }", axes=np.zeros(0, np.int64)
)
LOG = with_constants(
    "g (float[N] x) => (float[N] y) { l = Log(x)  c = Greater(x, zero)  y = Where(c, l, x) }",
    zero=np.float32(0),
)

RIGHT = {
    "right_mask": (MASK, {"x": [[1, 2]]}),
    "right_size": (SIZE, {"x": np.ones(3)}),
    "right_tree": (TREE, {"x": [[1]]}),
}
WRONG = {
    "wrong_size": (SIZE, {"x": np.ones(10)}),
    "wrong_tree": (TREE, {"x": [[0]]}),
    "wrong_squeeze": (SQUEEZE, {"x": [[1, 2]]}),
    "wrong_refusal": (LOG, ft.vectors.Case({"x": [0]}, reject="domain")),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tarfile.open(ARCHIVE, "w:xz") as archive:
        for name, (model, case) in (RIGHT | WRONG).items():
            has_outputs = isinstance(case, dict)
            ft.vectors.export(
                ft.Session(model, ft.FP16x16), [case], Path(root, name), trace=has_outputs
            )
            archive.add(Path(root, name), name)
