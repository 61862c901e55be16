"""A compiled plan converts arrays itself, which changes no bit, error or warning."""

import numpy as np
import onnx.parser
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from support.graphs import parsed, with_constants
from support.plans import activity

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


def hot_session(dtype=ft.FP16x16, *options):
    session = ft.Session(MODEL, dtype, *options)
    for _ in range(64):
        session.run(None, feeds([0.1, 0, 3]))
    return session


def takes_one_plan(session, given):
    """Also check the outcome against that of the operators."""
    with forced_engine("interpreted"):
        wanted = outcome(session, given)
    with activity() as seen:
        assert outcome(session, given) == wanted
    return seen.compiled_runs == 1 and not seen.recordings


@pytest.mark.parametrize("options", [("FP16x16",), ("f8w31", "floor"), ("FP32x32",)])
def test_usual_floats(options):
    session = hot_session(*options)
    rng = np.random.default_rng(0)
    rows = [*rng.normal(0, 0.2, (50, 2)), [-0.0, 1e-45], [2.0**-17, 3 * 2.0**-17], [-(2.0**-17), 0]]
    for row in rows:
        assert takes_one_plan(session, feeds([*row, 500]))


@pytest.mark.parametrize(
    "x",
    [
        np.float32([[1, 2, 3]])[:, ::-1],
        np.ndarray((1, 3), "f4", b"." + np.float32([1, 2, 3]).data, 1),
    ],
)
def test_arrays_may_lie_in_any_way(x):
    assert takes_one_plan(hot_session(), {**feeds([1, 2, 3]), "x": x})


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "uint64", "float64"])
def test_a_result_does_not_change_with_the_array_that_it_came_from(compiled, dtype):
    name = dtype.replace("float64", "double")
    session = ft.Session(
        parsed(f"g ({name}[N] x) => ({name}[N] y) {{ y = Identity(x) }}"), ft.FP16x16
    )
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max] if "int" in dtype else [1, 1]
    for values in ([1, 0, 1], [*ends, 0]):
        with activity() as seen:
            (y,) = session.run(None, {"x": (x := np.array(values, dtype))})
        x[...] = 0
        assert (y.tolist(), seen.compiled_runs, bool(seen.recordings)) == (
            values,
            1,
            values == [1, 0, 1],
        )


@pytest.mark.parametrize(
    "given",
    [
        feeds([1, 1, 512]),
        feeds([1, 1, 1], [np.inf, np.nan, 1]),
        feeds([1, 1, 1], [np.finfo(np.float32).min, 1, 1]),
        feeds([100, 100, 1]),
        {**feeds([1, 2, 3]), "x": np.float64([[1, 2, 3]])},
        {**feeds([1, 2, 3]), "x": np.array([[1, 2, 3]], ">f4")},
        {**feeds([1, 2, 3]), "x": np.float32([1, 2, 3])},
        {**feeds([1, 2, 3]), "more": 1},
        {"x": np.float32([[1, 2, 3]]), "other": np.float32([[1, 2, 3]])},
    ],
)
def test_anything_else_is_converted_beforehand(given):
    assert not takes_one_plan(session := hot_session(), given)
    assert takes_one_plan(session, feeds([1, 2, 3]))


def test_a_faint_input_still_gets_its_warning():
    session = hot_session()
    with pytest.warns(ft.FixtensorWarning, match="input 'x' loses"):
        session.run(None, feeds([2e-5, 1e-5, 0]))


def test_a_faint_feature_still_gets_its_warning(compiled):
    session, rows = ft.Session(MODEL, ft.FP16x16), np.ones((16, 3), np.float32)
    session.run(None, {"x": rows, "z": rows})
    with pytest.warns(ft.FixtensorWarning, match="feature 1 of input 'z' loses"):
        session.run(None, {"x": rows, "z": rows * np.float32([1, 2e-5, 1])})


def test_sizes_of_one_name_that_differ_still_get_their_warning(compiled):
    text = "g (float[N] a, float[N] b) => (float[M] y) { y = Concat<axis = 0>(a, b) }"
    session = ft.Session(parsed(text), ft.FP16x16)
    session.run(None, {"a": np.ones(3), "b": np.ones(3)})
    with pytest.warns(ft.FixtensorWarning, match="not the same"):
        session.run(None, {"a": np.ones(3), "b": np.ones(4)})


def test_other_settings_are_obeyed():
    session = hot_session()
    with portable_build():
        assert not takes_one_plan(session, feeds([0, 0, 3]))
    with ft.limits(elements=2), pytest.raises(ft.FixtensorError, match="limit"):
        session.run(None, feeds([0, 0, 3]))


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
@pytest.mark.parametrize("dtype", ["f4w8", "f7w8", "f0w31", "f2w5"])
def test_a_long_life_changes_no_result_in_a_small_format(dtype):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    session = ft.Session(onnx.parser.parse_model(text), dtype)
    for _ in range(200):
        assert session.run(None, {"x": np.float32([1, -1])})[0].tolist() == [-1, 1]


@pytest.mark.parametrize("dtype", ["FP32x32", "auto"])
def test_ordinary_floats_in_a_fine_format_keep_the_first_plan(dtype):
    with activity() as seen:
        hot_session(dtype)
    assert [x.executable.speculation.failures for x in seen.recordings] == [()]
