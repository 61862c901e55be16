"""What loses much to rounding is named once, with advice that gives the right answer."""

import re
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import fixtensor as ft
from support.graphs import in_fixed, in_floats, with_constants

f32 = np.float32
TABLE = "g (float[N, M] x) => (float[N, M] y)"
COPY = with_constants(f"{TABLE} {{ y = Identity(x) }}")
ROWS = np.random.default_rng(0).standard_normal((40, 3))


@contextmanager
def said():
    messages = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield messages
    messages += [str(x.message) for x in caught if x.category is ft.FixtensorWarning]


def advised(message):
    assert "leave the format out" in message
    return "auto"


@pytest.mark.parametrize("conversion", ["half_even", "trunc"])
@pytest.mark.parametrize("value", [1 / 44000, 1e-7, -3e-12])
@pytest.mark.parametrize("body", ["y = Mul(x, k)", "t = Transpose(k)  y = Mul(x, t)"])
def test_a_constant_is_named_with_advice_that_works(body, value, conversion):
    model = with_constants(f"{TABLE} {{ {body} }}", k=f32([value]))
    with ft.arithmetic(conversion=conversion):
        with said() as messages:
            in_fixed(model, x=[[44000.0]])
        (message,) = messages
        assert re.match(r"constant 'k' loses \d+% to rounding in FP16x16", message)
        with said() as messages:
            (y,) = in_fixed(model, advised(message), x=[[44000.0]])
    assert messages == []
    np.testing.assert_allclose(y, 44000 * value, rtol=1e-3)


def test_many_constants_share_one_warning_in_subgraphs_too():
    steps = "  ".join(f"v{i + 1} = Mul(v{i}, k{i})" for i in range(7))
    branch = f"b () => (float[N, M] v7) {{ v0 = Identity(x)  {steps} }}"
    model = with_constants(
        f"{TABLE} {{ y = If<then_branch = {branch}, else_branch = {branch}>(yes) }}",
        yes=True,
        **{f"k{i}": f32((7.4 - i) * 2**-16) for i in range(7)},
    )
    with said() as messages:
        ft.Session(model, ft.FP16x16)
    (message,) = messages
    assert message.startswith("constant 'k6' loses 29%, constant 'k5'")
    assert "(and 2 more)" in message


@pytest.mark.parametrize(
    ("body", "k"),
    [
        ("y = Add(x, k)", 1e-12),
        ("y = Mul(x, k)", [1, 1e-5]),
        ("y = Mul(x, k)", [2**-16, 0]),
        ("y = Add(x, k)", [-np.inf, -3e38, 1]),
    ],
)
def test_what_does_not_warn(body, k):
    with said() as messages:
        ft.Session(with_constants(f"{TABLE} {{ {body} }}", k=f32(k)), ft.FP16x16)
    assert messages == []


def test_large_weights_are_judged_whole():
    weights = np.random.default_rng(0).standard_normal((600, 600), f32) * 1e-4
    weights[:10] = 0
    with said() as messages:
        ft.Session(with_constants(f"{TABLE} {{ y = MatMul(x, w) }}", w=weights), ft.FP16x16)
    assert messages[0].startswith("constant 'w' loses 4%")


@pytest.mark.parametrize(
    "body",
    [
        "n = ReduceL2(x)  c = Clip(n, tiny)  s = Shape(x)  e = Expand(c, s)  y = Div(x, e)",
        "a = Add(x, tiny)  s = ReduceSum(a)  y = Reciprocal(s)",
        "a = Add(x, other)  b = Add(x, tiny)  y = Div(a, b)",
    ],
)
def test_a_division_by_zero_names_the_constant_that_became_zero(body):
    model = with_constants(f"{TABLE} {{ {body} }}", tiny=f32(1e-7), other=f32(1e-9))
    with pytest.raises(ZeroDivisionError, match="constant 'tiny' is zero in FP16x16") as raised:
        in_fixed(model, x=[[0.0]])
    found = in_fixed(model, advised(str(raised.value)), x=[[0.0]])
    np.testing.assert_allclose(found, in_floats(model, x=f32([[0]])), rtol=1e-3)


@pytest.mark.parametrize("given", [np.asarray, np.ndarray.tolist, lambda x: x.astype(str)])
def test_an_input_is_named_once(given):
    session = ft.Session(COPY, ft.FP16x16)
    with said() as messages:
        for x in (ROWS, ROWS * 1e-4, ROWS * 1e-5):
            session.run(None, {"x": given(x)})
    (message,) = messages
    assert message.startswith("input 'x' loses")
    x = ROWS * 1e-4
    with pytest.raises(ValueError, match="so small") as caught:  # for the output that auto has
        in_fixed(COPY, advised(message), x=x)
    (finer,) = re.findall(r"--dtype (\w+)", str(caught.value))
    np.testing.assert_allclose(in_fixed(COPY, finer, x=x)[0], x, rtol=1e-7)
    assert "inspect --tolerance" in message
    found = ft.inspect(COPY, {"x": x}, compare=(), tolerance=1e-7).recommended
    np.testing.assert_allclose(in_fixed(COPY, found.dtype, x=x)[0], x, atol=1e-7)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize(
    "run", [lambda s, feed: s.run(None, feed), lambda s, feed: [*s.run_batches(feed)]]
)
def test_so_is_one_feature_of_a_table(run, rows):
    session, x = ft.Session(COPY, ft.FP16x16), ROWS[:rows] * [100, 1e-5, 1]
    x[1:2] = np.nan
    with said() as messages:
        run(session, {"x": x})
        run(session, {"x": x})
    (message,) = messages
    assert message.startswith("feature 1 of input 'x' loses")


def test_a_feature_that_is_near_zero_by_chance_is_not():
    with said() as messages:
        in_fixed(COPY, x=np.random.default_rng(0).standard_normal((1, 384)) / 20)
    assert messages == []


def test_a_warning_at_load_names_the_caller_s_line():
    model = with_constants("g (float[1] x) => (y) { y = Mul(x, w) }", w=np.float32([1e-6]))
    with pytest.warns(ft.FixtensorWarning) as caught:
        ft.Session(model, ft.FP16x16)
    assert caught[0].filename == __file__
