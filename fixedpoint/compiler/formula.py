"""A traced formula as a flat list of steps, and the plain way to run one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.compiler.storage import (
    Array,
    DType,
    Shape,
    magnitude_bits,
    storage_for,
    to_objects,
    to_storage,
)
from fixtensor.fixedpoint.compiler.symbol import Symbol

Lowerings = Mapping[str, Callable[..., Symbol]]
Outputs = tuple[list[Array], list[int]]  # and the bit length of the largest magnitude in each


class Table:
    """Constant integers that a formula can index. Tables are told apart by identity."""

    def __init__(self, values: Sequence[int] | Array) -> None:
        entries = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
        self.low, self.high = int(entries.min()), int(entries.max())
        self.array = to_storage(entries, storage_for(max(-self.low, self.high).bit_length()))


class Step(NamedTuple):
    op: str
    args: tuple[int, ...]  # positions of earlier steps
    width: int
    detail: Any


class Input(NamedTuple):
    storage: DType
    low: int
    high: int


@dataclass(frozen=True)
class Program:
    inputs: Mapping[int, Input]  # those that it reads, by position
    steps: tuple[Step, ...]
    outputs: tuple[tuple[int, DType], ...]  # a step, and how its values are stored
    fault: int | None  # a step that is non-zero where the formula forbids its input
    tables: tuple[Table, ...]

    @cached_property
    def width(self) -> int:
        return max((step.width for step in self.steps), default=0)


def linearize(outputs: Sequence[Symbol], fault: Symbol | None, lowerings: Lowerings) -> Program:
    """Order the steps that the outputs need, each once, rewriting those named in `lowerings`."""
    steps: dict[Step, int] = {}
    inputs: dict[int, Input] = {}
    tables: dict[Table, int] = {}
    positions: dict[int, int] = {}
    rewritten: dict[int, Symbol] = {}

    # Not recursive: a recipe can be thousands of steps deep.
    pending = [*outputs, *([] if fault is None else [fault])]
    while pending:
        symbol = pending[-1]
        if symbol.op in lowerings and id(symbol) not in rewritten:
            rewritten[id(symbol)] = lowerings[symbol.op](*symbol.args)
        is_rewritten = id(symbol) in rewritten
        args = (rewritten[id(symbol)],) if is_rewritten else symbol.args
        missing = [arg for arg in args if id(arg) not in positions]
        if missing:
            pending += missing
            continue
        detail: Any = symbol.detail
        if symbol.op == "input":
            inputs[detail[0]] = Input(detail[1], symbol.low, symbol.high)
        if isinstance(detail, Table):
            detail = (tables.setdefault(detail, len(tables)), detail.array.dtype, len(detail.array))
        op = "narrow" if is_rewritten else symbol.op
        if op == "narrow" and not lowerings:
            detail = (symbol.low, symbol.high)
        step = Step(op, tuple(positions[id(arg)] for arg in args), symbol.width, detail)
        positions[id(pending.pop())] = steps.setdefault(step, len(steps))

    return Program(
        inputs,
        tuple(steps),
        tuple((positions[id(symbol)], _storage_of(symbol)) for symbol in outputs),
        None if fault is None else positions[id(fault)],
        tuple(tables),
    )


def _storage_of(symbol: Symbol) -> DType:
    if symbol.op == "store":
        assert isinstance(symbol.detail, np.dtype)
        return symbol.detail
    return np.dtype(bool) if symbol.is_truth else storage_for(symbol.bits)


RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}

_MEANINGS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "bit_length": np.frompyfunc(int.bit_length, 1, 1),
    "isqrt": np.frompyfunc(math.isqrt, 1, 1),
    "store": np.asarray,
}


def interpret(program: Program, inputs: Sequence[Array], shape: Shape) -> Outputs | None:
    """Run a program step by step: the model that compiled kernels must match.

    Returns None if the formula forbids these inputs.
    """
    values, is_void = evaluate(program, inputs)
    if program.fault is not None and 0 not in shape and values[program.fault].any():
        return None
    assert not is_void.any(), "false bound"
    arrays = [_spread(to_storage(values[i], storage), shape) for i, storage in program.outputs]
    return arrays, [magnitude_bits(values[i]) for i, _ in program.outputs]


def evaluate(program: Program, inputs: Sequence[Array]) -> tuple[list[Array], Array]:
    """Every step's values, and which elements break a bound that the formula states."""
    is_void: Any = np.False_
    carrier = np.dtype(np.int64 if program.width <= 64 else object)

    def load(array: Array) -> Array:
        # At least 1-d, or NumPy would turn Python ints into its own scalars.
        array = np.atleast_1d(array)
        return to_objects(array) if carrier.kind == "O" or array.dtype.kind == "V" else array

    values: list[Array] = []
    for op, args, _, detail in program.steps:
        operands = [values[arg] for arg in args]
        if op == "input":
            value = load(inputs[detail[0]])
        elif op == "constant":
            value = np.array([detail], dtype=carrier)
        elif op == "compare":
            value = RELATIONS[detail](*operands).view(np.int8)
        elif op == "lookup":
            rows = operands[0].astype(np.intp)
            value = load(program.tables[detail[0]].array.take(rows, mode="clip"))
        elif op == "narrow":
            value, (low, high) = operands[0], detail
            if value.size and not low <= value.min() <= value.max() <= high:
                is_void = is_void | (value < low) | (value > high)
                value = value.clip(low, high)
        else:
            value = _MEANINGS[op](*operands)
        values.append(value.astype(carrier, copy=False))
    return values, is_void


def _spread(array: Array, shape: Shape) -> Array:
    if array.shape == shape or not shape:
        return array.reshape(shape)
    return np.broadcast_to(array, shape).copy()
