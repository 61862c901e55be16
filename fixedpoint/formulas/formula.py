"""A traced formula as a flat list of instructions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.formulas.storage import (
    MAGIC_BITS,
    storage_for,
    to_storage,
)
from fixtensor.fixedpoint.formulas.symbol import Op, Symbol, lift, narrow
from fixtensor.fixedpoint.shapes import Array, DType

Lowerings = Mapping[str, Callable[..., Symbol]]
Outputs = tuple[list[Array], list[int]]  # and the bit length of the largest magnitude in each

MODULAR = ("add", "sub", "mul", "and", "or", "xor")  # the low words depend only on low words


class LookupTable:
    """Constant integers that a formula can index. Tables are told apart by identity."""

    def __init__(self, values: Sequence[int] | Array) -> None:
        entries = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
        self.low, self.high = int(entries.min()), int(entries.max())
        self.array = to_storage(entries, storage_for(max(-self.low, self.high).bit_length()))


class Instruction(NamedTuple):
    op: Op
    args: tuple[int, ...]  # positions of earlier steps
    width: int
    detail: Any


class Input(NamedTuple):
    storage: DType
    low: int
    high: int

    def symbol(self, position: int) -> Symbol:
        is_small = self.storage.kind == "f" and self.high.bit_length() <= MAGIC_BITS
        return Symbol("input", (), self.low, self.high, (position, self.storage, is_small))


@dataclass(frozen=True)
class Formula:
    inputs: Mapping[int, Input]  # those that it reads, by position
    instructions: tuple[Instruction, ...]
    outputs: tuple[tuple[int, DType], ...]  # a step, and how its values are stored
    fault: int | None  # a step that is non-zero where the formula forbids its input
    tables: tuple[LookupTable, ...]
    arguments: tuple[int, ...] = ()  # numbers that its kernel reads from the last table

    @cached_property
    def width(self) -> int:
        return max((step.width for step in self.instructions), default=0)


def linearize(outputs: Sequence[Symbol], fault: Symbol | None, lowerings: Lowerings) -> Formula:
    """Order the instructions that the outputs need, each once, rewriting those in `lowerings`.

    What the intervals decide is left out, such as the rules for infinity where none can occur.
    """
    instructions: dict[Instruction, int] = {}
    inputs: dict[int, Input] = {}
    tables: dict[LookupTable, int] = {}
    positions: dict[int, int] = {}
    stand_ins: dict[int, Symbol | None] = {}
    if fault is not None and fault.low == fault.high == 0:
        fault = None

    # Not recursive: a recipe can be thousands of instructions deep.
    pending = [*outputs, *([] if fault is None else [fault])]
    while pending:
        symbol = pending[-1]
        if id(symbol) not in stand_ins:
            stand_ins[id(symbol)] = _stand_in(symbol, lowerings)
        stand_in = stand_ins[id(symbol)]
        args = symbol.args if stand_in is None else (stand_in,)
        if missing := [arg for arg in args if id(arg) not in positions]:
            pending += missing
            continue
        pending.pop()
        if stand_in is not None:
            positions[id(symbol)] = positions[id(stand_in)]
            continue
        detail = symbol.detail
        if symbol.op == "input":
            inputs[detail[0]] = Input(detail[1], symbol.low, symbol.high)
        elif isinstance(detail, LookupTable):
            detail = (tables.setdefault(detail, len(tables)), detail.array.dtype, len(detail.array))
        elif symbol.op == "narrow" and not lowerings:
            detail = (symbol.low, symbol.high)
        placed = tuple(positions[id(arg)] for arg in args)
        if symbol.op == "lookup" and lowerings:
            row = Instruction("row", placed, 32, detail[-1])
            placed = (instructions.setdefault(row, len(instructions)),)
        instruction = Instruction(symbol.op, placed, symbol.width, detail)
        positions[id(symbol)] = instructions.setdefault(instruction, len(instructions))

    results = [positions[id(symbol)] for symbol in (*outputs, *([] if fault is None else [fault]))]
    return Formula(
        inputs,
        _shortened(list(instructions), results) if lowerings else tuple(instructions),
        tuple((positions[id(symbol)], symbol.storage) for symbol in outputs),
        None if fault is None else positions[id(fault)],
        tuple(tables),
    )


def _shortened(steps: list[Instruction], results: Sequence[int]) -> tuple[Instruction, ...]:
    """Leave out the high words that nothing reads, as of q * d within a remainder n - q * d."""
    needed = {position: steps[position].width for position in results}
    for position, step in reversed(list(enumerate(steps))):
        is_modular = step.op in MODULAR or step.op == "narrow"
        if is_modular:
            steps[position] = step = step._replace(width=min(step.width, needed[position]))
        for arg in step.args:
            needed[arg] = max(needed.get(arg, 0), step.width if is_modular else steps[arg].width)
    return tuple(steps)


def _stand_in(symbol: Symbol, lowerings: Lowerings) -> Symbol | None:
    if symbol.low == symbol.high and symbol.op not in ("constant", "narrow"):
        return lift(symbol.low)
    op, args = ("remainder", symbol.remains) if symbol.remains else (symbol.op, symbol.args)
    if op in lowerings:
        return narrow(lowerings[op](*args), symbol.low, symbol.high)
    return symbol.equivalent()
