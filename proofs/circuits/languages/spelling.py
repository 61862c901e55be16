"""What the text of a circuit has in every language: its names, loops, comments and order."""

from __future__ import annotations

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from importlib.resources import files
from itertools import accumulate
from typing import ClassVar, NamedTuple

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.proofs.circuits.costs import Prices
from fixtensor.proofs.circuits.gadgets import Gadget
from fixtensor.proofs.circuits.languages.loops import index_text, loop_sizes, sum_text
from fixtensor.proofs.circuits.poseidon import permutation
from fixtensor.proofs.circuits.statements import (
    Application,
    Assignment,
    Block,
    Hashing,
    Linear,
    Netlist,
    Statement,
    Wire,
)
from fixtensor.proofs.fields import Field
from fixtensor.proofs.signals import chosen_sources, new_identifier
from fixtensor.runtime.sessions import Session

WIDTH = 100


class Port(NamedTuple):
    """An input or output of the circuit, and the flat wire that it goes to or comes from."""

    name: str
    source: str
    """Its name in the netlist."""
    shape: Shape
    wire: Wire
    is_public: bool
    fixed: type[Fixed] | None


class Part(NamedTuple):
    """A block, with the wires that it takes from earlier ones and gives to later ones."""

    name: str
    block: Block
    inputs: list[Wire]
    outputs: list[Wire]


def comment(text: str) -> list[str]:
    """Names come from a model, so only harmless characters are let through."""
    plain = re.sub(r"[^ -~]|(?<=/)\*|\*(?=/)|\\", "?", text)
    return textwrap.wrap(plain, WIDTH - 8, initial_indent="// ", subsequent_indent="// ")


def braced(head: str, body: Iterable[str], tail: str = "}") -> list[str]:
    return [f"{head} {{", *indented(body), tail]


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" if line else "" for line in lines)


def numbers(values: Array) -> list[str]:
    return textwrap.wrap(", ".join(map(str, values.tolist())), WIDTH - 8, break_on_hyphens=False)


def factor(expression: str) -> str:
    """In brackets, unless it is a single term."""
    depths = accumulate((char == "[") - (char == "]") for char in expression)
    is_sum = any(char in "+-" and not depth for char, depth in zip(expression, depths, strict=True))
    return f"({expression})" if is_sum else expression


def _right_side(assignment: Assignment, spelled: Callable[[Linear], str]) -> str:
    left, right, rest = map(spelled, assignment.reads)
    product = left if right == "1" else f"{factor(left)} * {factor(right)}"
    return product if rest == "0" else f"{product} + {factor(rest)}"


