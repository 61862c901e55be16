"""Gadgets and netlists in Python: every solution in a small field, and an honest prover."""

import bisect
import functools
import math
import operator

import numpy as np

from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.disclosure import Disclosure
from fixtensor.proofs.circuits.poseidon import poseidon
from fixtensor.proofs.circuits.statements import Assignment, Hashing
from fixtensor.proofs.circuits.synthesis import Synthesis

CONSTRAINTS = gadgets.Product, gadgets.Vanishes, gadgets.Fits, gadgets.Row


class Rejected(Exception):
    pass


@functools.cache
def _compiled(expression):
    return compile(expression.replace("/", "//"), "gadget", "eval")  # it only halves a power of 2


def _value(expression, names):
    return eval(_compiled(expression), {}, names)


def _row(table, columns, position):
    return table[columns * position : columns * (position + 1)]


def flattened(gadget):
    """Its lines, with those of the gadgets that it uses in place. Each has a scope of names."""
    for line in gadget.lines:
        if not isinstance(line, gadgets.Use):
            yield "", line
            continue
        yield line.name, line  # enter
        yield from ((line.name, inner) for inner in line.gadget.lines)
        yield "", ("leave", line)


def solutions(gadget, given, prime, without=None):
    """The outputs of every assignment that satisfies the constraints, but for line `without`."""
    lines = list(flattened(gadget))

    def extend(position, names, outer):
        if position == len(lines):
            yield tuple(names[name] for name in gadget.outputs)
            return
        line, is_dropped = lines[position][1], position == without

        def at(expression):
            return _value(expression, names) % prime

        options = [{}]
        match line:
            case gadgets.Use(_, part, arguments):
                inner = dict(zip(part.inputs, map(at, arguments), strict=True))
                names, outer = {name: names[name] for name in part.widths} | inner, names
            case "leave", gadgets.Use(name, part):
                names = outer | {name: names[part.outputs[0]]}
            case gadgets.Hint(name):
                options = ({name: value} for value in range(prime))
            case gadgets.Product(name) | gadgets.Row((name, *_)) if is_dropped:
                others = dict.fromkeys(getattr(line, "names", ()), 0)
                options = (others | {name: value} for value in range(prime))
            case gadgets.Sum(name, value):
                options = [{name: at(value)}]
            case gadgets.Product(name, left, right):
                options = [{name: at(left) * at(right) % prime}]
            case gadgets.Row(columns, index):
                row = [x % prime for x in _row(names["table"], len(columns), at(index))]
                options = [dict(zip(columns, row, strict=True))] if row else []
            case gadgets.Vanishes(left, right) if not is_dropped and at(left) * at(right) % prime:
                return
            case gadgets.Fits(value, width) if not is_dropped and at(value) >> names[width]:
                return
        for option in options:
            yield from extend(position + 1, names | option, outer)

    return extend(0, given, None)


def honest_outputs(gadget, names, prime):
    """On signed integers, with hints that are computed as the languages compute them."""

    def at(expression):
        return (_value(expression, names) + prime // 2) % prime - prime // 2

    for line in gadget.lines:
        match line:
            case gadgets.Hint(name, "stair"):
                names[name] = bisect.bisect_right(names["table"][:: gadget.columns], names["x"]) - 1
            case gadgets.Hint(name, function, arguments):
                names[name] = {
                    "quotient": lambda n, d: n // d,
                    "inverse": lambda x: x and pow(x, -1, prime),
                    "root": math.isqrt,
                }[function](*map(at, arguments))
            case gadgets.Sum(name, value):
                names[name] = at(value)
            case gadgets.Product(name, left, right):
                names[name] = at(f"({left}) * ({right})")
            case gadgets.Row(columns, index):
                assert at(index) >= 0
                names.update(
                    zip(columns, _row(names["table"], len(columns), at(index)), strict=True)
                )
            case gadgets.Use(name, part, arguments):
                inner = names | dict(zip(part.inputs, map(at, arguments), strict=True))
                (names[name],) = honest_outputs(part, inner, prime)
            case gadgets.Vanishes(left, right) if at(f"({left}) * ({right})"):
                raise Rejected(gadget.name)
            case gadgets.Fits(value, width) if not 0 <= at(value) < 1 << names[width]:
                raise Rejected(gadget.name)
    return [names[name] for name in gadget.outputs]


def synthesised(session, ranges, shapes, field, **disclosure):
    """A netlist, and the constraints of each of its places."""
    return Synthesis(session, ranges, shapes, Disclosure(**disclosure)).netlist(field)


def proved_outputs(netlist, inputs, prime):
    """Only a check or an enclosure may reject; other gadgets must admit all that reaches them."""
    wires = {}

    def read(x):
        total = np.full(x.shape, x.offset, object)
        for factor, wire, positions in x.terms:
            values = wires[wire] if wire.values is None else wire.values
            total = total + factor * np.asarray(values[positions], object)
        return np.asarray(total, object)

    def write(x, values, summed=0):
        ((_, wire, positions),) = x.terms
        wires.setdefault(wire, np.full(wire.size, None))[positions[..., *[0] * summed]] = values

    for name, x in netlist.inputs.items():
        write(x, np.asarray(inputs[name]).astype(object) * 1)
    for statement in (statement for block in netlist.blocks for statement in block.statements):
        if isinstance(statement, Hashing):
            for link in range(statement.writes[0].shape[0]):
                tensors = *statement.writes, *statement.reads
                target, *words = (x.moved(operator.itemgetter(link)) for x in tensors)
                write(target, np.array(poseidon([read(x).item() for x in words]), object))
            continue
        if isinstance(statement, Assignment):
            left, right, rest = map(read, statement.reads)
            values = np.asarray(left * right + rest, object)
            write(
                statement.target, values.sum(tuple(range(-statement.summed, 0))), statement.summed
            )
            continue
        gadget, table = statement.gadget, statement.table and statement.table.values.tolist()
        columns = [x.ravel().tolist() for x in (*statement.widths, *map(read, statement.reads))]
        keys = gadget.widths + gadget.inputs
        try:
            rows = [
                honest_outputs(gadget, dict(zip(keys, row, strict=True), table=table), prime)
                for row in zip(*columns, strict=True)
            ]
        except Rejected:
            assert not gadget.outputs or gadget is gadgets.CLEAR_FLOOR, (
                f"{gadget.name} is too narrow"
            )
            return None
        for x, values in zip(statement.writes, np.array(rows, object).T, strict=True):
            write(x, values.reshape(x.shape))
    return {name: read(x) for name, x in netlist.outputs.items()}


def by_the_manual(mantissas, lows, highs, salt):
    """A commitment, worked out on strings of bits."""
    words = [""]
    for x, low, high in zip(mantissas, lows, highs, strict=True):
        bits = f"{x - low:0{len(f'{high - low:b}')}b}"
        if len(bits + words[-1]) > 253:
            words.append("")
        words[-1] = bits + words[-1]
    while words:
        salt, words = poseidon([salt, *(int(word, 2) for word in words[:15])]), words[15:]
    return salt
