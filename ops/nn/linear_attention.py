"""Linear attention, which carries a matrix of key-value sums from token to token."""

from typing import Any

import numpy as np

from fixtensor.engine.calls import Operands
from fixtensor.engine.scans import States, scan
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.nn.attention import score_scale, split_heads
from fixtensor.ops.registry import FIXED, operator
from fixtensor.ops.specifications.sequences import LINEAR_ATTENTION
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.recipes import (
    carried,
    format_among,
    masked_values,
    working_bits,
    zeros,
)
from fixtensor.tensor.operands import exact, rounded
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["linear_attention"]


def _gate(
    values: AnyTensor | None, name: str, is_used: bool, shapes: dict[Shape, Shape]
) -> AnyTensor | None:
    """`shapes` maps each shape that the gate may have to the one in which it broadcasts."""
    if (values is not None) != is_used:
        raise InvalidValueError(f"this update_rule {'needs' if is_used else 'takes no'} {name}")
    if values is None:
        return None
    if values.shape not in shapes:
        raise InvalidValueError(f"{name} must have a shape in {list(shapes)}, not {values.shape}")
    return values.reshape(shapes[values.shape])


def _decay_factors(decay: AnyTensor, bits: int) -> Exact:
    logs, keep = masked_values(decay)
    return choose(1 if keep is None else keep, approximate("exp", logs, bits), 0)


def _step(setting: tuple[int, bool], row: Operands, states: States) -> tuple[States, States]:
    (bits, keeps_states), (query, key, value, factor, rate), (state,) = setting, row, states
    state = state if factor is None else state * factor
    update = value[:, :, None]
    if rate is not None:
        update = rate * (update - key[:, :, None] @ state)
    state = carried(state + key[:, :, :, None] * update, bits)
    return (query @ state, state) if keeps_states else (query @ state,), (state,)


@operator("LinearAttention", LINEAR_ATTENTION, FIXED, since=27)
@sample(*[(1, 2, 1)] * 3, q_num_heads=1, kv_num_heads=1, update_rule="linear")
def linear_attention(
    query: AnyTensor,
    key: AnyTensor,
    value: AnyTensor,
    past_state: AnyTensor | None = None,
    decay: AnyTensor | None = None,
    beta: AnyTensor | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    outputs: int = 2,
) -> Any:
    """Recurrent linear attention: the output, the last state, and if asked, every state."""
    bits = working_bits(format_among(query, key, value, past_state, decay, beta))
    one_of(update_rule, "update_rule", ("linear", "gated", "delta", "gated_delta"))
    q, k = split_heads(query, q_num_heads, "query"), split_heads(key, kv_num_heads, "key")
    v = split_heads(value, v_num_heads or kv_num_heads, "value")
    batch, steps, heads, value_size = v.shape
    key_size, tokens = k.shape[3], (batch, steps)
    if q.shape[:2] != tokens or k.shape[:2] != tokens or q.shape[3] != key_size:
        raise InvalidValueError(f"the heads' shapes {q.shape}, {k.shape} and {v.shape} do not fit")
    if heads % kv_num_heads or q_num_heads % kv_num_heads or (v_num_heads and q.shape != k.shape):
        raise InvalidValueError("either query heads or value heads may be a multiple of key heads")
    if v_num_heads:
        shared = np.arange(heads) // (heads // kv_num_heads)
        q, k = q[:, :, shared], k[:, :, shared]

    per_head: dict[Shape, Shape] = {(*tokens, heads): (*tokens, heads, 1, 1)}
    per_key: dict[Shape, Shape] = {(*tokens, heads * key_size): (*tokens, heads, key_size, 1)}
    for_all: dict[Shape, Shape] = {(*tokens, 1): (*tokens, 1, 1, 1)}
    decay = _gate(decay, "decay", "gated" in update_rule, per_head | per_key)
    beta = _gate(beta, "beta", "delta" in update_rule, for_all | per_head)
    factors = None if decay is None else _decay_factors(decay, bits)
    rates = None if beta is None else exact(beta)

    shape = (batch, heads, key_size, value_size)
    check_size((max(steps, 1) if outputs > 2 else 1, *shape))
    if past_state is not None and past_state.shape != shape:
        raise InvalidValueError(f"past_state must have shape {shape}, not {past_state.shape}")
    state = (zeros(*shape) if past_state is None else exact(past_state)).quantized(bits)
    queries = exact(q).reshape(*tokens, heads, q.shape[2] // heads, key_size)
    sequences = tuple(
        None if x is None else moves.move_axis(x, 1, 0)
        for x in (queries, exact(k), exact(v), factors, rates)
    )
    nothing = queries[:, :0] @ state[:, None], state[:, None][:, :0]
    pieces, (state,) = scan(_step, (bits, outputs > 2), sequences, (state,))
    readings, *history = (
        moves.concatenated([empty, *(moves.move_axis(piece[i], 0, 1) for piece in pieces)], axis=1)
        for i, empty in enumerate(nothing[: 1 + (outputs > 2)])
    )

    output = rounded(readings * score_scale(scale or None, key_size, query), query)
    output = output.reshape(*tokens, q.shape[2] * value_size)
    if outputs == 1:
        return output
    return output, *(rounded(x, query) for x in (state, *history))