class Language(ABC):
    """Spells one netlist. The inputs have the names that `export` gives them for this target."""

    target: ClassVar[str]
    keywords: ClassVar[frozenset[str]]
    fields: ClassVar[Collection[str]]
    prices: ClassVar[Prices]
    suffix: ClassVar[str]
    """Of its source files."""
    taken_by_libraries: ClassVar[frozenset[str]]

    def __init__(
        self,
        netlist: Netlist,
        session: Session,
        field: Field,
        public: Collection[str],
        library: str | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        """With the name of a `library`, it has no main. The `notes` go into its first comment."""
        self.session, self.field, self.library, self._notes = session, field, library, notes
        names = chosen_sources(None, session.get_inputs(), self.keywords)
        self._taken = {word.lower() for word in (*names, *self.keywords)}
        own = {source: name for name, source in names.items()}

        def port(name: str, source: str, value: Linear, is_public: bool) -> Port:
            fixed = netlist.formats.get(source)
            return Port(name, source, value.shape, value.terms[0].wire, is_public, fixed)

        self.inputs = [
            port(own.get(x) or self.identifier(x), x, value, x in public)
            for x, value in netlist.inputs.items()
        ]
        self.outputs = [port(self.identifier(x), x, y, True) for x, y in netlist.outputs.items()]
        self._permutations: dict[int, tuple[Wire, Wire]] = {}
        self._names: dict[Wire, str] = {}
        self._listed: dict[bytes, Wire] = {}
        self._used: dict[Wire, None] = {}
        self.parts = list(self._parts(netlist.blocks))
        applied = (x for block in netlist.blocks for x in block.statements)
        used = (x.gadget for x in applied if isinstance(x, Application))
        self.gadgets = list({part: None for gadget in used for part in gadget.with_parts()})

    @classmethod
    def check_library_name(cls, name: str) -> None:
        """Two underscores are kept for the names within a library."""
        if not re.fullmatch(r"(?=.{,48}$)[A-Za-z](_?[A-Za-z0-9])*", name):
            raise InvalidValueError(
                f"{name!r} cannot name a library; use up to 48 ASCII letters and digits, with a "
                "letter first and single underscores between them"
            )
        if name in cls.keywords | cls.taken_by_libraries:
            raise InvalidValueError(
                f"{name!r} is taken in {cls.target} or its standard library; choose another name"
            )

    def identifier(self, text: str) -> str:
        return new_identifier(text, self._taken)

    def name(self, wire: Wire) -> str:
        """Name a wire. The name ends in a number, as no keyword or gadget's name does."""
        if wire not in self._names:
            stem = new_identifier(wire.label, set())[:24].lower()
            self._names[wire] = self.identifier(f"{stem}_{len(self._names) + 1}")
        if wire.values is not None:
            self._used[wire] = None
            return self.constant_name(self._names[wire])
        return self._names[wire]

    def _parts(self, blocks: Sequence[Block]) -> Iterator[Part]:
        last_reader = {wire: block for block in blocks for wire in block.wires("reads")}
        results = {port.wire for port in self.outputs}
        for number, block in enumerate(blocks, start=1):
            made = list(block.wires("writes"))
            read = [wire for wire in block.wires("reads") if wire.values is None]
            kept = [x for x in made if x in results or last_reader.get(x, block) is not block]
            title = block.place.removeprefix("node ").split(" (")[0]
            name = self.identifier(f"block_{number}_{title}")
            yield Part(name, block, [wire for wire in read if wire not in made], kept)

    def text(self, opening: Iterable[str], closing: Iterable[str] = ()) -> str:
        """The main part comes first, and the long arrays of numbers last."""
        sections = [self._preface(), list(opening), self.main()]
        constants: dict[Wire, None] = {}
        for part in self.parts:
            self._used = {}
            body = [line for x in part.block.statements for line in self._statement(x)]
            sections.append([*comment(part.block.place), *self.part(part, list(self._used), body)])
            constants |= self._used
        sections += [[*comment(gadget.claim), *self.gadget(gadget)] for gadget in self.gadgets]
        sections += [self.primitives(), self._poseidon()]
        sections += [*map(self.constant, constants), list(closing)]
        return "\n\n".join("\n".join(section) for section in sections if section) + "\n"

    def _poseidon(self) -> list[str]:
        source = files(__package__) / f"poseidon{self.suffix}"
        return source.read_text("utf-8").splitlines() if self._permutations else []

    def _preface(self) -> list[str]:
        choices = asdict(self.session.arithmetic)
        settings = ", ".join(f"{name}={value}" for name, value in choices.items())
        lines = comment(
            f"Written by fixtensor {version('fixtensor')} for the field {self.field.name}, with "
            f"{settings}. Formats: {self.session.formats}. Each range is proved for all inputs in "
            "the box, and for each element: a comment gives the widest. Tensors are flat, in "
            "row-major order."
        )
        lines += (line for note in self._notes for line in comment(note))
        for side, ports in ("Input", self.inputs), ("Output", self.outputs):
            for port in ports:
                lines += comment(f"{side} {port.name} holds {unit_of(port.fixed)}.")
        return lines

    def _statement(self, statement: Statement) -> list[str]:
        widths = self._widths(statement) if isinstance(statement, Application) else []
        tensors = [*statement.writes, *statement.reads, *widths]
        rank = len(tensors[0].shape)
        outer = rank - (statement.summed if isinstance(statement, Assignment) else 0)
        arrays = [term.positions for x in tensors for term in x.terms]
        arrays = arrays or [np.zeros(tensors[0].shape)]
        sizes, inner_sizes = loop_sizes(arrays, 0, outer), loop_sizes(arrays, outer, rank)
        counters = [f"i{n}" for n in range(len(sizes))]
        inner_counters = [f"k{n}" for n in range(len(inner_sizes))]

        def spelled(x: Linear) -> str:
            terms = []
            for multiple, wire, positions in x.terms:
                nest = positions.reshape(sizes + inner_sizes)
                index = index_text(nest, counters + inner_counters, self._list)
                terms.append((multiple, f"{self.name(wire)}[{index}]"))
            return sum_text(terms, x.offset)

        if isinstance(statement, Application):
            texts = ([*map(spelled, x)] for x in (widths, statement.reads, statement.writes))
            body = self.application(statement.gadget, statement.table, *texts)
        elif isinstance(statement, Hashing):
            call = self._hash_of([*map(spelled, statement.reads)])
            body = [self.assignment(spelled(statement.writes[0]), call)]
        else:
            value, target = _right_side(statement, spelled), spelled(statement.target)
            loops = self.nest(inner_counters, inner_sizes, [f"sum += {value};"])
            body = (
                self.summation(target, loops) if inner_sizes else [self.assignment(target, value)]
            )
        if not sizes and len(body) > 1:  # its locals need a scope
            counters, sizes = ["once"], (1,)
        heading = ["", *comment(statement.comment)] if statement.comment else []
        return heading + self.nest(counters, sizes, body)

    def _hash_of(self, inputs: list[str]) -> str:
        width, partial_rounds, constants, matrix = permutation(len(inputs))
        if width not in self._permutations:
            self._permutations[width] = (
                Wire("round_constants", len(constants), np.array(constants, object)),
                Wire("mixing_matrix", len(matrix), np.array(matrix, object)),
            )
        arrays = ", ".join(map(self.name, self._permutations[width]))
        return self.hash_call(f"{width}, {partial_rounds}", arrays, f"[{', '.join(inputs)}]")

    def _widths(self, statement: Application) -> list[Linear]:
        if self.prices.has_varying_widths:
            return [Linear.constant(width, "width", "count") for width in statement.widths]
        return [Linear(width.shape, (), int(width.max())) for width in statement.widths]

    def _list(self, positions: Array) -> str:
        wire = Wire("index", positions.size, positions, "count")
        return self.name(self._listed.setdefault(positions.astype(np.int64).tobytes(), wire))

    def nest(self, counters: Sequence[str], sizes: Shape, body: list[str]) -> list[str]:
        for counter, size in zip(reversed(counters), reversed(sizes), strict=True):
            body = braced(self.loop(counter, size), body)
        return body

    def copy(self, port: Port, is_input: bool) -> list[str]:
        """Between a port's nested array and its flat wire."""
        counters = {a: self.identifier("n") for a, size in enumerate(port.shape) if size > 1}
        sizes = tuple(port.shape[axis] for axis in counters)
        nested = port.name + "".join(f"[{counters.get(a, 0)}]" for a in range(len(port.shape)))
        index = index_text(np.arange(port.wire.size).reshape(sizes), [*counters.values()], str)
        flat = f"{self.name(port.wire)}[{index}]"
        line = self.assignment(flat, nested) if is_input else self.assignment(nested, flat)
        return self.nest([*counters.values()], sizes, [line])

    def constant_name(self, name: str) -> str:
        return name

    @abstractmethod
    def files(self) -> dict[str, str]:
        """By their paths in the folder. The circuit's own text comes last."""

    @abstractmethod
    def main(self) -> list[str]: ...

    @abstractmethod
    def part(self, part: Part, constants: list[Wire], body: list[str]) -> list[str]: ...

    @abstractmethod
    def gadget(self, gadget: Gadget) -> list[str]: ...

    @abstractmethod
    def primitives(self) -> list[str]:
        """The range check, the table and the hints' functions."""

    @abstractmethod
    def constant(self, wire: Wire) -> list[str]: ...

    @abstractmethod
    def application(
        self,
        gadget: Gadget,
        table: Wire | None,
        widths: list[str],
        arguments: list[str],
        results: list[str],
    ) -> list[str]: ...

    @abstractmethod
    def hash_call(self, sizes: str, constants: str, inputs: str) -> str: ...

    @abstractmethod
    def assignment(self, target: str, value: str) -> str: ...

    @abstractmethod
    def summation(self, target: str, loops: list[str]) -> list[str]:
        """The loops add to `sum`."""

    @abstractmethod
    def loop(self, counter: str, size: int) -> str: ...


def unit_of(fixed: type[Fixed] | None) -> str:
    if fixed is None:
        return "integers"
    return f"mantissas of {format_of(fixed).name}, that is values times 2^{fixed.frac_bits}"
