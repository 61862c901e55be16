"""Users' text stays text: arguments on Windows, and outputs' names in a .npz."""

import os
import sys
from types import SimpleNamespace

import click
import numpy as np
import onnx
import pytest

from fixtensor.cli import main
from support.cli import fixtensor
from support.graphs import parsed


@pytest.mark.parametrize("word", ["$HOME", "~", "*", "?.onnx"])
def test_windows_gets_its_arguments_as_they_were_typed(word, monkeypatch, tmp_path, capsys):
    (tmp_path / "a.onnx").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["fixtensor", word])
    with pytest.raises(SystemExit):
        main.main(prog_name="fixtensor")
    assert f"No such command '{word}'" in capsys.readouterr().err


def run_to_npz(folder, name, status):
    model = parsed("g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x)  z = Abs(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, folder / "m.onnx")
    np.save(folder / "x.npy", [1.0, 2.0])
    files = folder / "m.onnx", folder / "x.npy"
    return fixtensor("run", *files, "-o", folder / "out.npz", status=status)


@pytest.mark.parametrize("name", ["/fc/Gemm_output_0", "dense/BiasAdd:0", "a..b", "..", "größe\n"])
def test_an_output_keeps_its_name(name, tmp_path):
    run_to_npz(tmp_path, name, 0)
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays[name].tolist() == [-1, -2]
        assert (raw := arrays[f"{name}.raw"]).dtype == np.int64 and raw[1] == 2 * raw[0] < 0


@pytest.mark.parametrize(
    "name",
    ["../../y", "a/../../y", "..\\y", "a\\b", "y\0z", "z.npy", "y" * 70_000],
    ids=lambda name: ascii(name[:9]),
)
def test_a_name_that_would_escape_or_change_is_refused(name, tmp_path):
    assert "write a .json file" in run_to_npz(tmp_path, name, 2).stderr
    assert not (tmp_path / "out.npz").exists()
