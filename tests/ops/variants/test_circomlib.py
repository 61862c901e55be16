"""BatchNormalization's folded factors, and the presets that truncate and floor."""

from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from support.circuits import read_json
from support.models import make_model

RNG = np.random.default_rng(2)
X = RNG.normal(0, 2, (1, 5, 2, 3)).astype("f4")
STATISTICS = {name: RNG.normal(0, 1, 5).astype("f4") for name in ("scale", "b", "mean")}
STATISTICS["var"] = RNG.uniform(0.1, 3, 5).astype("f4")
NODE = helper.make_node("BatchNormalization", ["x", *STATISTICS], ["y"], "bn", epsilon=2**-10)
MODEL = make_model([NODE], {"x": X}, ["y"], STATISTICS)


def signals(folder, preset):
    names = {
        "x": "x.NHWC",
        "a": "bn.gain",
        "b": "bn.offset",
        "y": "y.NHWC",
        "r": "bn.remainder.NHWC",
    }
    session = ft.Session(MODEL, ft.FP16x16, arithmetic=preset)
    ft.vectors.export(
        session, {"x": X}, folder, target="circom", signals=names, signed=True, trace=True
    )
    assert ft.vectors.verify(folder) == 1
    texts = read_json(folder / "circom/case_0/input.json")
    return [np.vectorize(int, [object])(texts[name]) for name in names]


@pytest.mark.parametrize(("preset", "n"), [("floor", 2**33), ("circomlib-ml", 2**16)])
def test_the_factors_satisfy_a_circuits_equation(tmp_path, preset, n):
    x, a, b, y, r = signals(tmp_path / "v", preset)
    assert (y * n + r == a * x + b).all() and r.min() >= 0 and r.max() < n


def test_circomlib_ml_truncates_factors_that_are_folded_from_the_floats(tmp_path):
    _, gains, offsets, _, _ = signals(tmp_path / "v", "circomlib-ml")
    with gmpy2.context(precision=300):
        for channel, pair in enumerate(zip(gains, offsets, strict=True)):
            scale, b, mean, var = (gmpy2.mpfr(float(x[channel])) for x in STATISTICS.values())
            gain = scale / gmpy2.sqrt(var + 2**-10)
            assert pair == (gmpy2.trunc(gain * 2**16), gmpy2.trunc((b - mean * gain) * 2**32))


@pytest.mark.parametrize("preset", ["circomlib-ml", "jstprove"])
def test_a_dense_layer_truncates_takes_a_wide_bias_and_floors(preset):
    x, w, b = (RNG.normal(0, 1, shape).astype("f4") for shape in [(20, 3), (3, 4), 4])
    node = helper.make_node("Gemm", ["x", "w", "b"], ["y"])
    session = ft.Session(make_model([node], {"x": x}, ["y"], {"w": w, "b": b}), "f8w32", preset)
    truncated = np.vectorize(lambda value, bits: int(Fraction(value) * 2**bits), [object])
    expected = (truncated(x, 8) @ truncated(w, 8) + truncated(b, 16)) >> 8
    assert session.run(None, {"x": x})[0].raw.tolist() == expected.tolist()
