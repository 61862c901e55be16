"""ONNX Runtime's attention as BERT and GPT-2 have it, and its rotary embedding."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.integers.movement import positions
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts import factors, nans
from fixtensor.ops.linalg.matmul import gemm
from fixtensor.ops.nn import attention as standard
from fixtensor.ops.nn.attention import both_masks, heads_first, merge_heads, split_heads
from fixtensor.ops.numeric.arithmetic import add
from fixtensor.ops.quantized.linear import Scale, ZeroPoint
from fixtensor.ops.registry import FIXED, INTEGERS, MICROSOFT_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.vendors import PADDED_ATTENTION
from fixtensor.ops.support.arguments import integer_values, one_int
from fixtensor.ops.support.recipes import format_among
from fixtensor.ops.vendors.quantized_products import matmul_integer_to_float
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.operands import exact
from fixtensor.tensor.tensor import AnyTensor, wrap


def by_head(x: AnyTensor, heads: int, name: str) -> AnyTensor:
    """From (batch, length, heads * size) to (batch, heads, length, size)."""
    return heads_first(split_heads(x, heads, name))


def cut(packed: AnyTensor, widths: Sequence[int], name: str) -> list[AnyTensor]:
    """The parts for Q, K and V, which lie side by side on the last axis."""
    if len(widths) != 3 or min(widths) < 1 or (sum(widths),) != packed.shape[-1:]:
        raise InvalidValueError(
            f"{name} of shape {packed.shape} cannot be cut into Q, K and V of widths {list(widths)}"
        )
    return [packed[..., start:end] for start, end in pairwise(accumulate(widths, initial=0))]


def _real_keys(mask: AnyTensor, shape: Shape) -> Integers | None:
    """Which keys are no padding, by any of the forms that the mask may have."""
    batch, _, queries, total = shape
    values, keys = integer_values(mask, "the mask"), positions(total)
    # Lengths may be followed by offsets, which add nothing to them.
    if mask.ndim == 1 and mask.shape[0] in (batch, 3 * batch + 2):
        return keys < values[:batch, None, None, None]
    if mask.ndim == 1 and mask.shape[0] == 2 * batch:
        ends, starts = values[:batch, None, None, None], values[batch:, None, None, None]
        return (keys < ends) & (keys >= starts)
    if mask.shape in ((batch, 1), (1, 1)):  # it would move all of a query's scores alike
        return None
    if mask.shape == ((batch, total) if mask.ndim == 2 else (batch, queries, total)):
        return moves.reshape(values, batch, 1, *mask.shape[1:-1] or [1], total) > 0
    raise InvalidValueError(
        f"a mask of shape {mask.shape} does not fit scores of {shape}; give each sample's length, "
        "or a mask of shape (batch, keys) or (batch, queries, keys)"
    )


def _cached(
    past: AnyTensor, new: AnyTensor, filled: AnyTensor | None, name: str
) -> tuple[AnyTensor, AnyTensor]:
    """All keys or values so far, and the present cache: in a buffer, only `filled` are the past."""
    if filled is None:
        return (joined := standard.appended(past, new, name)), joined
    start = one_int(filled, "past_sequence_length")
    if past.ndim != 4 or not 0 <= start <= past.shape[2] - new.shape[2]:
        raise InvalidValueError(f"{name} of shape {past.shape} has no room after {start} tokens")
    joined = standard.appended(past[:, :, :start], new, name)
    return joined, moves.concatenated([joined, past[:, :, joined.shape[2] :]], 2)


def _attention(
    heads: Sequence[AnyTensor],
    past: Sequence[AnyTensor] | None,
    filled: AnyTensor | None,
    mask: AnyTensor | None,
    attention_bias: AnyTensor | None,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
    wants_scores: bool = False,
) -> tuple[AnyTensor, ...]:
    """The output, the present keys and values, and the scores if they are wanted."""
    q, k, v = heads
    format_among(*heads, *past or (), attention_bias)
    standard.check_heads(q, k, v)
    present, new = (k, v), k.shape[2]
    if past is not None:
        k, keys = _cached(past[0], k, filled, "past_key")
        v, values = _cached(past[1], v, filled, "past_value")
        present = keys, values
    check_size(shape := (*q.shape[:3], total := k.shape[2]))

    bias, keep = Exact(0), None
    if attention_bias is not None:
        bias, keep = standard.read_mask(attention_bias, shape)
    if mask is not None and (is_real := _real_keys(mask, shape)) is not None:
        if mask_filter_value <= -MASK_MAGNITUDE:
            keep = both_masks(keep, is_real)
        else:
            bias += choose(is_real, 0, exact(mask_filter_value))
    if unidirectional and shape[2] > 1:
        # The last query sees all keys, even where there are more new keys than queries.
        queries = positions(shape[2])[:, None]
        earlier = where(
            queries == scalar_of(shape[2] - 1), scalar_of(total), scalar_of(total - new)
        )
        keep = both_masks(keep, positions(total) <= queries + earlier)

    stage: standard.Stage | None = "scores" if wants_scores else None
    y, scores = standard.attend(
        q, k, v, bias, keep, scale or None, stage=stage, is_zero_if_blind=False
    )
    results = merge_heads(heads_first(y)), *present
    return results if scores is None else (*results, standard.masked_scores(scores, keep, q))


def _hidden_queries(call: nans.Call) -> AnyTensor:
    """Mark the output of each head whose query has a bias of nothing but minus infinity."""
    heads, is_hidden = call.keywords["num_heads"], nans.all_masked(call.inputs[_BIAS], [-1])
    if nans.is_nowhere(is_hidden):
        return is_hidden
    batch, queries, width = call.results[0].shape
    return merge_heads(
        heads_first(moves.broadcast(is_hidden, (batch, heads, queries, width // heads)))
    )


_BIAS = 5  # the position of attention_bias
_NANS = nans.NaNs(arises=_hidden_queries, scores=_BIAS)


@operator(
    "Attention",
    PADDED_ATTENTION,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    nans=_NANS,
    factors=factors.PROJECTION,
)
def attention(
    x: AnyTensor,
    weights: AnyTensor | Exact,
    bias: AnyTensor | None = None,
    mask_index: AnyTensor | None = None,
    past: AnyTensor | None = None,
    attention_bias: AnyTensor | None = None,
    past_sequence_length: AnyTensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0,
    unidirectional: int = 0,
    outputs: int = 1,
) -> tuple[AnyTensor, ...]:
    """Self-attention with its projection. The past and the present stack keys on values."""
    if past_present_share_buffer and past_sequence_length is None:
        raise InvalidValueError("past_present_share_buffer needs past_sequence_length")
    _refuse_rotary(do_rotary)
    heads = _projected_heads(gemm(x, weights, bias), qkv_hidden_sizes, num_heads)
    y, *present = _attention(
        heads,
        _unstacked(past),
        past_sequence_length if past_present_share_buffer else None,
        mask_index,
        attention_bias,
        mask_filter_value,
        scale,
        unidirectional,
    )
    return (y, moves.stack(present)) if outputs > 1 else (y,)


@operator(
    "QAttention",
    PADDED_ATTENTION,
    INTEGERS,
    domain=MICROSOFT_DOMAIN,
    parameters=("input_scale", "weight_scale"),
)
def quantized_attention(
    x: AnyTensor,
    weights: AnyTensor,
    bias: AnyTensor,
    input_scale: Scale,
    weight_scale: Scale,
    mask_index: AnyTensor | None = None,
    input_zero_point: ZeroPoint = None,
    weight_zero_point: ZeroPoint = None,
    past: AnyTensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    scale: float = 0,
    unidirectional: int = 0,
    outputs: int = 1,
) -> tuple[AnyTensor, ...]:
    """Attention whose input and weights are quantised."""
    if past_present_share_buffer:
        raise UnsupportedError(
            "past_present_share_buffer needs the past's length, which QAttention is not given; "
            "export the model without it"
        )
    _refuse_rotary(do_rotary)
    scaling = input_scale, weight_scale, input_zero_point, weight_zero_point
    heads = _projected_heads(matmul_integer_to_float(x, weights, *scaling, bias), (), num_heads)
    y, *present = _attention(
        heads, _unstacked(past), None, mask_index, None, mask_filter_value, scale, unidirectional
    )
    return (y, moves.stack(present)) if outputs > 1 else (y,)


def _refuse_rotary(do_rotary: int) -> None:
    if do_rotary:
        raise UnsupportedError(
            "do_rotary does not say what the angles are; export RotaryEmbedding and "
            "MultiHeadAttention instead"
        )


def _projected_heads(projected: AnyTensor, widths: Sequence[int], heads: int) -> list[AnyTensor]:
    thirds = [width // 3 for width in projected.shape[-1:]] * 3
    parts = cut(projected, widths or thirds, "the projection")
    return [by_head(part, heads, name) for part, name in zip(parts, "QKV", strict=True)]


def _unstacked(past: AnyTensor | None) -> Sequence[AnyTensor] | None:
    if past is not None and past.shape[:1] != (2,):
        raise InvalidValueError(f"a past of shape {past.shape} does not stack keys on values")
    return None if past is None else (past[0], past[1])


def _unpacked(packed: AnyTensor, count: int, name: str) -> list[AnyTensor]:
    if packed.ndim != 5 or packed.shape[3] != count:
        raise InvalidValueError(
            f"{name} of shape {packed.shape} is not (batch, length, heads, {count}, size), "
            "so the inputs after it cannot be left out"
        )
    return [merge_heads(packed[:, :, :, part]) for part in range(count)]


@operator(
    "MultiHeadAttention",
    PADDED_ATTENTION,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    nans=_NANS,
)
def multi_head_attention(
    query: AnyTensor,
    key: AnyTensor | None = None,
    value: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    key_padding_mask: AnyTensor | None = None,
    attention_bias: AnyTensor | None = None,
    past_key: AnyTensor | None = None,
    past_value: AnyTensor | None = None,
    past_sequence_length: AnyTensor | None = None,
    cache_indirection: AnyTensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
    outputs: int = 1,
) -> tuple[AnyTensor, ...]:
    """Attention after the projections. Further outputs are both caches and the masked scores."""
    if cache_indirection is not None:
        raise UnsupportedError("cache_indirection serves beam search; export the model without it")
    if (past_key is None) != (past_value is None):
        raise InvalidValueError("give both past_key and past_value, or neither")
    if key is None:
        query, key, value = _unpacked(query, 3, "query")
    elif value is None:
        key, value = _unpacked(key, 2, "key")
    # Keys and values of rank 4 come from a cache, by head and with their bias.
    parts = [query, key, value] if key.ndim != 4 else [query]
    heads = [by_head(part, num_heads, name) for part, name in zip(parts, "QKV", strict=False)]
    if bias is not None:
        widths = [part.shape[-1] * (num_heads if part.ndim == 4 else 1) for part in (key, value)]
        shifts = cut(bias, [query.shape[2], *widths], "a bias")
        heads = [add(x, b.reshape(num_heads, 1, -1)) for x, b in zip(heads, shifts, strict=False)]
    return _attention(
        heads if key.ndim != 4 else [*heads, key, value],
        None if past_key is None or past_value is None else (past_key, past_value),
        past_sequence_length,
        key_padding_mask,
        attention_bias,
        mask_filter_value,
        scale,
        unidirectional,
        wants_scores=outputs > 3,
    )[:outputs]


def positions_from(first: Integers, length: int) -> Integers:
    """A row of consecutive positions for each first one."""
    consecutive: Integers = moves.reshape(first, -1, 1) + positions(length)
    return consecutive


@operator("RotaryEmbedding", ROUNDED_ONCE, FIXED, domain=MICROSOFT_DOMAIN)
def rotary_embedding(
    x: AnyTensor,
    position_ids: AnyTensor,
    cos_cache: AnyTensor,
    sin_cache: AnyTensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> AnyTensor:
    """ONNX's RotaryEmbedding. A lone position is the first token's, and `scale` has no effect."""
    if x.ndim not in (3, 4) or cos_cache.ndim != 2 or not cos_cache.size:
        raise InvalidValueError(f"angles of shape {cos_cache.shape} do not fit an input {x.shape}")
    if position_ids.ndim < 2 and position_ids.size == 1:
        first = integer_values(position_ids, "position_ids")
        position_ids = wrap(INT64, positions_from(first, x.shape[-2]))
    return standard.rotary_embedding(
        x,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads or x.shape[2] // (2 * cos_cache.shape[1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )
