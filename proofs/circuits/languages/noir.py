"""Noir: a package with a function for each block and each gadget, all on `Field`."""

import re
from collections.abc import Sequence
from importlib.resources import files

from fixtensor.fixedpoint.shapes import Shape
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.costs import ULTRA_HONK
from fixtensor.proofs.circuits.gadgets import Gadget, Line
from fixtensor.proofs.circuits.languages.spelling import (
    Language,
    Part,
    braced,
    factor,
    indented,
    numbers,
)
from fixtensor.proofs.circuits.statements import Wire
from fixtensor.proofs.keywords import NOIR_KEYWORDS, NOIR_MODULES

_MANIFEST = '[package]\nname = "circuit"\ntype = "bin"\n'


class Noir(Language):
    # The width of a range check is part of its type, so a loop has one for all elements.
    target, fields, prices = "noir", ("bn254",), ULTRA_HONK
    keywords, taken_by_libraries, suffix = NOIR_KEYWORDS, NOIR_MODULES, ".nr"

    def files(self) -> dict[str, str]:
        if self.library:
            return {f"{self.library}.nr": self.text([])}
        return {"Nargo.toml": _MANIFEST, "src/main.nr": self.text([])}

    def main(self) -> list[str]:
        lines = []
        for port in self.inputs:
            lines += [self._zeros(port.wire), *self.copy(port, is_input=True)]
        for part in self.parts:
            call = f"{part.name.lower()}({', '.join(map(self.name, part.inputs))});"
            results = _grouped([*map(self.name, part.outputs)])
            lines.append(f"let {results} = {call}" if part.outputs else call)
        for port in self.outputs:
            zeros = f"let mut {port.name}: {_type(port.shape)} = {_type(port.shape, '0')};"
            lines += [zeros, *self.copy(port, is_input=False)]
        inputs = (f"{x.name}: {'pub ' * x.is_public}{_type(x.shape)}" for x in self.inputs)
        outputs = _grouped([_type(port.shape) for port in self.outputs])
        lines.append(_grouped([port.name for port in self.outputs]))
        name, visibility = ("pub fn model", "") if self.library else ("fn main", "pub ")
        return braced(f"{name}({', '.join(inputs)}) -> {visibility}{outputs}", lines)

    def _zeros(self, wire: Wire) -> str:
        return f"let mut {self.name(wire)} = [0 as Field; {wire.size}];"

    def part(self, part: Part, constants: list[Wire], body: list[str]) -> list[str]:
        inputs = ", ".join(f"{self.name(wire)}: {_type((wire.size,))}" for wire in part.inputs)
        head = f"fn {part.name.lower()}({inputs})"
        lines = [*map(self._zeros, part.block.wires("writes")), *body]
        if part.outputs:
            head += f" -> {_grouped([_type((wire.size,)) for wire in part.outputs])}"
            lines.append(_grouped([*map(self.name, part.outputs)]))
        return braced(head, lines)

    def gadget(self, gadget: Gadget) -> list[str]:
        sizes = [*gadget.widths, *["N"] * bool(gadget.columns)]
        generics = f"<{', '.join(f'let {size}: u32' for size in sizes)}>" if sizes else ""
        inputs = [
            *["table: [Field; N]"] * bool(gadget.columns),
            *(f"{x}: Field" for x in gadget.inputs),
        ]
        head = f"fn {_function(gadget)}{generics}({', '.join(inputs)})"
        lines = [_with_powers(text) for line in gadget.lines for text in _line(line)]
        if gadget.outputs:
            head += f" -> {_grouped(['Field'] * len(gadget.outputs))}"
            lines.append(_grouped(gadget.outputs))
        return braced(head, lines)

    def primitives(self) -> list[str]:
        return (files(__package__) / "primitives.nr").read_text("utf-8").splitlines()

    def constant_name(self, name: str) -> str:
        return name.upper()

    def constant(self, wire: Wire) -> list[str]:
        assert wire.values is not None
        kind = _type((wire.size,), "Field" if wire.kind == "field" else "u32")
        return [f"global {self.name(wire)}: {kind} = [", *indented(numbers(wire.values)), "];"]

    def application(
        self,
        gadget: Gadget,
        table: Wire | None,
        widths: list[str],
        arguments: list[str],
        results: list[str],
    ) -> list[str]:
        if table:
            widths, arguments = [*widths, str(table.size)], [self.name(table), *arguments]
        call = _call(gadget, widths, arguments)
        if len(results) < 2:
            return [self.assignment(results[0], call) if results else f"{call};"]
        parts = map(self.assignment, results, gadget.outputs)
        return [f"let {_grouped(gadget.outputs)} = {call};", *parts]

    def hash_call(self, sizes: str, constants: str, inputs: str) -> str:
        return f"poseidon::<{sizes}>({constants}, {inputs})"

    def assignment(self, target: str, value: str) -> str:
        return f"{target} = {value};"

    def summation(self, target: str, loops: list[str]) -> list[str]:
        return ["let mut sum: Field = 0;", *loops, f"{target} = sum;"]

    def loop(self, counter: str, size: int) -> str:
        return f"for {counter} in 0..{size}"


def _line(line: Line) -> list[str]:
    match line:
        case gadgets.Hint(name, function, arguments):
            return [
                "// Safety: the constraints below bind it.",
                f"let {name} = unsafe {{ {function}({', '.join(arguments)}) }};",
            ]
        case gadgets.Sum(name, value):
            return [f"let {name} = {value};"]
        case gadgets.Product(name, left, right):
            return [f"let {name} = {factor(left)} * {factor(right)};"]
        case gadgets.Vanishes(left, right):
            return [f"assert({factor(left)} * {factor(right)} == 0);"]
        case gadgets.Fits(value, width):
            return [f"{factor(value)}.assert_max_bit_size::<{width}>();"]
        case gadgets.Row(names, position):
            row = f"{names[0]}_row"
            lines = [f"let {row}: [Field; {len(names)}] = row(table, {position});"]
            return lines + [f"let {name} = {row}[{n}];" for n, name in enumerate(names)]
        case gadgets.Use(name, part, arguments):
            return [f"let {name} = {_call(part, part.widths, arguments)};"]


def _with_powers(text: str) -> str:
    return re.sub(r"2 \*\* (\w)", r"TWO_TO_THE[\1]", text)


def _function(gadget: Gadget) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", gadget.name).lower()


def _call(gadget: Gadget, widths: Sequence[str], arguments: Sequence[str]) -> str:
    generics = f"::<{', '.join(widths)}>" if widths else ""
    return f"{_function(gadget)}{generics}({', '.join(arguments)})"


def _grouped(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def _type(shape: Shape, element: str = "Field") -> str:
    return f"[{_type(shape[1:], element)}; {shape[0]}]" if shape else element
