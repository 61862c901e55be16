"""A session that has run often takes a shortcut, which changes no bit, error or warning."""

import numpy as np
import onnx.parser
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.compiler.settings import portable_build
from fixtensor.runtime import sessions
from support.graphs import with_constants

MODEL = with_constants(
    """g (float[N, 3] x, float[N, 3] z) => (float[N, 3] y, float[N, 3] same, bool[N, 3] above) {
        p = MatMul(x, w)  y = Add(p, z)  same = Identity(x)  above = Greater(y, z) }""",
    w=np.float32([[1, 600, 0], [0.3, 600, 0], [0, 0, -1]]),
)


def feeds(x, z=(1, 2, 3)):
    return {"z": np.float32([z]), "x": np.float32([x])}


def outcome(session, given):
    try:
        return [(x.dtype, x.raw.tolist()) for x in session.run(None, given)]
    except ft.FixtensorError as error:
        return str(error)


def both(monkeypatch, *options):
    """One that takes the shortcut, and one that never will."""
    hurried, plain = ft.Session(MODEL, *options), ft.Session(MODEL, *options)
    with monkeypatch.context() as patch:
        patch.setattr(sessions, "RUNS_BEFORE", 1)
        hurried.run(None, feeds([0.1, 0, 3]))
    return hurried, plain


@pytest.mark.parametrize("options", [("FP16x16",), ("f8w31", "floor"), ("FP32x32",)])
def test_usual_floats(monkeypatch, options):
    hurried, plain = both(monkeypatch, *options)
    rng = np.random.default_rng(0)
    rows = [*rng.normal(0, 0.2, (50, 2)), [-0.0, 1e-45], [2.0**-17, 3 * 2.0**-17], [-(2.0**-17), 0]]
    for row in rows:
        assert hurried._shortcut.run(given := feeds([*row, 100]))
        assert outcome(hurried, given) == outcome(plain, given)


@pytest.mark.parametrize(
    "given",
    [
        feeds([1, 1, 128]),
        feeds([1, 1, 1], [np.inf, np.nan, 1]),
        feeds([1, 1, 1], [np.finfo(np.float32).min, 1, 1]),
        feeds([100, 100, 1]),
        feeds([10, 10, 1]),
        {**feeds([1, 2, 3]), "x": np.float64([[1, 2, 3]])},
        {**feeds([1, 2, 3]), "x": np.array([[1, 2, 3]], ">f4")},
        {**feeds([1, 2, 3]), "x": np.float32([[1, 2, 3]])[:, ::-1]},
        {**feeds([1, 2, 3]), "x": np.float32([1, 2, 3])},
        {**feeds([1, 2, 3]), "x": np.ndarray((1, 3), "f4", b"." + np.float32([1, 2, 3]).data, 1)},
        {**feeds([1, 2, 3]), "more": 1},
        {"x": np.float32([[1, 2, 3]]), "other": np.float32([[1, 2, 3]])},
    ],
)
def test_anything_else_goes_the_ordinary_way(monkeypatch, given):
    hurried, plain = both(monkeypatch)
    assert hurried._shortcut.run(given) is None
    assert outcome(hurried, given) == outcome(plain, given)


def test_a_faint_input_still_gets_its_warning(monkeypatch):
    hurried, _ = both(monkeypatch)
    with pytest.warns(ft.FixtensorWarning, match="input 'x' loses"):
        hurried.run(None, feeds([2e-5, 1e-5, 0]))


def test_other_settings_are_obeyed(monkeypatch):
    hurried, _ = both(monkeypatch)
    with portable_build():
        assert hurried._shortcut.run(feeds([0, 0, 3])) is None
    with ft.limits(elements=2), pytest.raises(ft.FixtensorError, match="limit"):
        hurried.run(None, feeds([0, 0, 3]))


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
@pytest.mark.parametrize("dtype", ["f4w8", "f7w8", "f0w31", "f2w5"])
def test_a_long_life_changes_no_result_in_a_small_format(dtype):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    session = ft.Session(onnx.parser.parse_model(text), dtype)
    for _ in range(1100):
        assert session.run(None, {"x": np.float32([1, -1])})[0].tolist() == [-1, 1]
