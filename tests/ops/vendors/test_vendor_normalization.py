from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from support.models import make_model
from support.operators import Case, Weights, axes_of, integers, reals, shapes, sizes, table
from support.recipes import layer_normalization
from support.vendors import (
    ROOMY_FORMATS,
    codes,
    in_format,
    maybe,
    microsoft,
    or_zero,
    real,
    run_node,
    scale,
)

EPSILONS = st.sampled_from([0.25, 0.01])


def layer(draw, has_bias=True):
    x = draw(reals(shapes(1, 3, 1)))
    axis = draw(axes_of(x.ndim))
    weights = [Weights(draw(reals(x.shape[axis:]))) for _ in range(1 + has_bias)]
    return Case(
        x, *weights, outputs=draw(sizes(1, 2 + has_bias)), axis=axis, epsilon=draw(EPSILONS)
    )


def simplified(x, scale, axis, epsilon, fmt):
    return layer_normalization(x, scale, axis=axis, epsilon=epsilon, fmt=fmt, is_centred=False)[::2]


def skip(draw, has_beta=True):
    x = draw(reals(shapes(3, 3, 1)))
    other = draw(reals(draw(st.sampled_from([x.shape, x.shape[1:], (1, *x.shape[1:])]))))
    row = reals(x.shape[2:]).map(Weights)
    optional = [maybe(draw, row) for _ in range(1 + has_beta)]
    outputs = draw(st.sampled_from([4, 1]))
    return Case(x, other, draw(row), *optional, outputs=outputs, epsilon=draw(EPSILONS))


def after_skip(x, other, gamma, beta, bias, **settings):
    total = x + other + or_zero(bias)
    return *layer_normalization(total, gamma, or_zero(beta), axis=-1, **settings), total


def skip_layer(x, other, gamma, beta, bias, epsilon, fmt):
    return after_skip(x, other, gamma, beta, bias, epsilon=epsilon, fmt=fmt)


def skip_simplified(x, other, gamma, bias, epsilon, fmt):
    return after_skip(x, other, gamma, None, bias, epsilon=epsilon, fmt=fmt, is_centred=False)


def tokens(draw):
    batch, length, width = (draw(sizes()) for _ in range(3))
    words, places, segments = (Weights(draw(reals((5, width)))) for _ in range(3))
    ids = integers((batch, length), 0, 4, np.int32)
    segment_ids = maybe(draw, ids)
    return Case(
        draw(ids),
        segment_ids,
        words,
        places,
        None if segment_ids is None else segments,
        *(Weights(draw(reals((width,)))) for _ in range(2)),
        maybe(draw, integers((batch, length), 0, 1, np.int32)),
        maybe(draw, ids | integers((1, length), 0, 4, np.int32)),
        outputs=draw(sizes(2, 3)),
        epsilon=draw(EPSILONS),
    )


def embedded(ids, segment_ids, words, places, segments, gamma, beta, mask, positions, epsilon, fmt):
    total = words[ids] + places[np.arange(ids.shape[1]) if positions is None else positions]
    total = total if segments is None else total + segments[segment_ids]
    y, *_ = layer_normalization(total, gamma, beta, axis=-1, epsilon=epsilon, fmt=fmt)
    return y, (0 * ids if mask is None else mask).sum(1, np.int32), total


def quantized_tokens(draw):
    batch, length, width = (draw(sizes()) for _ in range(3))
    dtype, ids = (
        draw(st.sampled_from([np.uint8, np.int8])),
        integers((batch, length), 0, 4, np.int32),
    )
    segment_ids = maybe(draw, ids)
    held = [(5, width), (5, width), None if segment_ids is None else (5, width), (width,), (width,)]
    return Case(
        draw(ids),
        segment_ids,
        *(shape and Weights(codes(draw, shape, dtype)) for shape in held),
        maybe(draw, integers((batch, length), 0, 1, np.int32)),
        *(shape and scale(draw, (), 0.005) for shape in held),
        *(shape and Weights(codes(draw, (), dtype)) for shape in held),
        outputs=2,
        epsilon=0.25,
    )


def dequantized_embedded(ids, segment_ids, *inputs, epsilon, fmt, arithmetic):
    held, mask, scales, zero_points = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
    values = [
        None if x is None else in_format(real(x, *scaling), fmt, arithmetic)
        for x, *scaling in zip(held, scales, zero_points, strict=True)
    ]
    return embedded(ids, segment_ids, *values, mask, None, epsilon, fmt)


# ONNX Runtime finds variances by cancelling in float32.
CLOSE = {"units": 1, "noise": 5e-4}
SUMMED = {**CLOSE, "bit_formats": ROOMY_FORMATS}
test_rows = table(
    microsoft("LayerNormalization", layer, domain="", opset=11, bits=layer_normalization, **CLOSE),
    microsoft(
        "SimplifiedLayerNormalization",
        lambda draw: layer(draw, has_bias=False),
        domain="",
        opset=14,
        bits=simplified,
        **CLOSE,
    ),
    microsoft("SkipLayerNormalization", skip, bits=skip_layer, **SUMMED),
    microsoft(
        "SkipSimplifiedLayerNormalization",
        lambda draw: skip(draw, has_beta=False),
        bits=skip_simplified,
        **SUMMED,
    ),
    microsoft("EmbedLayerNormalization", tokens, bits=embedded, **SUMMED),
    # Three embeddings, gamma and beta are rounded, and the normalisation magnifies that.
    microsoft(
        "QEmbedLayerNormalization",
        quantized_tokens,
        bits=dequantized_embedded,
        **SUMMED | {"units": 12},
    ),
)


@pytest.mark.parametrize("name", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_statistic_that_is_not_asked_for_cannot_overflow(name):
    def session(*outputs):
        node = helper.make_node(name, ["x", "x", "gamma"], outputs, domain="com.microsoft")
        named = list(filter(None, outputs))
        return ft.Session(make_model([node], feed, named, {"gamma": np.ones(2)}), ft.FP16x16)

    feed = {"x": np.zeros((1, 1, 2))}
    assert [y.tolist() for y in session("y", "", "", "sum").run(None, feed)] == [[[[0, 0]]]] * 2
    assert "opaque" not in session("y", "", "", "sum").explain(feed)
    with pytest.raises(OverflowError):
        session("y", "", "inverse", "sum").run(None, feed)


def test_the_default_epsilon_after_a_skip_is_bert_s():
    x = np.array([[[-1, 1]]]) / 2**16
    (y,) = run_node("SkipLayerNormalization", Case(x, 0 * x, np.ones(2)))
    assert abs(y.numpy()[0, 0, 1] - (1 + Fraction(2**32, 10**12)) ** -0.5) < 1e-5


@pytest.mark.parametrize(
    ("ids", "segment_ids", "message"),
    [
        ([[0, -1]], None, r"input_ids must lie in \[0, 2\), but -1"),
        ([[0, 0, 0]], None, r"position_ids must lie in \[0, 2\), but 2"),
        ([0], None, "must be matrices"),
        ([[0]], np.int32([[0]]), "both segment_ids and segment_embedding"),
    ],
)
def test_bad_tokens(ids, segment_ids, message):
    case = Case(np.int32(ids), segment_ids, np.eye(2), np.eye(2), None, np.ones(2), np.ones(2))
    with pytest.raises(ft.FixtensorError, match=message):
        run_node("EmbedLayerNormalization", case)
