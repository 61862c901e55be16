"""Circom 2.1: a template for each block and each gadget, in one file that includes nothing."""

import re
from collections.abc import Iterable
from importlib.resources import files

from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.costs import R1CS, table_layout
from fixtensor.proofs.circuits.gadgets import Gadget, Line
from fixtensor.proofs.circuits.languages.spelling import (
    Language,
    Part,
    Port,
    braced,
    comment,
    factor,
    indented,
    numbers,
)
from fixtensor.proofs.circuits.statements import Wire
from fixtensor.proofs.keywords import CIRCOM_KEYWORDS, CIRCOMLIB_NAMES

PRIMES = {
    "bn254": "bn128",
    "bls12-381": "bls12381",
    "goldilocks": "goldilocks",
    "pallas": "pallas",
    "vesta": "vesta",
}
_PRAGMA = "pragma circom 2.1.0;"
_TABLE = "H", "L", "table"

# The witness generator runs out of bounds if a function is passed a long array.
_BISECTION = """var low = 0;
    var high = H * L;
    while (high - low > 1) {
        var middle = (low + high) \\ 2;
        if (table[COLUMNS * middle] <= x) {
            low = middle;
        } else {
            high = middle;
        }
    }
    """

# Each number takes some 60 bytes of WebAssembly, and V8 loads no function above 7.6 MB.
_NUMBERS_A_FUNCTION = 2**16


