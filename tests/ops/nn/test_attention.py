import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, booleans, integers, reals, sizes, table
from support.oracle import to_bits
from support.recipes import ROOMY, assert_bits, exponentials, function, normal_tensors, weights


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


def unpacked(x, heads):
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def shared_by(x, heads):
    return x.repeat(heads // x.shape[1], axis=1)


def default_scale(size, bits):
    return function("sqrt", Fraction(1, size), 2 * bits)


def mask_biases(shape, mask, past, lengths, is_causal=0, left_window_size=-1, right_window_size=-1):
    biases = np.full(shape, Fraction(0))
    if mask is not None:
        mask = np.where(mask, Fraction(0), -math.inf) if mask.dtype == bool else mask
        biases[..., : mask.shape[-1]], biases[..., mask.shape[-1] :] = mask, -math.inf
    for sample, head, query, key in np.ndindex(shape):
        length = shape[3] if lengths is None else lengths[sample]
        ahead = key - query - (past if lengths is None else length - shape[2])
        is_outside = 0 <= left_window_size < -ahead or 0 <= right_window_size < ahead
        if key >= length or is_outside or (is_causal and ahead > 0):
            biases[sample, head, query, key] = -math.inf
    return biases


def attention_recipe(
    q,
    k,
    v,
    mask=None,
    past_key=None,
    past_value=None,
    lengths=None,
    *,
    fmt,
    q_num_heads=None,
    kv_num_heads=None,
    qk_matmul_output_mode=0,
    scale=None,
    softcap=0,
    **window,
):
    bits, past = fmt.frac_bits + 16, 0 if past_key is None else past_key.shape[2]
    if q_num_heads:
        q, k, v = unpacked(q, q_num_heads), unpacked(k, kv_num_heads), unpacked(v, kv_num_heads)
    if past:
        k, v = np.concatenate([past_key, k], axis=2), np.concatenate([past_value, v], axis=2)
    products = q @ shared_by(k, q.shape[1]).swapaxes(2, 3)
    scaled = to_bits(products * (scale or default_scale(q.shape[3], bits)), bits)
    capped = softcap * function("tanh", scaled / softcap, bits) if softcap else scaled
    scores = capped + mask_biases(capped.shape, mask, past, lengths, **window)
    e = weights(scores, fmt.frac_bits)
    shares = np.where(scores == -math.inf, Fraction(0), e / e.sum(-1, keepdims=True))
    y = shares @ shared_by(v, q.shape[1])
    stage = (scaled, capped, scores, shares)[qk_matmul_output_mode]
    return packed(y) if q_num_heads else y, k, v, stage


def rotation(x, cos, sin, ids, interleaved, rotary_embedding_dim, num_heads=None):
    y, span = unpacked(x, num_heads).copy() if num_heads else x.copy(), rotary_embedding_dim
    half = (span or y.shape[3]) // 2
    cos, sin = (cache if ids is None else cache[ids] for cache in (cos, sin))
    for pair in range(half):
        i, j = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + half)
        c, s = cos[:, None, :, pair], sin[:, None, :, pair]
        y[..., i], y[..., j] = c * y[..., i] - s * y[..., j], s * y[..., i] + c * y[..., j]
    return packed(y) if num_heads else y


def linear_recipe(
    q, k, v, state, decay, beta, fmt, q_num_heads, kv_num_heads, v_num_heads=0, scale=0, **_
):
    bits, heads, (batch, steps, _) = fmt.frac_bits + 16, v_num_heads or kv_num_heads, q.shape
    readers = max(heads, q_num_heads)
    q, k = shared_by(unpacked(q, q_num_heads), readers), shared_by(unpacked(k, kv_num_heads), heads)
    v = unpacked(v, heads)
    history = np.zeros((batch, steps, heads, k.shape[3], v.shape[3]), object)
    state = np.zeros((batch, *history.shape[2:]), object) if state is None else state
    y = np.zeros((batch, steps, readers, v.shape[3]), object)
    for t in range(steps):
        if decay is not None:
            state = state * exponentials(decay[:, t], bits).reshape(batch, heads, -1, 1)
        update = v[:, :, t, None]
        if beta is not None:
            update = beta[:, t, :, None, None] * (update - k[:, :, t, None] @ state)
        history[:, t] = state = to_bits(state + k[:, :, t, :, None] * update, bits)
        y[:, t] = (q[:, :, t, None] @ shared_by(state, readers))[:, :, 0]
    y = y.reshape(batch, steps, readers * v.shape[3])
    return y * (scale or default_scale(k.shape[3], bits)), state, history


# The roundings within a recipe each add about 2^-17 units. onnx.reference's LinearAttention is in
# float32.
ATTENTION = Row("Attention", attention, units=0.51, bits=attention_recipe)
LINEAR = Row("LinearAttention", linear_attention, units=0.51, noise=2e-6, bits=linear_recipe)
test_rows = table(
    ATTENTION, LINEAR, Row("RotaryEmbedding", rotary_embedding, units=0.5, bits=rotation)
)


@pytest.mark.parametrize("softcap", [None, 1.7])
@pytest.mark.parametrize("scale", [None, 0.3])
def test_large_values_show_every_bit_of_the_scores_and_weights(scale, softcap):
    q, k, v, mask = np.random.default_rng(0).normal(size=(4, 1, 2, 6, 6))
    case = Case(q, k, v * 2**30, mask, is_causal=1, scale=scale, softcap=softcap)
    assert_bits(ATTENTION, case, ROOMY, "half_even", "floor")


@pytest.mark.parametrize("size", [2, 3, 5, 6, 7])
def test_large_scores_show_every_bit_of_the_default_scale(size):
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 1, 2, size))
    assert_bits(ATTENTION, Case(q * 2**50, k, v, outputs=4), ROOMY)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_large_queries_show_every_bit_of_the_state_and_the_scale(rule):
    q, k, v, decay, beta = np.random.default_rng(0).normal(size=(5, 1, 8, 3))
    gates = -abs(decay) if "gated" in rule else None, beta[..., :1] if "delta" in rule else None
    attributes = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": rule}
    case = Case(q * 2**50, k, v, None, *gates, outputs=3, **attributes)
    assert_bits(LINEAR, case, ROOMY, "half_even", "floor")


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
