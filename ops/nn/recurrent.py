"""Recurrent layers. From the first step to the last, the state keeps 16 extra bits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fixtensor.engine.calls import Operands
from fixtensor.engine.scans import States, scan
from fixtensor.engine.sums_of_products import exact_matrix_sums
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Composite, NotRecordableError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.program.recording import recorder_among
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts import factors, rows
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.registry import FIXED, operator
from fixtensor.ops.specifications.sequences import (
    GATED_RECURRENCE,
    LONG_SHORT_TERM_MEMORY,
    RECURRENCE,
)
from fixtensor.ops.support.arguments import IntList, float32, int_list, integer_values, one_of
from fixtensor.ops.support.recipes import carried, format_among, working_bits, zeros
from fixtensor.ops.support.weights import in_one_unit
from fixtensor.tensor.operands import data, exact, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = ["gru", "lstm", "rnn"]


Inputs: TypeAlias = tuple[AnyTensor, AnyTensor | Exact, AnyTensor | Exact, AnyTensor | None]
# A function from the direction, this step's input sums and the states, to the next states; and the
# arguments that it takes before those.
Cell: TypeAlias = tuple[Any, ...]


class _Definition(NamedTuple):
    formula: Callable[..., Exact]
    """Takes x, the working bits, and then alpha and beta if it has them."""
    defaults: tuple[float, ...] = ()


def _elu(x: Exact, bits: int, alpha: Exact) -> Exact:
    return x.maximum(0) + alpha * approximate("expm1", x.minimum(0), bits)


_ACTIVATIONS = {
    "Relu": _Definition(lambda x, _: x.maximum(0)),
    "Tanh": _Definition(lambda x, bits: approximate("tanh", x, bits)),
    "Sigmoid": _Definition(lambda x, bits: approximate("sigmoid", x, bits)),
    "Affine": _Definition(lambda x, _, alpha, beta: alpha * x + beta, (1, 0)),
    "LeakyRelu": _Definition(lambda x, _, alpha: choose(x < 0, alpha * x, x), (0.01,)),
    "ThresholdedRelu": _Definition(lambda x, _, alpha: choose(x < alpha, 0, x), (1,)),
    "ScaledTanh": _Definition(
        lambda x, bits, alpha, beta: alpha * approximate("tanh", beta * x, bits), (1, 1)
    ),
    "HardSigmoid": _Definition(
        lambda x, _, alpha, beta: (alpha * x + beta).maximum(0).minimum(1), (0.2, 0.5)
    ),
    "Elu": _Definition(_elu, (1,)),
    "Softsign": _Definition(lambda x, _: x / (abs(x) + 1)),
    "Softplus": _Definition(lambda x, bits: approximate("softplus", x, bits)),
}
_SPELLINGS = {name.lower(): name for name in _ACTIVATIONS}


@dataclass(frozen=True, eq=False)
class _Record(Composite):
    def parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True, eq=False)
class Activation(_Record):
    name: str
    constants: tuple[Exact, ...]
    bound: Exact | None
    bits: int

    def __call__(self, x: Exact) -> Exact:
        clipped = x if self.bound is None else x.minimum(self.bound).maximum(-self.bound)
        formula = _ACTIVATIONS[self.name].formula
        return formula(clipped, self.bits, *self.constants).quantized(self.bits)


def _activation(
    name: str, supplies: Sequence[Iterator[float]], clip: float | None, like: AnyTensor
) -> Activation:
    """An activation takes the next alpha, and the next beta, only if it has one."""
    name = one_of(_SPELLINGS.get(name.lower(), name), "an activation", list(_ACTIVATIONS))
    defaults = _ACTIVATIONS[name].defaults
    taken = [next(supply, float32(x)) for supply, x in zip(supplies, defaults, strict=False)]
    constants = tuple(parameter(value, like) for value in taken)
    bound = None if clip is None else parameter(clip, like)
    return Activation(name, constants, bound, working_bits(like.dtype))


@once_per_constant
def _columns(weights: Exact, direction: int) -> Exact:
    return moves.dense(moves.transpose(weights[direction], 1, 0))


@once_per_constant
def _some_columns(matrix: Exact, start: int, stop: int) -> Exact:
    return matrix if stop - start == matrix.shape[1] else matrix[:, start:stop]


@dataclass(frozen=True, eq=False)
class Direction(_Record):
    """One direction's share of a layer. Its matrices' columns have the gates in ONNX's order."""

    number: int
    size: int
    weights: Exact
    input_bias: Exact
    recurrence: Exact
    bias: Exact
    """That of the recurrence alone."""
    activations: tuple[Activation, ...]
    bits: int
    cell: Cell

    def gate(self, values: Exact, gate: int) -> Exact:
        return values[..., gate * self.size : (gate + 1) * self.size]

    def recur(self, hidden: Exact, first: int, last: int) -> Exact:
        start, stop = first * self.size, (last + 1) * self.size
        sums: Exact = hidden @ _some_columns(self.recurrence, start, stop) + self.bias[start:stop]
        return sums

    def following(self, sums: Exact, states: States) -> States:
        function, *arguments = self.cell
        return tuple(
            carried(state, self.bits) for state in function(*arguments, self, sums, *states)
        )

    def step(self, row: Operands, states: States) -> tuple[States, States]:
        sums, is_live = row
        following = self.following(sums, states)
        if is_live is None:
            return following[:1], following
        states = tuple(choose(is_live, *pair) for pair in zip(following, states, strict=True))
        return (choose(is_live, states[0], 0),), states

    def scan(
        self, x: Exact, states: States, lengths: Integers | None, backward: bool
    ) -> tuple[Exact, States]:
        """Return all hidden states and the last states. Past its length a row rests, giving 0."""
        sums = exact_matrix_sums(x, self.weights) + self.input_bias
        times, order = np.arange(x.shape[0]), slice(None, None, -1 if backward else 1)
        are_live = None if lengths is None else lengths > Integers.of(times[order, None, None])
        pieces, states = scan(Direction.step, self, (sums[order], are_live), states)
        history = [hidden for (hidden,) in pieces]
        if lengths is not None:
            states = tuple(choose(lengths > 0, state, 0) for state in states)
        return moves.concatenated([states[0][None][:0], *history], axis=0)[order], states


