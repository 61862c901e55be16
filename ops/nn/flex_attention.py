"""Attention whose scores and probabilities pass through the user's own functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.roots import over_root
from fixtensor.ops.facts.samples import KERNEL, sample
from fixtensor.ops.nn.attention import check_heads
from fixtensor.ops.nn.softmax import softmax
from fixtensor.ops.registry import FIXED, operator
from fixtensor.ops.specifications.sequences import FLEX_ATTENTION
from fixtensor.tensor.operands import (
    computed,
    element,
    exact,
    fixed_format_of,
    parameter,
)
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["flex_attention"]


@operator("FlexAttention", FLEX_ATTENTION, FIXED, domain="ai.onnx.preview")
@sample(KERNEL, KERNEL, KERNEL)
def flex_attention(
    q: AnyTensor,
    k: AnyTensor,
    v: AnyTensor,
    *,
    scale: float | None = None,
    score_mod: Callable[[AnyTensor], Any] | None = None,
    prob_mod: Callable[[AnyTensor], Any] | None = None,
    softmax_precision: int | None = None,
) -> AnyTensor:
    """Each input is (batch, heads, length, size); neighbouring query heads may share a key head."""
    kind, frac_bits = element(q, k, v), fixed_format_of(q).frac_bits
    check_heads(q, k, v)
    if (group := q.shape[1] // k.shape[1]) != 1:
        k, v = (moves.gathered(x, np.arange(q.shape[1]) // group, axis=1) for x in (k, v))
    sums = kind.matrix_sums(exact(q), exact(k.transpose(0, 1, 3, 2)), current_arithmetic())
    if scale is None:
        scores = computed(over_root, sums, Exact(q.shape[3]), frac_bits, like=q)
    else:
        scores = computed(Exact.__mul__, sums, parameter(scale, q), like=q)
    return _modified(softmax(_modified(scores, score_mod)), prob_mod) @ v


def _modified(values: AnyTensor, modifier: Callable[[AnyTensor], Any] | None) -> AnyTensor:
    if modifier is None:
        return values
    result = modifier(values)
    changed: AnyTensor = result[0] if isinstance(result, tuple) and len(result) == 1 else result
    element(changed, values)
    if changed.shape != values.shape:
        raise InvalidValueError(f"a modifier must keep shape {values.shape}, not {changed.shape}")
    return changed
