"""The example circuits' model, and ways to run the tools that check them."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fixtensor as ft
from support.shared import ROOT

EXAMPLES = ROOT / "examples"
NODE_MODULES = EXAMPLES / "node_modules"

MODEL_SIGNALS = ["x", "w", "b", "q=dense.quotient", "r=dense.remainder"]
GEMM_SIGNALS = ["x=a", "w=b", "b=c", "q=y", "r=op.remainder"]

needs_node = pytest.mark.skipif(not NODE_MODULES.is_dir(), reason="run `make test-circuits`")

_example = runpy.run_path(str(EXAMPLES / "dense_relu.py"))
dense_relu, SAMPLES = _example["dense_relu"], np.array(_example["SAMPLES"], np.float32)


def export_dense_relu(folder, arithmetic="floor", dtype=ft.FP16x16, **options):
    session = ft.Session(dense_relu(), dtype, arithmetic)
    ft.vectors.export(session, {"x": SAMPLES}, folder, **options)
    return folder


def export_suite(folder, name, arithmetic="floor", dtype=ft.FP16x16, **options):
    ft.vectors.export(*ft.vectors.operator_suite(name, dtype, arithmetic), folder, **options)
    return folder


def read_json(path):
    return json.loads(path.read_text())


def run(*command, cwd=EXAMPLES, check=True, **options):
    """Run a tool, with this Python's own commands and the pinned packages' first on the path."""
    path = [str(Path(sys.executable).parent), str(NODE_MODULES / ".bin"), os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(path)}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def walk_through(tool, blocks):
    """Run the first blocks of commands in an example's README, and return what they print."""
    scripts = re.findall(r"```sh\n(.*?)```", (EXAMPLES / tool / "README.md").read_text(), re.S)
    return run("sh", "-ec", "".join(scripts[:blocks])).stdout


def outcomes(command, folder, target):
    """Each exported case, with the words in which a checking script judges it."""
    places = read_json(folder / target / "signals.json")["cases"]
    cases = {str(folder / target / places[c.id]): c for c in ft.vectors.VectorFolder(folder)}
    done = run("node", *command, *cases, check=False)
    lines = done.stdout.splitlines()
    found = {
        case: line.removeprefix(place).strip()
        for place, case in cases.items()
        for line in lines
        if line.startswith(f"{place} ")
    }
    assert len(found) == len(cases), done.stderr
    return found


def wrongly_accepted(found):
    return {case.reject for case, words in found.items() if case.reject and words == "accept"}
