"""ONNX Runtime's GroupQueryAttention: the attention of today's language models, with its cache."""

from typing import NamedTuple

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.integers import Integers, formula, movement
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum, where
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.ops.nn import attention as standard
from fixtensor.ops.nn.attention import heads_first, merge_heads
from fixtensor.ops.nn.normalization import rms_normalization
from fixtensor.ops.registry import FIXED, MICROSOFT_DOMAIN, operator
from fixtensor.ops.specifications.vendors import GROUPED_ATTENTION
from fixtensor.ops.support.arguments import float32, integer_values, one_int
from fixtensor.ops.support.images import check_shapes
from fixtensor.ops.support.recipes import format_among
from fixtensor.ops.vendors.attention import by_head, cut, positions_from
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.operands import exact, rounded
from fixtensor.tensor.tensor import AnyTensor, wrap


class _Lengths(NamedTuple):
    """Counts of tokens, each of shape (batch, 1, 1)."""

    before: Integers
    """Those that precede the first query."""
    after: Integers
    """Those, and the queries that are no padding."""


def _counts(values: AnyTensor, name: str, batch: int) -> Integers:
    if values.size != batch:
        raise InvalidValueError(f"{name} must have {batch} entries, not shape {values.shape}")
    return moves.reshape(integer_values(values, name), batch, 1, 1)


def _lengths(
    seqlens_k: AnyTensor, query_seqlens: AnyTensor | None, batch: int, queries: int, total: int
) -> _Lengths:
    after, most = _counts(seqlens_k, "seqlens_k", batch) + 1, scalar_of(queries)
    if query_seqlens is not None:
        real = _counts(query_seqlens, "query_seqlens", batch)
    else:  # only the first prompt can be padded
        real = minimum(after, most) if queries == total else after * 0 + most
    forbid(
        (after < 1) | (after > scalar_of(total)) | (real < 0) | (real > minimum(after, most)),
        lambda index: InvalidValueError(
            f"sample {index[0]} cannot have {after.item(index)} tokens, {real.item(index)} of them "
            f"new, with {queries} queries and a total_sequence_length of {total}; check seqlens_k"
        ),
    )
    return _Lengths(after - real, after)


@formula
def _evicted(tokens: Ints, capacity: int, window: int) -> Ints:
    """How many tokens a sliding cache has dropped. When full, it keeps a window of them."""
    step = capacity - window + 1
    return (maximum(tokens - capacity, 0) + step - 1) // step * step


@formula
def _row(position: Ints, oldest: Ints, cached: Ints, capacity: Ints, new: Ints) -> Ints:
    """Where a position lies among the past's rows, the new ones, and last a row of zeros."""
    row = where(position < cached, position - oldest, position - cached + capacity)
    return where((position < oldest) | (position >= cached + new), capacity + new, row)


def _rows_of(past: AnyTensor, new: AnyTensor, picks: Integers, name: str) -> AnyTensor:
    pool = moves.pad(standard.appended(past, new, name), [(0, 1), (0, 0)])
    batch, heads, length, size = pool.shape
    starts = moves.numbered((batch, heads, 1)) * scalar_of(length)
    return moves.gathered(pool.reshape(batch * heads * length, size), picks + starts)


