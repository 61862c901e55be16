"""A traced formula as a flat list of instructions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.compiler.storage import (
    storage_for,
    to_storage,
)
from fixtensor.fixedpoint.compiler.symbol import Symbol
from fixtensor.fixedpoint.shapes import Array, DType

Lowerings = Mapping[str, Callable[..., Symbol]]
Outputs = tuple[list[Array], list[int]]  # and the bit length of the largest magnitude in each


class Table:
    """Constant integers that a formula can index. Tables are told apart by identity."""

    def __init__(self, values: Sequence[int] | Array) -> None:
        entries = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
        self.low, self.high = int(entries.min()), int(entries.max())
        self.array = to_storage(entries, storage_for(max(-self.low, self.high).bit_length()))


class Instruction(NamedTuple):
    op: str
    args: tuple[int, ...]  # positions of earlier steps
    width: int
    detail: Any


class Input(NamedTuple):
    storage: DType
    low: int
    high: int


@dataclass(frozen=True)
class Formula:
    inputs: Mapping[int, Input]  # those that it reads, by position
    instructions: tuple[Instruction, ...]
    outputs: tuple[tuple[int, DType], ...]  # a step, and how its values are stored
    fault: int | None  # a step that is non-zero where the formula forbids its input
    tables: tuple[Table, ...]

    @cached_property
    def width(self) -> int:
        return max((step.width for step in self.instructions), default=0)


def linearize(outputs: Sequence[Symbol], fault: Symbol | None, lowerings: Lowerings) -> Formula:
    """Order the steps that the outputs need, each once, rewriting those named in `lowerings`."""
    steps: dict[Instruction, int] = {}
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
        step = Instruction(op, tuple(positions[id(arg)] for arg in args), symbol.width, detail)
        positions[id(pending.pop())] = steps.setdefault(step, len(steps))

    return Formula(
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
