"""Collects a circuit's statements, and refuses any that could wrap in the field."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import Pad
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.costs import R1CS, Prices, table_layout
from fixtensor.proofs.circuits.gadgets import Gadget
from fixtensor.proofs.circuits.statements import (
    Application,
    Assignment,
    Block,
    Linear,
    Statement,
    Wire,
)
from fixtensor.proofs.fields import Field

ZERO, ONE = Linear((), (), 0), Linear((), (), 1)


def bit_lengths(values: Any) -> Array:
    """At least 1, since a language may have no range check of no bits."""
    lengths = [max(int(value).bit_length(), 1) for value in np.ravel(np.asarray(values, object))]
    return np.array(lengths).reshape(np.shape(values))


def signed_widths(low: Any, high: Any) -> Array:
    """The B for which -2^B <= low and high < 2^B."""
    negative, positive = (np.asarray(end, object) for end in (-low - 1, high))
    return bit_lengths(np.where(negative > positive, negative, positive))


class Builder:
    """`label` names the wires that it makes next, and `comment` says why their statement holds."""

    def __init__(self, field: Field, prices: Prices = R1CS) -> None:
        self.field, self.prices = field, prices
        self.blocks: list[Block] = []
        self.label = self.comment = ""
        self._tables: dict[tuple[int, ...], Wire] = {}

    def enter(self, place: str) -> None:
        if not self.blocks or self.blocks[-1].place != place:
            self.blocks.append(Block(place))

    def fresh(self, shape: Shape, suffix: str = "") -> Linear:
        return Linear.of(Wire(self.label + suffix, math.prod(shape)), shape)

    def table(self, label: str, rows: Any) -> Wire:
        """The last row is repeated until they fill their lines. Equal tables are one."""
        rows = np.array(rows, object)
        count, columns = rows.shape
        while (filled := math.prod(table_layout(count, columns))) != count:
            count = filled
        entries = np.pad(rows, ((0, count - len(rows)), (0, 0)), "edge").ravel()
        return self._tables.setdefault(tuple(entries), Wire(label, entries.size, entries))

    def _add(self, statement: Statement) -> None:
        self.blocks[-1].statements.append(statement)
        self.comment = ""

    def assign(
        self,
        target: Linear,
        left: Linear,
        right: Linear = ONE,
        rest: Linear = ZERO,
        summed: int = 0,
    ) -> Linear:
        shape = np.broadcast_shapes(target.shape + (1,) * summed, left.shape, right.shape)
        inner = target.moved(lambda positions: positions[..., *[None] * summed])
        inner, left, right, rest = (x.spread(shape) for x in (inner, left, right, rest))
        if math.prod(shape):
            self._add(Assignment(inner, left, right, rest, summed, self.comment))
        return target

    def stored(self, value: Linear) -> Linear:
        """The same values, in a wire of their own."""
        return self.assign(self.fresh(value.shape), value)

    def product(self, left: Linear, right: Linear, rest: Linear = ZERO) -> Linear:
        shape = np.broadcast_shapes(left.shape, right.shape, rest.shape)
        if left.terms and right.terms:
            return self.assign(self.fresh(shape), left, right, rest)
        scaled = right * left.offset if right.terms else left * right.offset
        return (scaled + rest).spread(shape)

    def total(self, left: Linear, right: Linear, summed: int) -> Linear:
        """The sums of products over the last axes."""
        if not (left.is_constant or right.is_constant):  # a constraint holds one product
            left, right = self.product(left, right), ONE
        shape = np.broadcast_shapes(left.shape, right.shape)
        return self.assign(self.fresh(shape[: len(shape) - summed]), left, right, summed=summed)

    def joined(self, parts: Sequence[Linear], axis: int) -> Linear:
        positions = [term.positions for part in parts for term in part.terms[:1]]
        if all(part.is_plain and part.terms[0].wire is parts[0].terms[0].wire for part in parts):
            term = parts[0].terms[0]._replace(positions=np.concatenate(positions, axis))
            return Linear(term.positions.shape, (term,))
        ends = np.cumsum([part.shape[axis] for part in parts]).tolist()
        whole = self.fresh((*parts[0].shape[:axis], ends[-1], *parts[0].shape[axis + 1 :]))
        for part, end in zip(parts, ends, strict=True):
            place = (*[slice(None)] * axis, slice(end - part.shape[axis], end))
            self.assign(_part(whole, place), part)
        return whole

    def padded(self, value: Linear, pad: Pad) -> Linear:
        if not any(map(any, pad.widths)):
            return value
        label, self.label = self.label, "padded"
        comment, self.comment = self.comment, "Padding is zero."
        whole = self.fresh(pad(np.zeros(value.shape, bool)).shape)
        inside: list[slice] = [slice(None)] * (len(value.shape) - len(pad.widths))
        for before, _ in pad.widths:
            end = before + value.shape[len(inside)]
            for border in (slice(before), slice(end, None)):
                self.assign(_part(whole, (*inside, border)), ZERO)
            inside.append(slice(before, end))
        self.assign(_part(whole, tuple(inside)), value)
        self.label, self.comment = label, comment
        return whole

    def apply(
        self,
        gadget: Gadget,
        widths: Sequence[Any],
        *arguments: Linear,
        table: Wire | None = None,
    ) -> list[Linear]:
        reach = gadget.reach(*(int(np.max(width)) for width in widths))
        if self.field.prime >> reach == 0:
            raise self.field.wrap_error("a constraint", 1 << (reach - 2))
        shape = np.broadcast_shapes(*(x.shape for x in arguments))
        results = [self.fresh(shape, _suffix(n, name)) for n, name in enumerate(gadget.outputs)]
        reads = tuple(x.spread(shape) for x in arguments)
        each = tuple(np.broadcast_to(width, shape) for width in widths)
        self._add(Application(gadget, each, table, reads, tuple(results), self.comment))
        return results

    def confine(self, value: Linear, low: Array, high: Array) -> None:
        """Admit nothing outside [low, high]."""
        spans = np.asarray(high - low, object)
        widths = bit_lengths(spans)
        arguments = value - Linear.constant(low, "low"), Linear.constant(spans, "span")
        bits = int(widths.max())
        within = gadgets.WITHIN.cost(self.prices, {"B": bits - 1})
        if widths.min() == bits > 2 and within < gadgets.BETWEEN.cost(self.prices, {"B": bits}):
            self.apply(gadgets.WITHIN, [widths - 1], *arguments)
        else:
            self.apply(gadgets.BETWEEN, [widths], *arguments)


def _suffix(position: int, output: str) -> str:
    return "" if not position else "_sign" if output == "s" else f"_{output}"


def _part(whole: Linear, place: tuple[slice, ...]) -> Linear:
    return whole.moved(lambda positions: positions[place])