def _rotated(
    x: AnyTensor, cos: AnyTensor | None, sin: AnyTensor | None, ids: Integers, interleaved: int
) -> AnyTensor:
    if cos is None or sin is None or cos.ndim != 2:
        raise InvalidValueError("do_rotary needs the matrices cos_cache and sin_cache")
    options = {"interleaved": interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
    return standard.rotary_embedding(x, cos, sin, wrap(INT64, ids), **options) if x.size else x


@operator("GroupQueryAttention", GROUPED_ATTENTION, FIXED, domain=MICROSOFT_DOMAIN)
def group_query_attention(
    query: AnyTensor,
    key: AnyTensor | None,
    value: AnyTensor | None,
    past_key: AnyTensor | None,
    past_value: AnyTensor | None,
    seqlens_k: AnyTensor,
    total_sequence_length: AnyTensor,
    cos_cache: AnyTensor | None = None,
    sin_cache: AnyTensor | None = None,
    position_ids: AnyTensor | None = None,
    attention_bias: AnyTensor | None = None,
    head_sink: AnyTensor | None = None,
    k_scale: AnyTensor | None = None,
    v_scale: AnyTensor | None = None,
    q_norm_weight: AnyTensor | None = None,
    k_norm_weight: AnyTensor | None = None,
    query_seqlens: AnyTensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0,
    qk_norm_epsilon: float = float32(1e-6),
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
    v_quant_type: str = "NONE",
    outputs: int = 1,
) -> tuple[AnyTensor, ...]:
    """Attention in which query heads share key heads, and each sample has a length of its own.

    Further outputs are both caches, which hold zeros after the new tokens, and the scores,
    which are zero where masked.
    """
    if {k_quant_type, v_quant_type} != {"NONE"}:
        raise UnsupportedError("a quantised cache is not supported; export it in floats")
    if local_window_size == 0:
        raise InvalidValueError("a local_window_size of 0 admits no key; give -1 for no window")
    format_among(query, key, value, past_key, past_value, attention_bias, head_sink)
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    (batch, _, queries, _), new = q.shape, k.shape[2]
    total = one_int(total_sequence_length, "total_sequence_length")
    check_size(shape := (batch, num_heads, queries, max(total, 0)))
    lengths = _lengths(seqlens_k, query_seqlens, batch, queries, total)
    positions = positions_from(lengths.before, queries)

    if q_norm_weight is not None:
        q = rms_normalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = rms_normalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        ids = where(positions < lengths.after[:, 0], positions, 0)  # padding may outrun the angles
        if position_ids is not None:
            ids = integer_values(position_ids, "position_ids")
            if queries == total and query_seqlens is None:  # the first prompt
                ids = positions_from(moves.reshape(ids, -1)[:1], queries)
        q, k = (_rotated(x, cos_cache, sin_cache, ids, rotary_interleaved) for x in (q, k))

    # With no new keys, a layer reads the cache that another one has filled.
    cached = lengths.before if new else lengths.after
    window = local_window_size if sliding_window_cache else None
    k, present_key = _cache(past_key, k, cached, lengths.after, total, window, "past_key")
    v, present_value = _cache(past_value, v, cached, lengths.after, total, window, "past_value")

    keys, counts = movement.positions(total), lengths.after[:, None]
    reach = max(local_window_size, 0) - 1, 0 if causal else -1
    keep = standard.in_window(keys, positions[:, None, :, None], counts, *reach)
    bias = Exact(0)
    if attention_bias is not None:
        bias, admitted = standard.read_mask(attention_bias[..., :total], shape)
        keep = keep if admitted is None else keep & admitted
    if head_sink is not None or smooth_softmax == 1:
        k, v, bias, keep = _with_sinks(k, v, bias, keep, head_sink, num_heads)

    if outputs >= 4 and qk_output not in (1, 2):
        raise InvalidValueError("for the scores, set qk_output to 1 or 2: before or after softmax")
    stage: standard.Stage | None = None if outputs < 4 else "scores" if qk_output == 1 else "shares"
    y, scores = standard.attend(
        q, k, v, bias, keep, scale or None, softcap, stage=stage, is_zero_if_blind=True
    )
    results = merge_heads(heads_first(y)), present_key, present_value
    if scores is None:
        return results[:outputs]
    return *results, rounded(choose(keep, scores, 0), q)[..., :total]


def _heads(
    query: AnyTensor, key: AnyTensor | None, value: AnyTensor | None, heads: int, key_heads: int
) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    if (key is None) != (value is None):
        raise InvalidValueError("give both key and value, or neither if the query holds them")
    if key is None or value is None:
        size = by_head(query, heads + 2 * key_heads, "query").shape[3]
        query, key, value = cut(query, [heads * size, *[key_heads * size] * 2], "query")
    q = by_head(query, heads, "Q")
    k, v = by_head(key, key_heads, "K"), by_head(value, key_heads, "V")
    standard.check_heads(q, k, v)
    if k.shape[2] not in (0, q.shape[2]):
        raise InvalidValueError(f"{q.shape[2]} queries need as many new keys, not {k.shape[2]}")
    return q, k, v


def _cache(
    past: AnyTensor | None,
    new: AnyTensor,
    cached: Integers,
    after: Integers,
    total: int,
    window: int | None,
    name: str,
) -> tuple[AnyTensor, AnyTensor]:
    """The keys or values at the positions below `total`, and the cache for the next step.

    With a `window` the cache slides, and keeps its size.
    """
    past = new[:, :, :0] if past is None else past
    capacity = past.shape[2] if past.ndim == 4 else 0
    if window is not None and not 0 < window <= capacity:
        raise InvalidValueError(f"a sliding {name} of {capacity} rows cannot hold {window} tokens")
    oldest = 0 if window is None else _evicted(cached, capacity, window)
    forbid(
        cached - oldest > scalar_of(capacity),
        lambda index: InvalidValueError(
            f"{name} of shape {past.shape} lacks the {cached.item(index)} tokens that precede "
            f"sample {index[0]}; check seqlens_k"
        ),
    )

    def span(first: Ints, count: int) -> AnyTensor:
        counts = scalar_of(capacity), scalar_of(new.shape[2])
        picks = _row(movement.positions(count) + first, oldest, cached, *counts)
        return _rows_of(past, new, picks, name)

    if window is not None:
        return span(0, total), span(_evicted(after, capacity, window), capacity)
    present = span(0, max(capacity, total))
    return present[:, :, :total], present


def _with_sinks(
    k: AnyTensor, v: AnyTensor, bias: Exact, keep: Integers, sinks: AnyTensor | None, heads: int
) -> tuple[AnyTensor, AnyTensor, Exact, Integers]:
    """A last key and value of zeros, which all queries see, and whose bias is the head's sink."""
    check_shapes((heads,), head_sink=sinks)
    is_sink = movement.positions(k.shape[2] + 1) == scalar_of(k.shape[2])
    sink = Exact(0) if sinks is None else exact(sinks).reshape(heads, 1, 1)
    bias = choose(is_sink, sink, moves.pad(bias, [(0, 1)]) if bias.shape else bias)
    k, v = (moves.pad(x, [(0, 1), (0, 0)]) for x in (k, v))
    return k, v, bias, moves.pad(keep, [(0, 1)]) | is_sink
