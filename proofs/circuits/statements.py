"""A circuit as plain data: blocks of statements, each of which is a nest of loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.proofs.circuits.costs import Prices
from fixtensor.proofs.circuits.gadgets import Gadget
from fixtensor.proofs.circuits.poseidon import permutation


@dataclass(eq=False)
class Wire:
    """A flat array of signals, or of constants."""

    label: str
    """Any text; languages make a name of it."""
    size: int
    values: Array | None = None
    kind: Literal["field", "count"] = "field"
    """Counts are small constants: positions and widths."""


class Term(NamedTuple):
    factor: int
    wire: Wire
    positions: Array
    """The wire's element for each element of the tensor."""


@dataclass(frozen=True, eq=False)
class Linear:
    """A tensor that costs no constraint: multiples of wires' elements, and an offset."""

    shape: Shape
    terms: tuple[Term, ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, wire: Wire, shape: Shape) -> Linear:
        return cls(shape, (Term(1, wire, np.arange(wire.size).reshape(shape)),))

    @classmethod
    def constant(
        cls, values: Array, label: str = "constant", kind: Literal["field", "count"] = "field"
    ) -> Linear:
        """What repeats along an axis is stored once."""
        shape = values.shape
        for axis in range(values.ndim):
            if (values == (first := values.take([0], axis) if values.size else values)).all():
                values = first
        if values.size <= 1:
            return cls(shape, (), int(values.sum()))
        return cls.of(Wire(label, values.size, values.ravel(), kind), values.shape).spread(shape)

    @property
    def is_constant(self) -> bool:
        return all(term.wire.values is not None for term in self.terms)

    @property
    def is_plain(self) -> bool:
        """Whether it is just some elements of one wire."""
        return [term.factor for term in self.terms] == [1] and not self.offset

    def moved(self, move: Callable[[Array], Array]) -> Linear:
        shape = move(np.broadcast_to(np.int8(0), self.shape)).shape
        terms = tuple(term._replace(positions=move(term.positions)) for term in self.terms)
        return Linear(shape, terms, self.offset)

    def spread(self, shape: Shape) -> Linear:
        return self.moved(lambda positions: np.broadcast_to(positions, shape))

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.shape, self.terms, self.offset + other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        terms = self.spread(shape).terms + other.spread(shape).terms
        return Linear(shape, terms, self.offset + other.offset)

    def __mul__(self, factor: int) -> Linear:
        terms = tuple(term._replace(factor=term.factor * factor) for term in self.terms if factor)
        return Linear(self.shape, terms, self.offset * factor)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def __rsub__(self, other: int) -> Linear:
        return self * -1 + other


class Assignment(NamedTuple):
    """target = left * right + rest, where `left * right` is summed over the last `summed` axes.

    All four have the shape of the whole nest.
    """

    target: Linear
    left: Linear
    right: Linear
    rest: Linear
    summed: int
    comment: str

    @property
    def reads(self) -> tuple[Linear, ...]:
        return self.left, self.right, self.rest

    @property
    def writes(self) -> tuple[Linear, ...]:
        return (self.target,)

    def cost(self, prices: Prices) -> float:
        count = math.prod(self.target.shape)
        if self.summed:
            return prices.sums(math.prod(self.target.shape[: -self.summed]), self._term_count())
        if self.left.is_constant or self.right.is_constant:
            return 0
        return count * (1 + sum(prices.operand(len(x.terms)) for x in (self.left, self.right)))

    def _term_count(self) -> int:
        """A weight of zero makes none."""
        signals, weights = sorted((self.left, self.right), key=lambda x: x.is_constant)
        count = math.prod(self.target.shape)
        if weights.is_plain and (values := weights.terms[0].wire.values) is not None:
            count = int(np.count_nonzero((values != 0)[weights.terms[0].positions]))
        return count * len(signals.terms)


class Application(NamedTuple):
    """A gadget at each element. A language may use the largest of each width for all."""

    gadget: Gadget
    widths: tuple[Array, ...]
    table: Wire | None
    reads: tuple[Linear, ...]
    writes: tuple[Linear, ...]
    comment: str

    def named_widths(self, prices: Prices) -> dict[str, Array]:
        widths = (x if prices.has_varying_widths else x.max(initial=0) for x in self.widths)
        return dict(zip(self.gadget.widths, widths, strict=True))

    def cost(self, prices: Prices) -> float:
        """Without that of its table itself."""
        each = self.gadget.cost(
            prices, self.named_widths(prices), self.table.size if self.table else 0
        )
        return float(np.broadcast_to(each, self.reads[0].shape).sum())


class Hashing(NamedTuple):
    """Poseidon of what it reads, at each element in turn. One may read the hash before it."""

    reads: tuple[Linear, ...]
    writes: tuple[Linear, ...]
    comment: str

    def cost(self, prices: Prices) -> float:
        hashing = permutation(len(self.reads))
        powers = hashing.fifth_powers
        each = (
            3 * powers
            + prices.sums(0, len(hashing.constants) * hashing.width)
            + powers * prices.operand(2)
        )
        return each * math.prod(self.writes[0].shape)


Statement: TypeAlias = Assignment | Application | Hashing


@dataclass
class Block:
    """What one node does; or a part of that, where a later node's work is done in between."""

    place: str
    statements: list[Statement] = field(default_factory=list)

    @property
    def has_sums(self) -> bool:
        return any(isinstance(x, Assignment) and x.summed for x in self.statements)

    def wires(self, side: Literal["reads", "writes"]) -> Iterator[Wire]:
        tensors = (x for statement in self.statements for x in getattr(statement, side))
        return iter({term.wire: None for x in tensors for term in x.terms})


class Netlist(NamedTuple):
    """Inputs and outputs are whole wires, by their names in the model."""

    inputs: dict[str, Linear]
    blocks: list[Block]
    outputs: dict[str, Linear]
    formats: dict[str, type[Fixed]]
    """Of the inputs and outputs that are mantissas."""


def costs_of(blocks: Sequence[Block], prices: Prices) -> Iterator[tuple[str, int]]:
    """Yield each block's place and cost. What blocks share is charged to the first to need it."""
    tables, widths = set[Wire](), set[int]()
    for block in blocks:
        cost = sum(x.cost(prices) for x in block.statements) - prices.shared(widths, 0)
        for applied in (x for x in block.statements if isinstance(x, Application)):
            named = applied.named_widths(prices)
            widths.update(int(np.max(named[name])) for name in applied.gadget.checked_widths)
            if applied.table and applied.table not in tables:
                tables.add(applied.table)
                cost += prices.table(applied.table.size)
        yield block.place, math.ceil(cost + prices.shared(widths, block.has_sums))
