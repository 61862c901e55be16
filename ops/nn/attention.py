"""Attention and rotary position embeddings."""

from typing import Any, Literal, TypeAlias

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers, formula, reductions
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.movement import positions
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.infinities import with_infinities
from fixtensor.fixedpoint.moves import Values
from fixtensor.fixedpoint.program.recording import named
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.recipes.softmax import softmax
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.fixedpoint.shapes import Shape, broadcast_shape
from fixtensor.ops.facts.samples import KERNEL, sample
from fixtensor.ops.registry import FIXED, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.sequences import ATTENTION
from fixtensor.ops.support.arguments import IntList, integer_values
from fixtensor.ops.support.plans import planned
from fixtensor.ops.support.recipes import format_among, is_fixed, masked_values, working_bits
from fixtensor.tensor.dtypes import BOOL
from fixtensor.tensor.operands import (
    element,
    exact,
    integers,
    mantissas,
    parameter,
    pointwise,
    rounded,
)
from fixtensor.tensor.tensor import AnyTensor, wrap

__all__ = ["attention", "rotary_embedding"]

Stage: TypeAlias = Literal["scaled", "capped", "scores", "shares"]
_STAGES: tuple[Stage, ...] = "scaled", "capped", "scores", "shares"  # by qk_matmul_output_mode


