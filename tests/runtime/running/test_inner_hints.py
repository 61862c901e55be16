"""Inner hints tie a recipe's result to its input, under names that stored traces rely on."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node

import fixtensor as ft
from fixtensor.testing import mantissas
from support import mpfr
from support.models import make_model
from support.oracle import ROUND

each_rounding = pytest.mark.parametrize("rounding", ROUND)


def traced(op_type, *inputs, dtype=ft.FP16x16, arithmetic=None, outputs=1, **attributes):
    feed = dict(zip("abcd", inputs, strict=False))
    samples = {name: x.numpy() if isinstance(x, ft.Tensor) else x for name, x in feed.items()}
    names = [f"y{number}" for number in range(outputs)]
    model = make_model([make_node(op_type, feed, names, **attributes)], samples, names, opset=23)
    return ft.Session(model, dtype, arithmetic).trace(feed).nodes[0]


# What a circuit would check. Nothing here divides, takes a root or looks for a maximum.


def element(hint, *index):
    return {name: values[index] for name, values in hint.values.items()}


def quotient(hint, numerator, divisor, rounding):
    """The hint may state the fraction in other terms."""
    q, r, d = hint["quotient"], hint["remainder"], hint["divisor"]
    assert d > 0
    assert hint["numerator"] * divisor == numerator * d
    assert hint["numerator"] == q * d + r
    is_near = abs(2 * r) < d
    assert {
        "floor": 0 <= r < d,
        "trunc": abs(r) < d and r * numerator >= 0,
        "half_up": -d <= 2 * r < d,
        "half_away": is_near or (abs(2 * r) == d and r * numerator < 0),
        "half_even": is_near or (abs(2 * r) == d and q & 1 == 0),
    }[rounding]
    return q


def sign(hint, difference):
    assert (hint["is_negative"], hint["is_zero"]) == (difference < 0, difference == 0)
    return hint


def maximum(hint, row):
    value, index = hint["value"], hint["index"]
    assert row[index] == value
    assert all(x < value for x in row[:index])
    assert all(x <= value for x in row[index:])
    return value


def root(hint, square):
    assert hint["square"] == square == hint["root"] ** 2 + hint["remainder"]
    assert 0 <= hint["remainder"] <= 2 * hint["root"]
    return hint["root"]


def softmax_from_hints(node, row, x, f, rounding):
    inner, p = node.inner_hints, f + 16
    peak = maximum(element(inner["peak"], row, 0), x)
    cap, weights = (7 * p // 10 + 2) << f, []
    for i, score in enumerate(x):
        is_near = sign(element(inner["gap"], row, i), peak - score - cap)["is_negative"]
        lookup = element(inner["weight"], row, i)
        assert lookup["input"] == (peak - score if is_near else cap)
        # The table's row, here from MPFR. It is also right for the gap before its cap.
        for gap in (lookup["input"], peak - score):
            assert lookup["output"] == mpfr.mantissa("exp", Fraction(-gap, 1 << f), frac_bits=p)
        weights.append(lookup["output"])
    (last,) = node.hints
    return [
        quotient(element(last, row, i), weight << f, sum(weights), rounding)
        for i, weight in enumerate(weights)
    ]


def layer_normalization_from_hints(node, row, x, scale, bias, epsilon, dtype, rounding):
    inner = {name: element(hint, row, 0) for name, hint in node.inner_hints.items()}
    n, f = len(x), dtype.frac_bits
    k = 2 * dtype.magnitude_bits - f + 2 + n.bit_length()
    # (2^(k + 1) / (n sqrt(variance + epsilon)))^2 is top / bottom.
    spread = n * sum(value * value for value in x) - sum(x) ** 2
    top = epsilon.denominator << 2 * (k + 1 + f)
    bottom = spread * epsilon.denominator + (n * n * epsilon.numerator << 2 * f)
    halves = root(inner["root"], quotient(inner["square"], top, bottom, "floor"))
    is_inexact = not sign(inner["inexact"], halves * halves * bottom - top)["is_zero"]
    factor = quotient(inner["factor"], 2 * halves + is_inexact, 4, "half_even")
    (last,) = node.hints
    sums = [
        (n * value - sum(x)) * gain * factor + (offset << k + f)
        for value, gain, offset in zip(x, scale, bias, strict=True)
    ]
    return [quotient(element(last, row, i), sums[i], 1 << k + f, rounding) for i in range(n)]


def rows(dtype, size):
    ordinary = st.integers(-4 << dtype.frac_bits, 4 << dtype.frac_bits)
    return st.lists(ordinary | mantissas(dtype), min_size=size, max_size=size)


FORMATS = st.sampled_from([ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.fixed_format(4, 15)])


@each_rounding
@given(data=st.data(), dtype=FORMATS, size=st.sampled_from([1, 2, 5]))
def test_softmax_follows_from_its_input_and_hints(data, dtype, size, rounding):
    x = [data.draw(rows(dtype, size)) for _ in range(2)]
    arithmetic = ft.Arithmetic(rounding=rounding)
    node = traced("Softmax", ft.Tensor.from_raw(x, dtype), dtype=dtype, arithmetic=arithmetic)
    rebuilt = [softmax_from_hints(node, i, x[i], dtype.frac_bits, rounding) for i in range(2)]
    assert rebuilt == node.outputs["y0"].raw.tolist()


@each_rounding
@given(
    data=st.data(),
    dtype=FORMATS,
    size=st.sampled_from([1, 2, 5]),
    epsilon=st.sampled_from([float(np.float32(1e-5)), 0.25]),
)
def test_layer_normalization_follows_from_its_input_and_hints(data, dtype, size, epsilon, rounding):
    x = [data.draw(rows(dtype, size)) for _ in range(2)]
    small = st.integers(-4 << dtype.frac_bits, 4 << dtype.frac_bits)
    scale, bias = (data.draw(st.lists(small, min_size=size, max_size=size)) for _ in range(2))
    node = traced(
        "LayerNormalization",
        *(ft.Tensor.from_raw(raw, dtype) for raw in (x, scale, bias)),
        dtype=dtype,
        arithmetic=ft.Arithmetic(rounding=rounding),
        epsilon=epsilon,
    )
    given_too = scale, bias, Fraction(epsilon), dtype, rounding
    rebuilt = [layer_normalization_from_hints(node, i, x[i], *given_too) for i in range(2)]
    assert rebuilt == node.outputs["y0"].raw.tolist()


@pytest.mark.parametrize("op_type", ["Softmax", "LayerNormalization"])
def test_no_part_of_a_hint_is_left_free(op_type):
    x = [70000, -3, 12345]
    inputs = [ft.Tensor.from_raw(raw, ft.FP16x16) for raw in ([x], x, x)]
    if op_type == "Softmax":
        node = traced(op_type, inputs[0])
        rebuild = partial(softmax_from_hints, node, 0, x, 16)
    else:
        node = traced(op_type, *inputs, epsilon=0.25)
        rebuild = partial(
            layer_normalization_from_hints, node, 0, x, x, x, Fraction(1, 4), ft.FP16x16
        )
    for hint in (*node.inner_hints.values(), *node.hints):
        for values in hint.values.values():
            values[0, 0] += 1
            with pytest.raises(AssertionError):
                rebuild("half_even")
            values[0, 0] -= 1
    assert [rebuild("half_even")] == node.outputs["y0"].raw.tolist()


def test_a_pool_tells_where_in_each_window_the_maximum_is():
    image = np.random.default_rng(0).integers(-3, 0, (4, 6))  # with ties, and below the padding
    x = ft.Tensor.from_raw(image[None, None], ft.FP16x16)
    node = traced("MaxPool", x, kernel_shape=[2, 3], pads=[1, 1, 0, 1])
    padded = np.pad(image, [(1, 0), (1, 1)], constant_values=-99)
    for i, j in np.ndindex(4, 6):
        window = padded[i : i + 2, j : j + 3].ravel().tolist()
        found = maximum(element(node.inner_hints["extreme"], 0, 0, i, j), window)
        assert found == node.outputs["y0"].raw[0, 0, i, j]


@pytest.mark.parametrize(("last", "index", "result"), [(0, 1, 1), (1, 0, 3)])
def test_arg_max_counts_from_the_end_that_wins_ties(last, index, result):
    x = ft.Tensor.from_raw([5, 7, 2, 7], ft.FP16x16)
    node = traced("ArgMax", x, select_last_index=last)
    assert element(node.inner_hints["extreme"], 0) == {"value": 7, "index": index}
    assert node.outputs["y0"].raw.tolist() == [result]


# Names. Users' stored traces and circuits have them, so none may change or go.

ROW = np.float32([0.5, -1, 2])
MASKED = np.float32([0.5, -np.inf, 2])
IMAGE = np.float32([[[ROW, -ROW, ROW]]])
WEIGHTS = "peak:extreme gap:sign weight:lookup"
INFINITIES = "plus_infinity:sign minus_infinity:sign finite:sign"
FACTOR = "square:division root:root inexact:sign factor:division"
LIMITS = "low_limit:sign high_limit:sign"
NAMES = [
    ("Softmax", [ROW], {}, WEIGHTS),
    ("Softmax", [MASKED], {}, f"{INFINITIES} lowest:extreme {WEIGHTS}"),
    ("LogSoftmax", [ROW], {}, f"{WEIGHTS} logarithm:lookup"),
    (
        "LogSoftmax",
        [MASKED],
        {},
        f"{INFINITIES} lowest:extreme {WEIGHTS} logarithm:lookup any_finite:extreme "
        "has_weight:sign finite_result:sign infinite_result:sign",
    ),
    ("LayerNormalization", [ROW] * 3, {}, FACTOR),
    ("LayerNormalization", [ROW] * 3, {"epsilon": 0.0}, FACTOR),
    (
        "LayerNormalization",
        [ROW] * 3,
        {"outputs": 3},
        f"{FACTOR} square_2:division root_2:root inexact_2:sign",
    ),
    ("RMSNormalization", [ROW] * 2, {}, FACTOR),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 2]}, "extreme:extreme"),
    (
        "MaxPool",
        [IMAGE],
        {"kernel_shape": [2, 2], "outputs": 2},
        "extreme:extreme position:extreme",
    ),
    ("ArgMax", [ROW], {}, "extreme:extreme"),
    ("Attention", [IMAGE] * 3, {}, f"score:division {WEIGHTS}"),
    ("Attention", [IMAGE] * 3, {"softcap": 2.0}, f"score:division softcap:lookup {WEIGHTS}"),
    ("Attention", [IMAGE] * 3, {"is_causal": 1}, f"score:division lowest:extreme {WEIGHTS}"),
    (
        "Attention",
        [*[IMAGE] * 3, MASKED],
        {},
        f"{INFINITIES} score:division lowest:extreme {WEIGHTS} any_visible:sign",
    ),
    ("Mul", [ROW] * 2, {}, ""),
    ("Mul", [ROW] * 2, {"arithmetic": ft.Arithmetic(overflow="saturate")}, LIMITS),
]


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP8x23, ft.FP64x64], ids=lambda x: x.__name__)
@pytest.mark.parametrize(("op_type", "inputs", "options", "names"), NAMES)
def test_names_stay(op_type, inputs, options, names, dtype):
    hints = traced(op_type, *inputs, dtype=dtype, **options).inner_hints
    assert " ".join(f"{name}:{hint.kind}" for name, hint in hints.items()) == names
