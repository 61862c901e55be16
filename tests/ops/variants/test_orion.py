"""Composite operators under `orion`, against the Cairo VM and against Orion's order of steps."""

import itertools
import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from support.models import make_model
from support.orion import SAMPLE, groups, has_negative_zero, outcome, signed, sources
from support.shared import ROOT

FILE = "orion-composites.jsonl"
LIMIT = ft.FP16x16.INF.raw


def call(name, dtype, case):
    inputs = [
        ft.Tensor.from_raw(list(map(signed, tensor["data"])), dtype).reshape(tensor["shape"])
        for tensor in case["inputs"].values()
    ]
    attributes = {
        key: dtype.from_raw(signed(value)) if key in ("alpha", "beta", "epsilon") else value
        for key, value in case["attrs"].items()
    }
    if name == "reduce_l2":
        attributes["axes"] = [attributes.pop("axis")]
    if name == "layer_normalization":
        attributes["outputs"] = 3
    results = getattr(ft.ops, name)(*inputs, **attributes)
    return [
        # The product of two vectors has shape [1] in Orion, and no axis in ONNX.
        (list(y.shape) or [1] if name == "matmul" else list(y.shape), y.raw.ravel().tolist())
        for y in (results if isinstance(results, tuple) else [results])
    ]


def is_misread(case):
    """Whether Orion takes some row of a 1-D convolution's input from the wrong place."""
    batch, channels, *sizes = case["inputs"]["X"]["shape"]
    if (group := case["attrs"]["group"]) > 1:
        batch, channels = 1, channels // group
    return len(sizes) == 1 and any(
        n * batch + c * channels != (n * channels + c) * sizes[0]
        for n, c in np.ndindex(batch, channels)
    )


@sources
@pytest.mark.parametrize("name", sorted(groups(SAMPLE / FILE)))
def test_composites_match_the_cairo_vm(source, name):
    for dtype, cases in groups(source / FILE)[name]:
        for case in cases:
            if any(has_negative_zero(tensor["data"]) for tensor in case["inputs"].values()):
                continue
            if (expected := case["outputs"]) != "panic":
                expected = [(y["shape"], list(map(signed, y["data"]))) for y in expected]
            try:
                assert outcome(call, name, dtype, case) == expected, (dtype, case)
            except NotImplementedError:
                assert name == "conv" and is_misread(case), case


def fp16(values):
    return ft.Tensor(values, ft.FP16x16)


def added(terms, start=0):
    """The sum, or None if a term or a partial sum leaves FP16x16."""
    if None in terms:
        return None
    partial = list(itertools.accumulate(terms, initial=start))
    return partial[-1] if max(map(abs, partial + terms)) <= LIMIT else None


def dot(x, y):
    return added([math.trunc(int(a) * int(b) / 65536) for a, b in zip(x, y, strict=True)])


def large(shape):
    """Values whose products lie around a third of the range, so that order decides."""
    return st.integers(0, 2**32).map(
        lambda seed: np.random.default_rng(seed).integers(-230 << 16, 230 << 16, shape)
    )


def raw_or_none(function, *arrays, **attributes):
    tensors = [ft.Tensor.from_raw(array, ft.FP16x16) for array in arrays]
    result = outcome(lambda: function(*tensors, **attributes))
    return None if isinstance(result, str) else result.raw.ravel().tolist()


def all_or_none(values):
    return None if None in values else values


@given(large((2, 6)), large((6, 2)))
def test_matmul_panics_where_a_partial_sum_overflows(a, b):
    expected = all_or_none([dot(row, column) for row in a for column in b.T])
    assert raw_or_none(ft.ops.matmul, a, b) == expected


