"""The definitions here go one query at a time, with lists for caches."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support.operators import Case, Weights, integers, reals, sizes, table
from support.oracle import to_bits
from support.recipes import function, layer_normalization, weights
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

LOWEST = float(np.finfo(np.float32).min)


def small(*shape):
    return reals(shape, -1, 1)


def by_head(x, heads):
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merged(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def scores_of(query, keys, scale, fmt):
    bits = fmt.frac_bits + 16
    return to_bits(
        keys @ query * (scale or function("sqrt", Fraction(1, len(query)), 2 * bits)), bits
    )


def shares_of(scores, fmt):
    e = weights(scores, fmt.frac_bits)
    return e / e.sum()


# Attention and MultiHeadAttention


def settings(draw, heads):
    return {
        "num_heads": heads,
        "mask_filter_value": draw(st.sampled_from([None, -1.5, LOWEST])),
        "scale": draw(st.sampled_from([None, 0.3])),
        "unidirectional": draw(sizes(0, 1)),
    }


def padding(draw, batch, queries, total, attributes, has_starts=False):
    """At -10000 float32 keeps few bits of a score, so then each query gets a real key."""
    least = int(attributes["mask_filter_value"] is None)
    lengths = integers((batch,), least, total, np.int32)
    offsets = lengths.map(lambda ends: np.pad(ends, (0, 2 * batch + 2)))
    forms = [lengths, offsets]
    for shape in ((batch, total), (batch, queries, total)):
        first = np.int32(np.arange(total) < least)
        forms.append(integers(shape, 0, 1, np.int32).map(lambda mask, first=first: mask | first))
    if has_starts and not least:
        forms.append(integers((2 * batch,), 0, total, np.int32))
    return maybe(draw, st.one_of(forms))


def score_bias(draw, batch, heads, queries, total):
    leading = draw(st.sampled_from([(batch, heads), (1, heads), (batch, 1)]))
    return maybe(draw, small(*leading, queries, total))


def projected(draw):
    batch, heads, length, size, width = (draw(sizes(1, 3)) for _ in range(5))
    past, attributes = draw(st.sampled_from([None, 0, 2])), settings(draw, heads)
    widths = [heads * size] * 2 + [heads * (size if past is not None else draw(sizes(1, 2)))]
    total = length + (past or 0)
    return Case(
        draw(small(batch, length, width)),
        Weights(draw(small(width, sum(widths)))),
        Weights(draw(small(sum(widths)))),
        padding(draw, batch, length, total, attributes, has_starts=True) if total > 1 else None,
        None if past is None else draw(small(2, batch, heads, past, size)),
        score_bias(draw, batch, heads, length, total) if past is None else None,
        outputs=1 if past is None else 2,
        qkv_hidden_sizes=widths if widths[0] != widths[2] else None,
        **attributes,
    )


def is_padding(mask, sample, query, key, batch):
    if mask.ndim > 1:
        return (mask[sample, key] if mask.ndim == 2 else mask[sample, query, key]) <= 0
    return key >= mask[sample] or (len(mask) == 2 * batch and key < mask[batch + sample])


def attended(q, k, v, past, mask, bias, fmt, unidirectional, scale=0, mask_filter_value=-10000):
    y = np.empty((*q.shape[:3], v.shape[3]), object)
    all_scores = np.empty((*q.shape[:3], k.shape[2]), object)
    for sample, head, query in np.ndindex(q.shape[:3]):
        scores = all_scores[sample, head, query]
        scores[:] = scores_of(q[sample, head, query], k[sample, head], scale, fmt)
        scores += np.broadcast_to(or_zero(bias), all_scores.shape)[sample, head, query]
        for key in range(len(scores)):
            if mask is not None and is_padding(mask, sample, query, key, len(q)):
                scores[key] += -math.inf if mask_filter_value < -1e9 else mask_filter_value
            if unidirectional and key > past + query and query < q.shape[2] - 1:
                scores[key] = -math.inf
        y[sample, head, query] = shares_of(scores, fmt) @ v[sample, head]
    return merged(y), all_scores


def attention(x, w, b, mask, past, bias, num_heads, fmt, arithmetic, qkv_hidden_sizes=None, **rest):
    cuts = np.cumsum(qkv_hidden_sizes)[:2] if qkv_hidden_sizes else 3
    parts = np.split(in_format(x @ w + b, fmt, arithmetic), cuts, axis=2)
    q, k, v = (by_head(part, num_heads) for part in parts)
    if past is None:
        return attended(q, k, v, 0, mask, bias, fmt, **rest)[0]
    present = np.concatenate([past, np.stack([k, v])], 3)
    return attended(q, *present, past.shape[3], mask, bias, fmt, **rest)[0], present


def quantized(draw):
    """The weights have seven bits, since some of ONNX Runtime's kernels saturate on eight."""
    batch, heads, length, size, width = (draw(sizes(1, 3)) for _ in range(5))
    past, attributes = draw(st.sampled_from([None, 2])), settings(draw, heads)
    total, columns = length + (past or 0), 3 * heads * size
    low, dtype = draw(st.sampled_from([(0, np.uint8), (-64, np.int8)]))
    per = draw(st.sampled_from([(), (columns,)]))
    return Case(
        codes(draw, (batch, length, width), np.uint8),
        Weights(draw(integers((width, columns), low, low + 127, dtype))),
        Weights(draw(small(columns))),
        scale(draw, (), 0.004),
        scale(draw, per, 0.008),
        padding(draw, batch, length, total, attributes, has_starts=True) if total > 1 else None,
        maybe(draw, integers((), dtype=np.uint8)),
        maybe(draw, integers(per, low, low + 127, dtype).map(Weights)),
        None if past is None else draw(small(2, batch, heads, past, size)),
        outputs=1 if past is None else 2,
        **attributes,
    )


