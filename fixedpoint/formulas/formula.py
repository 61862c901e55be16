"""A traced formula as a flat list of instructions."""

from __future__ import annotations

import functools
import operator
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
Filter = Callable[[Symbol], tuple[Symbol, Symbol] | None]
Outputs = tuple[list[Array], list[int]]  # and the bit length of the largest magnitude in each

MODULAR = ("add", "sub", "mul", "and", "or", "xor")  # the low words depend only on low words
_WORK = {"lookup": 20, "float_div": 4, "float_sqrt": 4}  # any other step counts once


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
    filter: tuple[int, ...] = ()
    """Other steps for its `results`, and last one that is non-zero where those may be wrong."""

    @property
    def results(self) -> list[int]:
        """The steps of its outputs, and of any fault."""
        return [step for step, _ in self.outputs] + ([] if self.fault is None else [self.fault])

    def needed_for(self, results: Sequence[int]) -> list[int]:
        needed = set(results)
        for position in reversed(range(len(self.instructions))):
            if position in needed:
                needed.update(self.instructions[position].args)
        return sorted(needed)

    @cached_property
    def width(self) -> int:
        return max((step.width for step in self.instructions), default=0)

    @cached_property
    def work(self) -> int:
        """For each element, in steps on 32 bits."""
        steps = (self.instructions[i] for i in self.needed_for(self.filter or self.results))
        return sum(_WORK.get(step.op, 1) * step.width // 32 for step in steps)


def linearize(
    outputs: Sequence[Symbol],
    fault: Symbol | None,
    lowerings: Lowerings,
    filtered: Filter | None = None,
) -> Formula:
    """Order the instructions that the outputs need, each once, rewriting those in `lowerings`.

    What the intervals decide is left out, such as the rules for infinity where none can occur.
    """
    faults = [] if fault is None or fault.low == fault.high == 0 else [fault]
    listing = _Listing(lowerings)
    results = listing.add([*outputs, *faults])
    quick = listing.add([*outputs, *faults], filtered) if filtered and listing.may_filter else []
    quick = quick if len(quick) > len(results) else []
    steps = list(listing.instructions)
    return Formula(
        listing.inputs,
        _shortened(steps, results + quick) if lowerings else tuple(steps),
        tuple(zip(results, [symbol.storage for symbol in outputs], strict=False)),
        results[-1] if faults else None,
        tuple(listing.tables),
        filter=tuple(quick),
    )


class _Listing:
    def __init__(self, lowerings: Lowerings) -> None:
        self.instructions: dict[Instruction, int] = {}
        self.inputs: dict[int, Input] = {}
        self.tables: dict[LookupTable, int] = {}
        self._lowerings, self.may_filter = lowerings, False

    def add(self, results: Sequence[Symbol], filtered: Filter | None = None) -> list[int]:
        """Return the positions of the results, and then that of any doubt about them."""
        positions: dict[int, int] = {}
        stand_ins: dict[int, Symbol | None] = {}
        doubts: list[Symbol] = []

        def stand_in_for(symbol: Symbol) -> Symbol | None:
            self.may_filter |= bool(symbol.rounds or symbol.estimate)
            if filtered and symbol.low < symbol.high and (found := filtered(symbol)):
                doubts.append(found[1])
                return narrow(found[0], symbol.low, symbol.high)
            return _stand_in(symbol, self._lowerings)

        def place(root: Symbol) -> int:
            pending = [root]  # not recursive: a recipe can be thousands of instructions deep
            while pending:
                symbol = pending[-1]
                if id(symbol) not in stand_ins:
                    stand_ins[id(symbol)] = stand_in_for(symbol)
                stand_in = stand_ins[id(symbol)]
                args = symbol.args if stand_in is None else (stand_in,)
                if missing := [arg for arg in args if id(arg) not in positions]:
                    pending += missing
                    continue
                placed = tuple(positions[id(arg)] for arg in args)
                is_own = stand_in is None
                positions[id(pending.pop())] = self._listed(symbol, placed) if is_own else placed[0]
            return positions[id(root)]

        placed = [place(symbol) for symbol in results]
        for doubt in doubts:  # the list may grow meanwhile
            place(doubt)
        return [*placed, place(functools.reduce(operator.or_, doubts))] if doubts else placed

    def _listed(self, symbol: Symbol, args: tuple[int, ...]) -> int:
        detail, instructions, tables = symbol.detail, self.instructions, self.tables
        if symbol.op == "input":
            self.inputs[detail[0]] = Input(detail[1], symbol.low, symbol.high)
        elif isinstance(detail, LookupTable):
            detail = (tables.setdefault(detail, len(tables)), detail.array.dtype, len(detail.array))
        elif symbol.op == "narrow" and not self._lowerings:
            detail = (symbol.low, symbol.high)
        if symbol.op == "lookup" and self._lowerings:
            row = Instruction("row", args, 32, detail[-1])
            args = (instructions.setdefault(row, len(instructions)),)
        instruction = Instruction(symbol.op, args, symbol.width, detail)
        return instructions.setdefault(instruction, len(instructions))


def _shortened(steps: list[Instruction], results: Sequence[int]) -> tuple[Instruction, ...]:
    """Leave out the high words that nothing reads, as of q * d within a remainder n - q * d."""
    needed = {position: steps[position].width for position in results}
    for position, step in reversed(list(enumerate(steps))):
        is_modular = step.op in MODULAR or step.op == "narrow"
        if is_modular:
            steps[position] = step = step._replace(
                width=min(step.width, needed.get(position, step.width))
            )
        for arg in step.args:
            needed[arg] = max(needed.get(arg, 0), step.width if is_modular else steps[arg].width)
    return tuple(steps)


def _stand_in(symbol: Symbol, lowerings: Lowerings) -> Symbol | None:
    if symbol.low == symbol.high and symbol.op not in ("constant", "narrow"):
        return lift(symbol.low)
    if symbol.in_floats and lowerings:
        return narrow(symbol.in_floats(), symbol.low, symbol.high)
    op, args = ("remainder", symbol.remains) if symbol.remains else (symbol.op, symbol.args)
    if op in lowerings:
        return narrow(lowerings[op](*args), symbol.low, symbol.high)
    return symbol.equivalent()
