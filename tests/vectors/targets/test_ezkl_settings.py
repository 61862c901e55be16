import json
import re

import numpy as np
import pytest

from support.circuits import read_json
from support.cli import fixtensor, run_json
from support.graphs import parsed
from support.small_models import saved

SQUARE = """g (float[1, 2] x) => (float[1, 2] y, int64[1, 1] i) {
    y = Mul(x, x)  i = ArgMax<axis = 1>(y) }"""
RUN_ARGS = {"input_scale": 4, "param_scale": 4, "rebase_scale": None, "scale_rebase_multiplier": 1}


def arguments(folder, graph=SQUARE, x=(1.1, -0.75), outputs=(4, 0), **run_args):
    document = {"run_args": RUN_ARGS | run_args, "model_output_scales": outputs}
    (folder / "s.json").write_text(json.dumps(document))
    np.save(folder / "x.npy", [x])
    return saved(parsed(graph), folder), folder / "x.npy", "--ezkl-settings", folder / "s.json"


def test_the_file_gives_the_scale_and_the_arithmetic(tmp_path):
    given = arguments(tmp_path)
    assert run_json(*given, "--arithmetic", "ezkl")["outputs"]["y"]["raw"] == ["20", "9"]
    fixtensor("vectors", *given, "-o", tmp_path / "v", "--target", "ezkl")
    assumed = read_json(tmp_path / "v/ezkl/run_args.json")
    assert assumed["input_scale"] == assumed["param_scale"] == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"param_scale": 6}, r"param_scale is 6, not 4.*scales=\[4\] and scale_rebase_mul.*=\[1\]"),
        ({"scale_rebase_multiplier": 10}, "scale_rebase_multiplier is 10, not 1"),
        ({"rebase_scale": 8}, "rebase_scale is 8"),
        ({"rebase_frac_zero_constants": True}, "rebase_frac_zero_constants is true"),
        ({"input_scale": 32, "param_scale": 32}, r"input_scale is 32.*scales=\[23\]"),
        ({"input_scale": "7"}, "input_scale"),
        ({"outputs": [8, 0]}, r"model_output_scales is \[8, 0\], but .* \[4, 0\]"),
        ({"outputs": [0, 0]}, "model_output_scales"),
        ({"graph": SQUARE.replace("Mul", "Div")}, "cannot match ezkl's bits for Div"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(tmp_path, changes, message):
    result = fixtensor("run", *arguments(tmp_path, **changes), status=2)
    assert re.fullmatch(f"Error: .*s.json: .*{message}.*\n", result.stderr)


def test_a_sum_that_ezkl_would_round_is_an_overflow(tmp_path):
    assert "overflows" in fixtensor("run", *arguments(tmp_path, x=(2**22.5, 0)), status=1).stderr


@pytest.mark.parametrize("option", [["--dtype", "FP16x16"], ["--rounding", "floor"], ["--fuse"]])
def test_an_option_that_the_file_decides_is_refused(tmp_path, option):
    result = fixtensor("run", *arguments(tmp_path), *option, status=2)
    assert f"decides {option[0]}" in result.stderr


@pytest.mark.parametrize("content", ["{", "[]", '{"input_data": [[1]]}'])
def test_another_file_is_refused(tmp_path, content):
    given = arguments(tmp_path)
    given[-1].write_text(content)
    assert "s.json: " in fixtensor("run", *given, status=2).stderr