def quantized_attention(
    x, w, b, x_scale, w_scale, mask, x_zero, w_zero, past, fmt, arithmetic, **rest
):
    x, w = real(x, x_scale, x_zero), real(w, w_scale, w_zero)
    return attention(x, w, b, mask, past, None, fmt=fmt, arithmetic=arithmetic, **rest)


def heads_apart(draw, forms=("plain", "past", "cached", "buffer"), outputs=3):
    batch, heads, queries, size = (draw(sizes(1, 3)) for _ in range(4))
    form, attributes = draw(st.sampled_from(forms)), settings(draw, heads)
    keys = draw(sizes(2, 3)) if form in ("plain", "cached", "packed keys") else queries
    if form == "buffer":  # the only case that ONNX Runtime takes so
        queries = keys = 1
    q, k, v = (draw(small(batch, length, heads * size)) for length in (queries, keys, keys))
    caches, total = [], keys
    if form in ("past", "buffer"):
        caches, total = [draw(small(batch, heads, 2, size)) for _ in "kv"], 2 + keys
    if form == "buffer":
        return Case(q, k, v, None, None, None, *caches, np.int32([1]), outputs=3, **attributes)
    if form == "cached":
        k, v = by_head(k, heads), by_head(v, heads)
    elif form == "packed keys":
        k, v = np.stack([x.reshape(batch, keys, heads, size) for x in (k, v)], 3), None
    elif form == "packed":
        q = np.stack([x.reshape(batch, keys, heads, size) for x in (q, k, v)], 3)
        k = v = None
    return Case(
        q,
        k,
        v,
        maybe(draw, small(3 * heads * size).map(Weights)),
        padding(draw, batch, queries, total, attributes) if total > 1 else None,
        score_bias(draw, batch, heads, queries, total),
        *caches,
        outputs=outputs,
        **attributes,
    )


def beyond_onnx_runtime(draw):
    case = heads_apart(draw, ("packed", "packed keys", "past"), outputs=4)
    case.attributes.setdefault("mask_filter_value", -20.0)  # the scores must fit
    return case


