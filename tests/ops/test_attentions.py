import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support import mpfr
from support.operators import Case, Row, booleans, integers, reals, sizes, table
from support.oracle import fractions
from support.recipes import FORMATS, assert_rounds_from, function, normal_tensors, to_bits, weights


def packed(x):
    return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)


def attention(draw):
    batch, groups, queries, keys, size, value_size = (draw(sizes(1, 3)) for _ in range(6))
    heads, cache = groups * draw(sizes(1, 2)), draw(st.sampled_from(["none", "past", "lengths"]))
    past = draw(sizes(0, 2)) if cache == "past" else 0
    shapes = (heads, queries, size), (groups, keys, size), (groups, keys, value_size)
    inputs, attributes = [draw(reals((batch, *shape), -2, 2)) for shape in shapes], {}
    if draw(st.booleans()):
        inputs, attributes = (
            list(map(packed, inputs)),
            {"q_num_heads": heads, "kv_num_heads": groups},
        )
    leading = draw(st.sampled_from([(), (heads,), (batch, 1), (batch, heads)]))
    shape = (*leading, queries, past + draw(sizes(1, keys)))
    biases = reals(shape).map(lambda mask: np.where(mask < -2, -math.inf, mask))
    inputs.append(draw(st.none() | booleans(shape) | biases))
    if cache == "past":
        inputs += [draw(reals((batch, groups, past, n), -2, 2)) for n in (size, value_size)]
    elif cache == "lengths":
        inputs += [None, None, draw(integers((batch,), 0, keys))]
    mode = draw(sizes(0, 3))
    return Case(
        *inputs,
        outputs=draw(st.sampled_from([4, 1])),
        is_causal=draw(sizes(0, 1)),
        left_window_size=draw(sizes(-1, 2)),
        right_window_size=draw(sizes(-1, 2)),
        qk_matmul_output_mode=mode,
        # onnx.reference takes the scale's root in float32, and caps the raw scores of mode 0.
        scale=draw(st.sampled_from([None, 0.25, 2.25])),
        softcap=draw(st.sampled_from([None, 1.5])) if mode else None,
        **attributes,
    )


def rotary_embedding(draw):
    batch, heads, length, half = (draw(sizes(1, 3)) for _ in range(4))
    x, turned = draw(reals((batch, heads, length, 2 * half))), draw(sizes(0, half))
    ids = draw(st.none() | integers((batch, length), 0, 4))
    shape = (*((batch, length) if ids is None else (5,)), turned or half)
    is_packed = draw(st.booleans())
    return Case(
        packed(x) if is_packed else x,
        draw(reals(shape, -1, 1)),
        draw(reals(shape, -1, 1)),
        ids,
        interleaved=draw(sizes(0, 1)),
        num_heads=heads if is_packed else None,
        rotary_embedding_dim=2 * turned,
    )


def linear_attention(draw):
    batch, groups, factor, size, value_size = (draw(sizes(1, 2)) for _ in range(5))
    steps, rule = (
        draw(sizes(0, 4)),
        draw(st.sampled_from(["linear", "gated", "delta", "gated_delta"])),
    )
    has_value_heads = draw(st.booleans())
    query_heads, heads = (groups, groups * factor) if has_value_heads else (groups * factor, groups)

    def tokens(*widths, low=-1, high=1):
        return draw(reals((batch, steps, draw(st.sampled_from(widths))), low, high))

    return Case(
        tokens(query_heads * size),
        tokens(groups * size),
        tokens(heads * value_size),
        draw(st.none() | reals((batch, heads, size, value_size), -1, 1)),
        tokens(heads, heads * size, high=0) if "gated" in rule else None,
        tokens(heads, 1, low=0) if "delta" in rule else None,
        outputs=draw(sizes(2, 3)),
        kv_num_heads=groups,
        q_num_heads=query_heads,
        v_num_heads=heads * has_value_heads,
        scale=draw(st.sampled_from([None, 0.3])),
        update_rule=rule,
    )