def _checked(tensor: AnyTensor | Exact | None, name: str, shape: Shape) -> Exact:
    if tensor is None:
        return zeros(*shape)
    if tensor.shape != shape:
        raise InvalidValueError(f"{name} must have shape {shape}, not {tensor.shape}")
    return in_one_unit(exact(tensor))


def _lengths(sequence_lens: IntList, steps: int, batch: int) -> Integers:
    if isinstance(sequence_lens, Tensor) and sequence_lens.shape == (batch,):
        given = integer_values(sequence_lens, "sequence_lens")
        if given.recorder and given.recorder.is_for_proofs:
            return given.recorder.checked(given, 0, steps, InvalidValueError)[:, None]
    lengths = np.array(int_list(sequence_lens, "sequence_lens"), np.int64)
    if len(lengths) != batch or ((lengths < 0) | (lengths > steps)).any():
        raise InvalidValueError(f"sequence_lens must be {batch} integers from 0 to {steps}")
    return Integers.of(lengths[:, None])


def _layer(
    cell: Cell,
    gates: int,
    default_activations: tuple[str, ...],
    inputs: Inputs,
    sequence_lens: IntList | None,
    initial: tuple[AnyTensor | None, ...],
    outputs: int,
    make_direction: Callable[..., Direction] = Direction,
    /,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> Any:
    x, w, r, b = inputs
    bits = working_bits(format_among(*inputs, *initial))
    given = tuple(data(part) if isinstance(part, Tensor) else part for part in (*inputs, *initial))
    if (recorder := recorder_among(given)) and recorder.is_for_runs:
        raise NotRecordableError(recorder)  # unrolled, it would be a new program for each length
    one_of(direction, "direction", ("forward", "reverse", "bidirectional"))
    if x.ndim != 3 or len(r.shape) != 3:
        raise InvalidValueError(f"X and R must have three axes, not shapes {x.shape} and {r.shape}")
    if clip is not None and clip < 0:
        raise InvalidValueError(f"clip must not be negative, but is {clip}")
    x = x.transpose(1, 0, 2) if layout else x
    steps, batch, features = x.shape
    ways = 2 if direction == "bidirectional" else 1
    size = r.shape[2] if hidden_size is None else hidden_size
    width = gates * size
    weights = _checked(w, "W", (ways, width, features))
    recurrence = _checked(r, "R", (ways, width, size))
    check_size((max(steps, 1), ways, batch, width))
    biases = _checked(b, "B", (ways, 2 * width))
    lengths = None if sequence_lens is None else _lengths(sequence_lens, steps, batch)
    state_shape = (batch, ways, size) if layout else (ways, batch, size)
    starts = [_checked(state, "an initial state", state_shape).quantized(bits) for state in initial]

    count, names = len(default_activations), activations or default_activations * ways
    if len(names) not in (count * ways, count * 2):
        raise InvalidValueError(f"expected {count * ways} activations, not {list(names)}")
    supplies = iter(activation_alpha), iter(activation_beta)
    functions = tuple(_activation(name, supplies, clip, x) for name in names)

    results = []
    for i in range(ways):
        shares = _columns(weights, i), biases[i, :width], _columns(recurrence, i), biases[i, width:]
        way = make_direction(i, size, *shares, functions[i * count :], bits, cell)
        states = tuple(start[:, i] if layout else start[i] for start in starts)
        history, states = way.scan(exact(x), states, lengths, i == 1 or direction == "reverse")
        results.append((history[:, None], *(state[None] for state in states)))

    def output(parts: Sequence[Exact]) -> AnyTensor:
        tensor = rounded(moves.concatenated(parts, axis=-3), x)
        batch_first = (2, 0, 1, 3) if tensor.ndim == 4 else (1, 0, 2)
        return tensor.transpose(batch_first) if layout else tensor

    wanted = tuple(output(parts) for parts in list(zip(*results, strict=True))[:outputs])
    return wanted[0] if outputs == 1 else wanted


def _simple_cell(way: Direction, sums: Exact, hidden: Exact) -> States:
    return (way.activations[0](sums + way.recur(hidden, 0, 0)),)


def _gated_cell(is_linear_first: bool, way: Direction, sums: Exact, hidden: Exact) -> States:
    f, g = way.activations[:2]
    gates = f(sums[:, : 2 * way.size] + way.recur(hidden, 0, 1))
    update, reset = way.gate(gates, 0), way.gate(gates, 1)
    recalled = (
        reset * way.recur(hidden, 2, 2) if is_linear_first else way.recur(reset * hidden, 2, 2)
    )
    return ((1 - update) * g(way.gate(sums, 2) + recalled) + update * hidden,)


def _memory_cell(
    peepholes: Exact | None,
    is_coupled: bool,
    way: Direction,
    sums: Exact,
    hidden: Exact,
    memory: Exact,
) -> States:
    f, g, h = way.activations[:3]
    sums = sums + way.recur(hidden, 0, 3)

    def opening(gate: int, seen: Exact) -> Exact:
        if peepholes is None:
            return f(way.gate(sums, gate))
        return f(way.gate(sums, gate) + way.gate(peepholes[way.number], gate) * seen)

    admit = opening(0, memory)
    retain = 1 - admit if is_coupled else opening(2, memory)
    memory = carried(retain * memory + admit * g(way.gate(sums, 3)), way.bits)
    return opening(1, memory) * h(memory), memory


@operator("RNN", RECURRENCE, FIXED, since=7, rows=rows.recurrent, factors=factors.RECURRENT)
@sample((2, 1, 1), (1, 1, 1), (1, 1, 1), hidden_size=1)
def rnn(
    x: AnyTensor,
    w: AnyTensor | Exact,
    r: AnyTensor | Exact,
    b: AnyTensor | None = None,
    sequence_lens: IntList | None = None,
    initial_h: AnyTensor | None = None,
    *,
    outputs: int = 2,
    **attributes: Any,
) -> Any:
    """A simple recurrent layer: Y and Y_h.

    `attributes` are activations, activation_alpha, activation_beta, clip, direction, hidden_size
    and layout, as in ONNX.
    """
    cell, inputs = (_simple_cell,), (x, w, r, b)
    return _layer(cell, 1, ("Tanh",), inputs, sequence_lens, (initial_h,), outputs, **attributes)


@operator("GRU", GATED_RECURRENCE, FIXED, since=7, rows=rows.recurrent, factors=factors.RECURRENT)
@sample((2, 1, 1), (1, 3, 1), (1, 3, 1), hidden_size=1)
def gru(
    x: AnyTensor,
    w: AnyTensor | Exact,
    r: AnyTensor | Exact,
    b: AnyTensor | None = None,
    sequence_lens: IntList | None = None,
    initial_h: AnyTensor | None = None,
    *,
    linear_before_reset: int = 0,
    outputs: int = 2,
    **attributes: Any,
) -> Any:
    """A layer of gated recurrent units: Y and Y_h. `attributes` are those of `rnn`."""
    cell = _gated_cell, bool(linear_before_reset)
    inputs, defaults = (x, w, r, b), ("Sigmoid", "Tanh")
    return _layer(cell, 3, defaults, inputs, sequence_lens, (initial_h,), outputs, **attributes)


@operator(
    "LSTM", LONG_SHORT_TERM_MEMORY, FIXED, since=7, rows=rows.recurrent, factors=factors.RECURRENT
)
@sample((2, 1, 1), (1, 4, 1), (1, 4, 1), hidden_size=1)
def lstm(
    x: AnyTensor,
    w: AnyTensor | Exact,
    r: AnyTensor | Exact,
    b: AnyTensor | None = None,
    sequence_lens: IntList | None = None,
    initial_h: AnyTensor | None = None,
    initial_c: AnyTensor | None = None,
    p: AnyTensor | Exact | None = None,
    *,
    input_forget: int = 0,
    outputs: int = 3,
    **attributes: Any,
) -> Any:
    """A long short-term memory layer: Y, Y_h and Y_c. `attributes` are those of `rnn`."""
    inputs, initial = (x, w, r, b), (initial_h, initial_c)
    return lstm_layer(
        inputs, sequence_lens, initial, p, input_forget, outputs, Direction, **attributes
    )


def lstm_layer(
    inputs: Inputs,
    sequence_lens: IntList | None,
    initial: tuple[AnyTensor | None, ...],
    p: AnyTensor | Exact | None,
    input_forget: int,
    outputs: int,
    make_direction: Callable[..., Direction],
    /,
    **attributes: Any,
) -> Any:
    """Run LSTM's cell in directions of this kind."""
    x, _, r, _ = inputs
    format_among(x, p)
    peepholes = None if p is None else _checked(p, "P", (*r.shape[:1], 3 * r.shape[-1]))
    cell, defaults = (_memory_cell, peepholes, bool(input_forget)), ("Sigmoid", "Tanh", "Tanh")
    return _layer(
        cell, 4, defaults, inputs, sequence_lens, initial, outputs, make_direction, **attributes
    )