def multi_head(q, k, v, b, mask, bias, *caches, num_heads, fmt, **rest):
    if v is None:
        packed = np.moveaxis(q if k is None else k, 3, 0)
        q, k, v = [q, *packed.reshape(*packed.shape[:3], -1)][-3:]
    shifts = [0] * 3 if b is None else np.split(b, 3)
    q, k, v = (
        x if x.ndim == 4 else by_head(x + shift, num_heads)
        for x, shift in zip((q, k, v), shifts, strict=True)
    )
    past, present = 0, [k, v]
    if caches:
        past = caches[2].item() if caches[2:] else caches[0].shape[2]
        end = past + k.shape[2]
        present = [
            np.concatenate([old[:, :, :past], new, old[:, :, end:]], 2)
            for old, new in zip(caches, present, strict=False)
        ]
        k, v = (cache[:, :, :end] for cache in present)
    y, scores = attended(q, k, v, past, mask, bias, fmt, **rest)
    return y, *present, scores


# RotaryEmbedding


def turned(x, cos, sin, interleaved):
    """One head's features."""
    y, half = x.copy(), len(cos)
    pairs = (np.s_[0 : 2 * half : 2], np.s_[1 : 2 * half : 2])
    a, b = pairs if interleaved else (np.s_[:half], np.s_[half : 2 * half])
    y[a], y[b] = cos * x[a] - sin * x[b], sin * x[a] + cos * x[b]
    return y


def rotary(draw):
    batch, heads, length, half = (draw(sizes(1, 3)) for _ in range(4))
    x, span = draw(reals((batch, heads, length, 2 * half))), draw(sizes(0, half))
    return Case(
        merged(x) if draw(st.booleans()) else x,
        draw(integers((batch, length), 0, 4) | integers((1,), 0, 2)),
        *(Weights(draw(small(5, span or half))) for _ in range(2)),
        interleaved=draw(sizes(0, 1)),
        num_heads=heads if span else None,
        rotary_embedding_dim=2 * span or None,
    )