# The roundings within a recipe each add about 2^-17 units.
test_against_floats = table(
    Row("Attention", attention, units=0.51),
    Row("RotaryEmbedding", rotary_embedding, units=0.5),
    Row("LinearAttention", linear_attention, units=0.51, noise=2e-6),  # its oracle is in float32
)


def default_scale(size, bits):
    return to_bits(1 / mpfr.value("sqrt", size), 2 * bits)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize(("rounding", "softcap"), [("half_even", 0), ("floor", 1.7)])
def test_attention_follows_its_recipe(dtype, rounding, softcap):
    q, k, v, mask = normal_tensors(0, dtype, (1, 2, 4, 3), (1, 1, 4, 3), (1, 1, 4, 5), (4, 4))
    v, bits, cap = v * 150, dtype.frac_bits + 16, Fraction(softcap)
    scores = to_bits(fractions(q) @ fractions(k)[0, 0].T * default_scale(3, bits), bits)
    scores = cap * function("tanh", scores / cap, bits) if cap else scores
    e = weights(np.where(np.tri(4), scores + fractions(mask), Fraction(-999)), dtype.frac_bits)
    with ft.arithmetic(rounding=rounding):
        y = ops.attention(q, k, v, mask, is_causal=1, softcap=softcap)
    assert_rounds_from(y, e @ fractions(v) / e.sum(axis=-1, keepdims=True), rounding)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("rounding", ["half_even", "floor"])
def test_linear_attention_follows_its_recipe(dtype, rounding):
    inputs = normal_tensors(0, dtype, *[(1, 5, 3)] * 4, (1, 5, 1))
    bits, state, expected = dtype.frac_bits + 16, np.zeros((3, 3), object), []
    for q, k, v, decay, beta in zip(*(fractions(x)[0] for x in inputs), strict=True):
        state = state * function("exp", decay, bits)[:, None]
        state = to_bits(state + np.outer(k, beta * (v - k @ state)), bits)
        expected.append(q @ state * default_scale(3, bits))
    with ft.arithmetic(rounding=rounding):
        y, last = ops.linear_attention(
            *inputs[:3], None, *inputs[3:], q_num_heads=1, kv_num_heads=1
        )
    assert_rounds_from(y, [expected], rounding)
    assert_rounds_from(last, [[state]], rounding)


def test_scores_need_not_fit_and_a_masked_row_is_zero():
    x = ft.Tensor([[[[500.0], [-500.0]]]], ft.FP8x23)
    mask = ft.Tensor([[0, 0], [-math.inf, -math.inf]], ft.FP8x23)
    assert ops.attention(x, x, x, mask).tolist() == [[[[500], [0]]]]


def test_no_keys_give_zeros():
    q, k = normal_tensors(0, ft.FP16x16, (1, 1, 2, 1), (1, 1, 0, 1))
    assert ops.attention(q, k, k).tolist() == [[[[0], [0]]]]


def test_refusals():
    x, wide, cache = normal_tensors(0, ft.FP16x16, (1, 2, 2, 2), (2, 3), (3, 1))
    with pytest.raises(ValueError, match=r"mask of shape \(2, 3\) does not fit"):
        ops.attention(x, x, x, wide)
    with pytest.raises(ArithmeticError, match="cannot weigh infinity"):
        ops.attention(x, x, x, ft.Tensor([0, math.inf], ft.FP16x16))
    with pytest.raises(TypeError, match="cannot mix"):
        ops.attention(x, x, x, ft.Tensor([0, 0], ft.FP8x23))
    with pytest.raises(ValueError, match="give past_key with past_value"):
        ops.attention(x, x, x, past_key=x)
    with pytest.raises(IndexError, match="position 3"):
        ops.rotary_embedding(x, cache, cache, ft.Tensor([[0, 3]]))
    with pytest.raises(ValueError, match="needs decay"):
        ops.linear_attention(x[0], x[0], x[0], q_num_heads=1, kv_num_heads=1)