class Circom(Language):
    target, fields, prices = "circom", tuple(PRIMES), R1CS
    keywords, taken_by_libraries, suffix = CIRCOM_KEYWORDS, CIRCOMLIB_NAMES, ".circom"

    def files(self) -> dict[str, str]:
        self._main = self.identifier("Model")
        if self.library:
            text = _in_namespace(self.text([_PRAGMA]), self._main, self.library)
            return {f"{self.library}.circom": text}
        public = ", ".join(port.name for port in self.inputs if port.is_public)
        listed = f" {{public [{public}]}}" if public else ""
        main = f"component main{listed} = {self._main}();"
        return {"circuit.circom": self.text([_PRAGMA], [main])}

    def main(self) -> list[str]:
        lines = [
            *comment(
                f"The widths hold in this field: compile with --prime {PRIMES[self.field.name]}."
            ),
            f"assert({self.field.prime} == 0);",
            *(_declared("input", port) for port in self.inputs),
            *(_declared("output", port) for port in self.outputs),
            "",
        ]
        for port in self.inputs:
            lines += [*self._signals("signal", [port.wire]), *self.copy(port, is_input=True)]
        for part in self.parts:
            call = f"{part.name}()({', '.join(map(self.name, part.inputs))})"
            lines += self._signals("signal", part.outputs)
            lines.append(_call([*map(self.name, part.outputs)], call))
        for port in self.outputs:
            lines += self.copy(port, is_input=False)
        return braced(f"template {self._main}()", lines)

    def _signals(self, kind: str, wires: Iterable[Wire]) -> list[str]:
        return [f"{kind} {self.name(wire)}[{wire.size}];" for wire in wires]

    def part(self, part: Part, constants: list[Wire], body: list[str]) -> list[str]:
        inner = (wire for wire in part.block.wires("writes") if wire not in part.outputs)
        lines = [
            *self._signals("signal input", part.inputs),
            *self._signals("signal output", part.outputs),
            *self._signals("signal", inner),
            *(f"var {self.name(x)}[{x.size}] = get_{self.name(x)}();" for x in constants),
            *["signal one <== One()();"] * part.block.has_sums,
        ]
        return braced(f"template {part.name}()", lines + body)

    def gadget(self, gadget: Gadget) -> list[str]:
        return spelled_gadget(gadget)

    def primitives(self) -> list[str]:
        return primitives().splitlines()

    def constant(self, wire: Wire) -> list[str]:
        assert wire.values is not None
        name, size = f"get_{self.name(wire)}", _NUMBERS_A_FUNCTION
        if wire.size <= size:
            return _array_function(name, wire.values)
        pieces, lines = [], [f"var all[{wire.size}];"]
        for start in range(0, wire.size, size):
            piece = wire.values[start : start + size]
            pieces += _array_function(f"{name}_from_{start}", piece)
            lines.append(f"var from_{start}[{len(piece)}] = {name}_from_{start}();")
            lines += braced(self.loop("i", len(piece)), [f"all[{start} + i] = from_{start}[i];"])
        return [*braced(f"function {name}()", [*lines, "return all;"]), *pieces]

    def application(
        self,
        gadget: Gadget,
        table: Wire | None,
        widths: list[str],
        arguments: list[str],
        results: list[str],
    ) -> list[str]:
        if table:
            widths = [
                *widths,
                *map(str, table_layout(table.size // gadget.columns, gadget.columns)),
                self.name(table),
            ]
        return [_call(results, f"{gadget.name}({', '.join(widths)})({', '.join(arguments)})")]

    def hash_call(self, sizes: str, constants: str, inputs: str) -> str:
        return f"Poseidon({sizes}, {constants})({inputs})"

    def assignment(self, target: str, value: str) -> str:
        return f"{target} <== {value};"

    def summation(self, target: str, loops: list[str]) -> list[str]:
        return ["var sum = 0;", *loops, f"{target} <== one * sum;"]

    def loop(self, counter: str, size: int) -> str:
        return f"for (var {counter} = 0; {counter} < {size}; {counter}++)"


def _in_namespace(text: str, main: str, library: str) -> str:
    """Circom has one namespace for all files, so each template and function gets a prefix."""
    defined = re.findall(r"^(?:template|function) (\w+)", text, re.MULTILINE)
    names = {name: f"{library}__{name}" for name in defined} | {main: library}
    return re.sub(r"//.*|\b\w+(?=\()", lambda found: names.get(found[0], found[0]), text)


def primitives() -> str:
    return (files(__package__) / "primitives.circom").read_text("utf-8")


def spelled_gadget(gadget: Gadget) -> list[str]:
    parameters = ", ".join(gadget.widths + (_TABLE if gadget.columns else ()))
    lines = [f"signal input {', '.join(gadget.inputs)};"]
    lines += [f"signal output {', '.join(gadget.outputs)};"] if gadget.outputs else []
    return braced(
        f"template {gadget.name}({parameters})", lines + [_line(x, gadget) for x in gadget.lines]
    )


def _line(line: Line, gadget: Gadget) -> str:
    def new(name: str) -> str:
        return name if name in gadget.outputs else f"signal {name}"

    match line:
        case gadgets.Hint(name, "stair"):
            return f"{_BISECTION.replace('COLUMNS', str(gadget.columns))}{new(name)} <-- low;"
        case gadgets.Hint(name, function, arguments):
            return f"{new(name)} <-- {function}({', '.join(arguments)});"
        case gadgets.Sum(name, value):
            return f"{new(name)} <== {value};"
        case gadgets.Product(name, left, right):
            return f"{new(name)} <== {factor(left)} * {factor(right)};"
        case gadgets.Vanishes(left, right):
            return f"{factor(left)} * {factor(right)} === 0;"
        case gadgets.Fits(value, width):
            return f"Fits({width})({value});"
        case gadgets.Row(names, position):
            row, count = f"{names[0]}_row", len(names)
            parts = [f"signal {row}[{count}] <== Row(H, L, {count}, table)({position});"]
            parts += [f"{new(name)} <== {row}[{n}];" for n, name in enumerate(names)]
            return "\n    ".join(parts)
        case gadgets.Use(name, part, arguments):
            return f"{new(name)} <== {part.name}({', '.join(part.widths)})({', '.join(arguments)});"


def _array_function(name: str, values: Array) -> list[str]:
    return braced(f"function {name}()", ["return [", *indented(numbers(values)), "];"])


def _declared(side: str, port: Port) -> str:
    return f"signal {side} {port.name}{''.join(f'[{size}]' for size in port.shape)};"


def _call(results: list[str], call: str) -> str:
    if len(results) > 1:
        return f"({', '.join(results)}) <== {call};"
    return f"{results[0]} <== {call};" if results else f"{call};"