def rotation(x, ids, cos, sin, interleaved, num_heads=0, rotary_embedding_dim=0):
    y = x.copy() if x.ndim == 4 else by_head(x, num_heads or x.shape[2] // cos.shape[1] // 2).copy()
    for sample, head, token in np.ndindex(y.shape[:3]):
        at = ids[sample, token] if ids.ndim == 2 else ids[0] + token
        y[sample, head, token] = turned(y[sample, head, token], cos[at], sin[at], interleaved)
    return y if x.ndim == 4 else merged(y)


# GroupQueryAttention

SIZE = 16  # the smallest head that ONNX Runtime rotates


def evicted(tokens, capacity, window):
    dropped = 0
    while tokens - dropped > capacity:
        dropped += capacity - window + 1
    return dropped


def grouped(draw, goes_further=False):
    """Further lie the norms, which ONNX Runtime's CPU kernel lacks, and what it leaves open."""
    step = draw(st.sampled_from(["token", "prompt", "chunk", "sliding", "padded chunk", "shared"]))
    groups, batch = draw(sizes(1, 2)), 1 if step == "chunk" else draw(sizes(1, 2))
    heads, do_rotary = groups * draw(sizes(1, 2)), draw(sizes(0, 1))
    queries = 1 if step in ("token", "sliding", "shared") else draw(sizes(2, 3))
    window = draw(sizes(1, 2)) if step == "sliding" else maybe(draw, sizes(1, 2))
    before = draw(integers((batch,), 1, 4)) * (step != "prompt")
    real = np.full(batch, queries)
    if step == "prompt" and not do_rotary and (goes_further or not window):
        real[1:] = draw(sizes(1, queries))
    total = before.max() + queries
    capacity = {
        "sliding": window and window + draw(sizes(0, 2)) * goes_further,
        "shared": total,
    }.get(step, before.max() + draw(st.sampled_from([0, 4])))
    q, k, v = (draw(small(batch, queries, count * SIZE)) for count in (heads, groups, groups))
    if step == "shared":
        k, v = k[:, :0], v[:, :0]
    elif draw(st.booleans()):
        q, k, v = np.concatenate([q, k, v], 2), None, None
    outputs = draw(sizes(3, 4)) if step in ("prompt", "chunk") else 3
    return Case(
        q,
        k,
        v,
        *(draw(small(batch, groups, capacity, SIZE)) if capacity else None for _ in "kv"),
        np.int32(before + real - 1),
        np.int32(total),
        *(Weights(draw(small(8, SIZE // 2))) if do_rotary else None for _ in range(2)),
        maybe(draw, integers((batch, queries), 0, 4)) if do_rotary else None,
        score_bias(draw, batch, heads, queries, total),
        maybe(draw, small(heads).map(Weights)),
        None,
        None,
        *(Weights(draw(small(SIZE))) if goes_further else None for _ in "qk"),
        np.int32(real) if step == "padded chunk" else None,
        outputs=outputs,
        num_heads=heads,
        kv_num_heads=groups,
        causal=1 if window or step == "padded chunk" else draw(st.sampled_from([1, 0])),
        do_rotary=do_rotary,
        local_window_size=window,
        qk_norm_epsilon=0.25,
        qk_output=draw(sizes(1, 2)) if outputs == 4 else None,
        rotary_interleaved=draw(sizes(0, 1)),
        scale=maybe(draw, st.just(0.3)),
        sliding_window_cache=int(step == "sliding"),
        smooth_softmax=draw(sizes(0, 1)),
        softcap=maybe(draw, st.just(1.5)),
    )


def group_query(q, k, v, *inputs, fmt, arithmetic, num_heads, kv_num_heads, **options):
    *caches, last, total, cos, sin, ids, bias, sinks, _, _, q_norm, k_norm, real = inputs
    if k is None:
        q, k, v = np.split(q, SIZE * np.cumsum([num_heads, kv_num_heads]), 2)
    q, k, v = by_head(q, num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    (batch, _, queries, _), total = q.shape, int(total)
    before = np.maximum(last + 1 - (queries if real is None else real), 0)

    def prepared(x, norm):
        if norm is not None and x.size:
            how = {"axis": -1, "epsilon": options["qk_norm_epsilon"], "is_centred": False}
            x = in_format(layer_normalization(x, norm, fmt=fmt, **how)[0], fmt, arithmetic)
        x = x.copy()
        for sample, head, token in np.ndindex(x.shape[:3]) if options["do_rotary"] else ():
            at = before[sample] + token
            if ids is not None:
                at = ids[0, 0] + token if queries == total else ids[sample, token]
            y = turned(x[sample, head, token], cos[at], sin[at], options["rotary_interleaved"])
            x[sample, head, token] = in_format(y, fmt, arithmetic)
        return x

    q, k = prepared(q, q_norm), prepared(k, k_norm)
    window, slides = options.get("local_window_size", math.inf), options["sliding_window_cache"]
    capacity = 0 if caches[0] is None else caches[0].shape[2]
    timelines = np.zeros((2, batch, kv_num_heads, 20, SIZE), object)
    present = np.zeros(
        (2, batch, kv_num_heads, capacity if slides else max(capacity, total), SIZE), object
    )
    for part, sample in np.ndindex(2, batch):
        new, timeline = (k, v)[part][sample], timelines[part, sample]
        cached = before[sample] if k.size else last[sample] + 1
        oldest = evicted(cached, capacity, window) if slides else 0
        if cached:
            timeline[:, oldest:cached] = caches[part][sample, :, : cached - oldest]
        timeline[:, cached : cached + new.shape[1]] = new
        first = evicted(last[sample] + 1, capacity, window) if slides else 0
        present[part, sample] = timeline[:, first : first + present.shape[3]]

    y, stage = np.zeros(q.shape, object), np.zeros((*q.shape[:3], total), object)
    for index in np.ndindex(q.shape[:3]):
        sample, head, query = index
        keys, values = timelines[:, sample, head * kv_num_heads // num_heads, : last[sample] + 1]
        scores = scores_of(q[index], keys, options.get("scale"), fmt)
        if cap := options.get("softcap"):
            scores = cap * function("tanh", scores / cap, fmt.frac_bits + 16)
        scores = scores + np.broadcast_to(or_zero(bias), stage.shape)[index][: len(keys)]
        ages = before[sample] + query - np.arange(len(keys))
        seen = np.flatnonzero((ages < window) & ((ages >= 0) | (not options["causal"])))
        sink = [sinks[head]] if sinks is not None else [Fraction(0)] * options["smooth_softmax"]
        if len(seen):
            stage[index][seen] = shares_of(np.array([*scores[seen], *sink]), fmt)[: len(seen)]
        y[index] = stage[index][: len(keys)] @ values
        if options.get("qk_output") == 1:
            stage[index][seen] = scores[seen]
    return merged(y), *present, stage


ROOMY = {"bit_formats": ROOMY_FORMATS}
test_rows = table(
    microsoft("Attention", projected, units=8, bits=attention, **ROOMY),
    microsoft("QAttention", quantized, units=8, bits=quantized_attention, **ROOMY),
    microsoft("MultiHeadAttention", heads_apart, units=1, bits=multi_head, **ROOMY),
    microsoft("MultiHeadAttention", beyond_onnx_runtime, bits=multi_head, label="more", **ROOMY),
    microsoft("RotaryEmbedding", rotary, units=0.5, bits=rotation),
    microsoft("GroupQueryAttention", grouped, units=4, bits=group_query, **ROOMY),
    microsoft(
        "GroupQueryAttention",
        lambda draw: grouped(draw, goes_further=True),
        bits=group_query,
        label="more",
        **ROOMY,
    ),
)


def test_padding_in_a_chunk_changes_nothing_for_its_tokens():
    generator = np.random.default_rng(0)
    chunk, past = generator.normal(size=(1, 3, 12)), generator.normal(size=(2, 1, 1, 6, 4))

    def step(tokens):
        inputs = tokens, None, None, *past, np.int32([3]), np.int32(6), *[None] * 9, np.int32([2])
        case = Case(*inputs, outputs=2, num_heads=1, kv_num_heads=1)
        y, keys = run_node("GroupQueryAttention", case)
        return y[:, :2].raw.tolist(), keys[:, :, :4].raw.tolist()

    assert step(chunk) == step(chunk[:, :2])


X, CACHE = np.ones((1, 2, 6)), np.ones((1, 1, 1, 2))


def bert(*inputs, **attributes):
    return "Attention", Case(X, np.eye(6), *inputs, num_heads=1, **attributes)


def llama(last, total, **attributes):
    inputs = X, None, None, CACHE, CACHE, np.int32([last]), np.int32(total)
    return "GroupQueryAttention", Case(*inputs, num_heads=1, kv_num_heads=1, **attributes)


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [
        (*bert(do_rotary=1), "export RotaryEmbedding"),
        (*bert(qkv_hidden_sizes=[2, 2, 3]), "cannot be cut into Q, K and V"),
        (*bert(None, np.ones((1, 1, 2, 2), np.int32)), "give each sample's length"),
        (*bert(None, None, CACHE), "does not stack keys on values"),
        (*bert(past_present_share_buffer=1), "needs past_sequence_length"),
        ("MultiHeadAttention", Case(X, num_heads=1), "cannot be left out"),
        ("MultiHeadAttention", Case(X, X, X, num_heads=4), "cannot be split into 4 heads"),
        ("MultiHeadAttention", Case(X, X, X, *[None] * 6, X, num_heads=1), "beam search"),
        (*llama(3, 3), "sample 0 cannot have 4 tokens"),
        (*llama(0, 3), "sample 0 cannot have 1 tokens, 2 of them new"),
        (*llama(3, 4), "lacks the 2 tokens that precede sample 0"),
        (*llama(2, 3, do_rotary=1), "needs the matrices cos_cache and sin_cache"),
        (*llama(2, 3, k_quant_type="PER_TENSOR"), "export it in floats"),
        (*llama(2, 3, local_window_size=0), "a local_window_size of 0 admits no key"),
        (*llama(2, 3, sliding_window_cache=1, local_window_size=2), "cannot hold 2 tokens"),
    ],
)
def test_bad_nodes(name, case, message):
    with pytest.raises(ft.FixtensorError, match=message):
        run_node(name, case)