@given(large((1, 4, 1, 3)), large((2, 4, 1, 2)), large((2,)), st.sampled_from([1, 2]))
def test_conv_adds_channel_by_channel(x, w, bias, group):
    w, bias, expected = w[:, : 4 // group], bias * 200, []
    for m, i in np.ndindex(2, 2):
        channels = x[0, :, 0] if group == 1 else x[0, 2 * m : 2 * m + 2, 0]
        dots = [dot(row[i : i + 2], w[m, c, 0]) for c, row in enumerate(channels)]
        expected.append(added(dots, bias[m]) if group == 1 else added([*dots, bias[m]]))
    assert raw_or_none(ft.ops.conv, x, w, bias, group=group) == all_or_none(expected)


def test_the_order_of_a_sum_decides_on_a_panic():
    assert outcome(fp16([40000, -40000, 40000]).sum).item() == 40000
    with ft.arithmetic("orion"):
        with pytest.raises(OverflowError, match=r"index \[1\]: a partial sum reaches 80000"):
            fp16([40000, 40000, -40000]).sum()
        with pytest.raises(OverflowError, match=r"index \[1\]: a partial sum reaches 80000"):
            fp16([[0, 0, 0], [200, 200, -200]]) @ fp16([200, 200, 200])


def test_the_count_of_a_mean_must_fit():
    assert outcome(ft.Tensor([0] * 511, ft.FP8x23).mean).item() == 0
    assert outcome(ft.Tensor([0] * 512, ft.FP8x23).mean) == "panic"


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((1, 2, 5), (1, 2, 2), {}),
        ((1, 1, 4, 4), (1, 1, 2, 2), {"auto_pad": "VALID"}),
        ((1, 1, 4, 4), (1, 1, 2, 2), {"pads": [0, 0, 0, 2]}),
        ((1, 1, 2, 2, 3), (1, 1, 1, 1, 1), {}),
        ((1, 1, 2, 2, 2, 2), (1, 1, 1, 1, 1, 1), {}),
    ],
)
def test_convolutions_that_orion_misreads_are_refused(x, w, attributes):
    with ft.arithmetic("orion"), pytest.raises(NotImplementedError, match="wrong elements"):
        ft.ops.conv(fp16(np.ones(x)), fp16(np.ones(w)), **attributes)


def test_integers_keep_their_standard_operators():
    a = ft.Tensor([[3, -7]])
    assert outcome(ft.ops.gemm, a, a.T, ft.Tensor([1])).tolist() == [[59]]


def test_a_session_names_the_node_that_would_panic():
    x = np.array([0.5, 1.0])
    model = make_model([helper.make_node("Sin", ["x"], ["y"], "wave")], {"x": x}, ["y"])
    with pytest.raises(ArithmeticError, match=r"'wave' \(Sin\): Orion would panic on sin\(1\)"):
        ft.Session(model, arithmetic="orion").run(None, {"x": x})


def test_the_old_softmax_runs_over_all_later_axes():
    x = np.linspace(-2, 2, 12).reshape(2, 3, 2)
    model = make_model([helper.make_node("Softmax", ["x"], ["y"])], {"x": x}, ["y"], opset=11)
    (y,) = ft.Session(model, arithmetic="orion").run(None, {"x": x})
    assert y.reshape(2, 6).identical(outcome(lambda: ft.ops.softmax(fp16(x.reshape(2, 6)))))


def test_round_sends_ties_away_from_zero():
    assert outcome(ft.ops.round, fp16([0.5, 1.5, 2.5, -2.5])).tolist() == [1, 2, 3, -3]


def test_quantize_linear_truncates_after_adding_the_zero_point():
    x = fp16([[1.9, -1.9, -300, 300], [1.9, -1.9, -30, 3]])
    scales, zero_points = fp16([1, 0.5]), ft.Tensor([0, 10], np.int8)
    codes = outcome(lambda: ft.ops.quantize_linear(x, scales, zero_points, axis=0))
    assert codes.dtype == np.int8
    assert codes.tolist() == [[1, -1, -127, 127], [13, 6, -50, 16]]


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 2), (1, 1)])
@pytest.mark.parametrize("name", ["exp", "sin", "erf", "softmax", "softsign", "reduce_sum"])
def test_empty_and_tiny_tensors_keep_the_standard_shapes(name, shape):
    function, x = getattr(ft.ops, name), fp16(np.full(shape, 0.5))
    assert outcome(function, x).shape == function(x).shape


def test_a_trace_has_the_outputs_of_a_run():
    digits = ROOT / "examples" / "digits"
    feeds = {"image": np.load(digits / "samples.npy")[:2]}
    with warnings.catch_warnings(action="ignore", category=ft.FixtensorWarning):
        session = ft.Session(digits / "model.onnx", arithmetic="orion")
    assert session.trace(feeds).outputs["logits"].identical(session.run(None, feeds)[0])