def split_heads(x: AnyTensor, heads: int | None, name: str) -> AnyTensor:
    """From (batch, length, heads * size) to (batch, length, heads, size)."""
    if x.ndim != 3 or heads is None or heads < 1 or x.shape[2] % heads:
        raise InvalidValueError(f"{name} of shape {x.shape} cannot be split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads)


def merge_heads(x: AnyTensor) -> AnyTensor:
    return x.reshape(*x.shape[:2], x.shape[2] * x.shape[3])


def heads_first(x: AnyTensor) -> AnyTensor:
    """Its own inverse."""
    return x.transpose(0, 2, 1, 3)


def score_scale(scale: float | None, size: int, like: AnyTensor) -> Exact:
    if scale is not None:
        return parameter(scale, like)
    bits = 2 * working_bits(like.dtype)
    return Exact(1, max(size, 1)).sqrt(bits).quantized(bits)


def appended(past: AnyTensor, new: AnyTensor, name: str) -> AnyTensor:
    if past.ndim != 4 or past.shape[:2] + past.shape[3:] != new.shape[:2] + new.shape[3:]:
        raise InvalidValueError(f"{name} of shape {past.shape} cannot precede shape {new.shape}")
    return moves.concatenated([past, new], axis=2)


def _visible(
    shape: Shape, past: int, lengths: IntList | None, left: int, right: int
) -> Integers | None:
    """Which keys lie within each query's window and its row's length; None if all do."""
    batch, _, queries, total = shape
    if lengths is None and left < 0 and (right < 0 or past + right >= total - 1):
        return None
    keys, rows = positions(total), positions(queries)[:, None]
    if lengths is None:
        return in_window(keys, rows + scalar_of(past), scalar_of(total), left, right)
    counts = moves.reshape(integer_values(lengths, "nonpad_kv_seqlen"), -1, 1, 1, 1)
    if counts.shape[0] != batch:
        raise InvalidValueError(f"nonpad_kv_seqlen must have {batch} entries")
    return in_window(keys, counts + (rows - scalar_of(queries)), counts, left, right)


@formula
def in_window(key: Ints, query: Ints, count: Ints, left: int, right: int) -> Integers:
    """Both are positions in the sequence. A `left` or `right` of -1 is no bound."""
    visible: Integers = key < count
    visible = visible & (query - key <= left) if left >= 0 else visible
    return visible & (key - query <= right) if right >= 0 else visible


def read_mask(mask: AnyTensor, shape: Shape) -> tuple[Exact, Integers | None]:
    """A mask's finite bias, and which keys it admits, unless that is all: none beyond its end."""
    missing = shape[-1] - mask.shape[-1] if mask.ndim else 0
    if missing < 0 or broadcast_shape(mask.shape[:-1], shape[:-1]) != shape[:-1]:
        raise InvalidValueError(f"a mask of shape {mask.shape} does not fit scores of {shape}")

    def padded(values: Values) -> Values:
        return moves.pad(values, [(0, missing)]) if missing else values

    if element(mask) is BOOL:
        return Exact(0), padded(integers(mask))
    bias, keep = masked_values(mask) if is_fixed(mask) else (exact(mask), None)
    if keep is None and missing:
        keep = moves.broadcast(Integers.of(np.array(True)), mask.shape[-1:])
    return padded(bias), None if keep is None else padded(keep)


def both_masks(keep: Integers | None, other: Integers | None) -> Integers | None:
    """What two masks keep. None keeps all."""
    if keep is None or other is None:
        return other if keep is None else keep
    return keep & other


def _any_in_row(keep: Integers) -> Integers:
    if not keep.shape:
        return keep
    counts = reductions.total(keep, (len(keep.shape) - 1,), keepdims=True)
    return _any_visible(counts)


@formula
def _any_visible(count: Ints) -> Integers:
    any_visible: Integers = named("any_visible", count > 0)
    return any_visible


def _by_query_head(x: AnyTensor, heads: int) -> Exact:
    """Repeat keys or values for the adjacent query heads that share them. A plan makes no copy."""
    batch, groups, *matrix = x.shape
    if groups == heads:
        return exact(x)
    once = exact(x).reshape(batch, groups, 1, *matrix)
    copies = moves.broadcast(once, (batch, groups, heads // groups, *matrix))
    return copies.reshape(batch, heads, *matrix)


def check_heads(q: AnyTensor, k: AnyTensor, v: AnyTensor) -> None:
    if not (
        q.ndim == k.ndim == v.ndim == 4
        and k.shape[:3] == v.shape[:3]
        and q.shape[::3] == k.shape[::3]
        and k.shape[1] > 0 == q.shape[1] % k.shape[1]
    ):
        raise InvalidValueError(
            f"Q, K and V of shapes {q.shape}, {k.shape} and {v.shape} do not fit each other as "
            "(batch, heads, length, size)"
        )


@planned
def attend(
    q: AnyTensor,
    k: AnyTensor,
    v: AnyTensor,
    bias: Exact,
    keep: Integers | None,
    scale: float | None,
    softcap: float = 0,
    *,
    stage: Stage | None,
    is_zero_if_blind: bool,
) -> tuple[AnyTensor, Exact | None]:
    """Attention's recipe: the rounded means of the values, and one stage of the scores, if asked.

    A blind query, which keeps no key, weighs them all alike unless its result is to be zero.
    """
    bits, heads = working_bits(q.dtype), q.shape[1]
    products = exact(q) @ moves.transpose(_by_query_head(k, heads), 0, 1, 3, 2)
    scaled = capped = named("score", (products * score_scale(scale, q.shape[3], q)).quantized(bits))
    if softcap > 0:
        cap = parameter(softcap, q)
        capped = named("softcap", approximate("tanh", scaled / cap, bits)) * cap
    scores = capped + bias
    shares = softmax(scores, (3,), q.dtype.frac_bits, keep)
    means = (Exact(shares.numerator) @ _by_query_head(v, heads)) / Exact(shares.divisor)
    if is_zero_if_blind and keep is not None:
        means = choose(_any_in_row(keep), means, 0)
    stages = {"scaled": scaled, "capped": capped, "scores": scores, "shares": shares, None: None}
    return rounded(means, q), stages[stage]


def masked_scores(scores: Exact, keep: Integers | None, like: AnyTensor) -> AnyTensor:
    """Rounded once, and minus infinity where they are not kept."""
    if keep is None:
        return rounded(scores, like)
    finite = mantissas(rounded(choose(keep, scores, 0), like))
    return wrap(element(like), with_infinities(finite, keep - 1, format_of(like.dtype)))


@operator("Attention", ATTENTION, FIXED, since=23)
@sample(KERNEL, KERNEL, KERNEL)
def attention(
    q: AnyTensor,
    k: AnyTensor,
    v: AnyTensor,
    attn_mask: AnyTensor | None = None,
    past_key: AnyTensor | None = None,
    past_value: AnyTensor | None = None,
    nonpad_kv_seqlen: IntList | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int | None = None,
    outputs: int = 1,
) -> Any:
    """Scaled dot-product attention: Y, and if asked, both caches and a stage of the scores."""
    fixed = format_among(q, k, v, past_key, past_value)
    format_among(q, attn_mask, default=fixed)
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise InvalidValueError("qk_matmul_output_mode runs from 0 to 3, and window sizes from -1")
    if is_packed := q.ndim == 3:
        q = heads_first(split_heads(q, q_num_heads, "Q"))
        k = heads_first(split_heads(k, kv_num_heads, "K"))
        v = heads_first(split_heads(v, kv_num_heads, "V"))
    check_heads(q, k, v)
    past = 0
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or nonpad_kv_seqlen is not None:
            raise InvalidValueError("give past_key with past_value, and without nonpad_kv_seqlen")
        k, v = appended(past_key, k, "past_key"), appended(past_value, v, "past_value")
        past = past_key.shape[2]

    check_size(shape := (*q.shape[:3], k.shape[2]))
    right = 0 if is_causal else right_window_size
    bias, keep = Exact(0), _visible(shape, past, nonpad_kv_seqlen, left_window_size, right)
    if attn_mask is not None:
        bias, admitted = read_mask(attn_mask, shape)
        keep = both_masks(keep, admitted)

    stage = _STAGES[int(qk_matmul_output_mode)] if outputs >= 4 else None
    y, scores = attend(q, k, v, bias, keep, scale, softcap, stage=stage, is_zero_if_blind=True)
    y = merge_heads(heads_first(y)) if is_packed else y
    if scores is None:
        return y if outputs == 1 else (y, k, v)[:outputs]
    if stage == "scores":
        return y, k, v, masked_scores(scores, keep, q)
    if stage == "shares" and keep is not None:
        scores = choose(keep, scores, 0)
    return y, k, v, rounded(scores, q)


def _turned_first(first: Exact, second: Exact, cos: Exact, sin: Exact) -> Exact:
    return cos * first - sin * second


def _turned_second(first: Exact, second: Exact, cos: Exact, sin: Exact) -> Exact:
    return sin * first + cos * second


@operator("RotaryEmbedding", ROUNDED_ONCE, FIXED, since=23)
@sample((1, 1, 1, 2), (1, 1, 1), (1, 1, 1))
def rotary_embedding(
    x: AnyTensor,
    cos_cache: AnyTensor,
    sin_cache: AnyTensor,
    position_ids: AnyTensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> AnyTensor:
    """Turn pairs of each head's features by the angles of their token's position."""
    format_among(x, cos_cache, sin_cache)
    tokens = heads_first(x) if x.ndim == 4 else split_heads(x, num_heads, "X")
    span = rotary_embedding_dim or tokens.shape[3]
    if span % 2 or not 0 <= span <= tokens.shape[3]:
        raise InvalidValueError(f"cannot pair {span} features of heads of size {tokens.shape[3]}")
    if position_ids is not None:
        ids, rows = integer_values(position_ids, "position_ids"), len(cos_cache)
        forbid(
            (ids < 0) | (ids >= rows),
            lambda index: InvalidIndexError(
                f"position {ids.item(index)} is beyond a cache of {rows} rows"
            ),
        )
        cos_cache, sin_cache = moves.gathered(cos_cache, ids), moves.gathered(sin_cache, ids)
    wanted = (*tokens.shape[:2], span // 2)
    if sin_cache.shape != cos_cache.shape or cos_cache.shape not in (wanted, (1, *wanted[1:])):
        raise InvalidValueError(
            f"the angles have shapes {cos_cache.shape} and {sin_cache.shape}, but need {wanted}"
        )
    firsts = slice(0, span, 2) if interleaved else slice(span // 2)
    seconds = slice(1, span, 2) if interleaved else slice(span // 2, span)
    operands = (
        tokens[..., firsts],
        tokens[..., seconds],
        cos_cache[:, :, None],
        sin_cache[:, :, None],
    )
    halves = pointwise(_turned_first, *operands), pointwise(_turned_second, *operands)
    if interleaved:
        parts = [moves.stack(halves, -1).reshape(*tokens.shape[:3], span)]
    else:
        parts = list(halves)
    turned = moves.concatenated([*parts, tokens[..., span:]], -1)
    return heads_first(turned) if x.ndim == 4 else merge_heads(turned)
