"""circom and Noir compute the bits of recorded functions."""

import doctest

import numpy as np
import pytest

import fixtensor as ft
from support import pages
from support.circuits import EXAMPLES, NODE_MODULES, needs_node, outcomes, read_json, run
from support.shared import ROOT

pytestmark = [pytest.mark.circuits, needs_node]


def accepted(folder, target, session, ranges, feed):
    ft.vectors.write_circuit(session, ranges, folder / "c", target=target)
    ft.vectors.export(session, feed, folder / "v", target=target, ranges=ranges)
    command = ["noir/execute.mjs", folder / "c"]
    if target == "circom":
        run("circom2", "circuit.circom", "--r1cs", "--wasm", "--O2", cwd=folder / "c")
        command = [
            "circom/check.mjs",
            folder / "c/circuit.r1cs",
            folder / "c/circuit_js/circuit.wasm",
        ]
    return set(outcomes(command, folder / "v", target).values()) == {"accept"}


def test_the_tutorials_filter_and_kalman_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    script, names = [], {}
    for language, block in pages.blocks(ROOT / "docs" / "tutorial-algorithms.md"):
        if block.startswith("npm install"):
            pinned = read_json(EXAMPLES / "package.json")["dependencies"].items()
            assert set(block.split()[2:]) <= set(map("@".join, pinned))
        elif language == "python":
            exec(doctest.script_from_examples(block), names)
        else:
            script += [block] if language == "sh" else [line for line, _ in pages.commands(block)]
    printed = run("sh", "-ec", "\n".join(script), cwd=tmp_path).stdout
    assert printed.endswith("case '0': the witness matches in smooth, samples\n")

    ranges = names["box"] | {"P": tuple(names["covariances"].values())}
    feed = dict(zip("xPz", names["inputs"][7], strict=True))
    for target in ("circom", "noir"):
        assert accepted(tmp_path / target, target, ft.Session("kalman.onnx"), ranges, feed)


def algebra(a, x):
    a = a + ft.eye(3) * 8
    hidden = np.maximum(a @ x * 0.3 - 0.1, 0).astype("f8w16")
    return [
        *(hidden * hidden, np.linalg.solve(a, x), np.linalg.det(a), np.linalg.cholesky(a)),
        *(np.linalg.lstsq(a[:, :2], x)[0], np.polyval([0.1, 2, -0.7], x), np.hypot(x[0], x[1])),
        *(np.percentile(x, 30), np.cumprod(x), np.searchsorted([-0.3, 0.1], x), x.std()),
    ]


def test_linear_algebra_and_statistics(tmp_path):
    values = np.random.default_rng(0).uniform(-1, 1, (4, 3))
    a, x = ft.Tensor(values[:3], ft.FP16x16), ft.Tensor(values[3], ft.FP16x16)
    session = ft.Session(ft.record(algebra, [a * 0, x * 0]))
    feed = {"a": a, "x": x}
    assert all(map(ft.Tensor.identical, session.run(None, feed), algebra(a, x)))
    assert accepted(tmp_path, "circom", session, (-1, 1), feed)
