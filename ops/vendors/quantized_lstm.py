"""ONNX Runtime's LSTM with quantised weights, which quantises what it multiplies them by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fixtensor.engine.calls import Operands
from fixtensor.engine.scans import States, scan
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.ops.nn.recurrent import Direction, lstm_layer
from fixtensor.ops.quantized.linear import (
    Scale,
    ZeroPoint,
    exact_codes,
    exact_scales,
    exact_zero_point,
)
from fixtensor.ops.registry import FIXED, MICROSOFT_DOMAIN, operator
from fixtensor.ops.specifications.vendors import DYNAMICALLY_QUANTIZED_LSTM
from fixtensor.ops.support.arguments import IntList
from fixtensor.ops.support.recipes import format_among, zeros
from fixtensor.tensor.tensor import AnyTensor

_HIGHEST_CODE = 255


def _per_column(values: Exact, name: str, codes: Exact | AnyTensor) -> Exact:
    """A scale or zero point, with a row for each direction."""
    if len(codes.shape) != 3 or values.shape not in (codes.shape[:1], codes.shape[::2]):
        raise InvalidValueError(
            f"{name} of shape {values.shape} does not fit weights of shape {codes.shape}; give "
            "one for each direction, or for each of its columns"
        )
    return values if len(values.shape) == 2 else values[:, None]


@once_per_constant
def _centred_rows(codes: Exact, zero: Exact, name: str) -> Exact:
    """The weights less their zero points, in the layout of ONNX's LSTM."""
    return moves.transpose(codes - _per_column(zero, name, codes)[:, None], 0, 2, 1)


def _quantized_product(x: Exact, weights: Exact, scales: Exact, bits: int) -> Exact:
    """x @ (weights scales), after x is quantised to 8 bits that span its values and zero."""
    if 0 in x.shape:
        return zeros(*x.shape[:-1], weights.shape[1])
    axes = tuple(range(len(x.shape)))
    low = x.extreme("min", axes, keepdims=True).minimum(0)
    span = x.extreme("max", axes, keepdims=True).maximum(0) - low
    span = choose(span == 0, 1, span)
    zero = (-low * _HIGHEST_CODE / span).quantized(0)
    steps = (x * _HIGHEST_CODE / span).quantized(0).maximum(-zero).minimum(_HIGHEST_CODE - zero)
    if getattr(steps.numerator.recorder, "is_for_runs", False):  # it changes only a plan's bounds
        steps = steps.maximum(-_HIGHEST_CODE).minimum(_HIGHEST_CODE)
    sums: Exact = steps @ weights
    return (sums * span * scales / _HIGHEST_CODE).quantized(bits)


@dataclass(frozen=True, eq=False)
class _QuantizedDirection(Direction):
    input_scales: Exact
    recurrence_scales: Exact

    def recur(self, hidden: Exact, first: int, last: int) -> Exact:
        """LSTM takes all of its gates at once."""
        weights, scales = self.recurrence, self.recurrence_scales[self.number]
        return _quantized_product(hidden, weights, scales, self.bits) + self.bias

    def step(self, row: Operands, states: States) -> tuple[States, States]:
        """The first state is the last output, which is what the gates see."""
        (sums, is_live), (output, hidden, memory) = row, states
        pairs = zip(self.following(sums, (output, memory)), (hidden, memory), strict=True)
        hidden, memory = (choose(is_live, *pair) for pair in pairs)
        output = choose(is_live, hidden, 0)
        return (output,), (output, hidden, memory)

    def scan(
        self, x: Exact, states: States, lengths: Integers | None, backward: bool
    ) -> tuple[Exact, States]:
        """Rows share a scale, and as in ONNX Runtime they start together in either direction."""
        steps, batch, _ = x.shape
        ends = np.full((batch, 1), steps) if lengths is None else lengths.array
        longest, times = int(ends.max(initial=0)), np.arange(steps)[:, None]
        order = np.where(backward & (times < ends.T), ends.T - 1 - times, times)  # its own inverse
        weights, scales = self.weights, self.input_scales[self.number]
        sums = _quantized_product(x[:longest], weights, scales, self.bits) + self.input_bias
        rows, are_live = np.arange(batch), Integers.of(times[:longest, None] < ends)
        sequences = sums[order[:longest], rows], are_live
        pieces, states = scan(_QuantizedDirection.step, self, sequences, (states[0], *states))
        history = [output for (output,) in pieces]
        outputs = moves.concatenated([*history, zeros(steps - longest, batch, self.size)])
        return outputs[order, rows], tuple(choose(Integers.of(ends > 0), x, 0) for x in states[1:])


@operator(
    "DynamicQuantizeLSTM",
    DYNAMICALLY_QUANTIZED_LSTM,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    parameters=("w_scale", "r_scale"),
)
def dynamic_quantize_lstm(
    x: AnyTensor,
    w: AnyTensor,
    r: AnyTensor,
    b: AnyTensor | None,
    sequence_lens: IntList | None,
    initial_h: AnyTensor | None,
    initial_c: AnyTensor | None,
    p: AnyTensor | None,
    w_scale: Scale,
    w_zero_point: ZeroPoint,
    r_scale: Scale,
    r_zero_point: ZeroPoint,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    outputs: int = 3,
) -> Any:
    """LSTM whose W and R are quantised, and have a column for each gate's unit."""
    input_scales, recurrence_scales = exact_scales(format_among(x), w_scale, r_scale)
    weights = _centred_rows(exact_codes(w), exact_zero_point(w_zero_point), "W_zero_point")
    recurrence = _centred_rows(exact_codes(r), exact_zero_point(r_zero_point), "R_zero_point")
    return lstm_layer(
        (x, weights, recurrence, b),
        sequence_lens,
        (initial_h, initial_c),
        p,
        input_forget,
        outputs,
        partial(
            _QuantizedDirection,
            input_scales=_per_column(input_scales, "W_scale", w),
            recurrence_scales=_per_column(recurrence_scales, "R_scale", r),
        ),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
    )
