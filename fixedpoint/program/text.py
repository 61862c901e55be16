"""A program as text: a line for each step, under the node that it came from."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from types import EllipsisType

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Operation, Program, Variable
from fixtensor.fixedpoint.window import Window

_INFIX = {"add": "+", "sub": "-", "mul": "*", "shl": "<<", "shr": ">>", "and": "&", "or": "|"}
_COLUMN = 46


def program_text(program: Program) -> str:
    return "\n".join(_lines(program))


def _lines(program: Program) -> Iterator[str]:
    numbers: dict[Variable, int] = {}

    def shown(operand: Operand) -> str:
        if isinstance(operand, int):
            return _number(operand)
        return f"v{numbers.setdefault(operand, len(numbers))}"

    def line(variable: Variable, expression: str) -> str:
        return f"  {shown(variable)} = {expression}".ljust(_COLUMN) + f" # {_facts(variable)}"

    node = ""
    yield from (line(variable, "input") for variable in program.inputs)
    for operation, inputs, output in program.steps:
        if output.node not in (node, ""):
            yield (node := output.node)
        yield line(output, _expression(operation, [shown(operand) for operand in inputs]))
    yield f"return {', '.join(map(shown, program.outputs))}".rstrip()


def _facts(variable: Variable) -> str:
    name = f"{variable.name!r} " if variable.name else ""
    scale = f" / {_number(variable.scale)}" if variable.scale != 1 else ""
    interval = f"[{_number(variable.low, True)}, {_number(variable.high, True)}]"
    return f"{name}{'x'.join(map(str, variable.shape)) or 'scalar'} in {interval}{scale}"


def _number(value: int, is_bound: bool = False) -> str:
    """Long numbers are nearly always next to a power of two."""
    if abs(value) < 1000:
        return str(value)
    sign, power = "-" if value < 0 else "", round(math.log2(abs(value)))
    rest = value - (1 << power) * (-1 if sign else 1)
    if abs(rest) < 10:
        return f"{sign}2^{power}{f'{rest:+}' if rest else ''}"
    return f"{sign}~2^{math.log2(abs(value)):.1f}" if is_bound and power > 24 else str(value)


def _expression(operation: Operation, inputs: list[str]) -> str:
    def call(name: str, *options: object) -> str:
        return f"{name}({', '.join([*inputs, *map(str, options)])})"

    match operation:
        case steps.Constant(values):
            return "constant" if values.shape else _number(values.item())
        case steps.Elementwise("compare", relation):
            return f" {relation} ".join(inputs)
        case steps.Elementwise(op) if op in _INFIX:
            return f" {_INFIX[op]} ".join(inputs)
        case steps.Elementwise("store", storage):
            return call("store", storage)
        case steps.Elementwise(op):
            return call(op)
        case steps.Round(rounding):
            return f"round({' / '.join(inputs)}, {rounding})"
        case steps.Check(_, _, error):
            return call("check", error.__name__)
        case steps.Function(name, _, rounding):
            return call(name, rounding)
        case steps.Contract(window, groups):
            options = [_window(window)] if window else []
            return call("contract", *options, *([f"groups={groups}"] if groups > 1 else []))
        case steps.Reduce(how, over):
            return call(how, _window(over) if isinstance(over, Window) else f"axes={list(over)}")
        case steps.Gather(axis) | steps.Join(axis):
            return call(type(operation).__name__.lower(), f"axis={axis}")
        case views.Slice(index):
            return f"{inputs[0]}[{', '.join(map(_subscript, index))}]"
        case views.Taps(window):
            return call("taps", _window(window))
        case views.Transpose(details) | views.Pad(details):
            return call(type(operation).__name__.lower(), list(details))
        case _:
            return call(type(operation).__name__.lower())


def _window(window: Window) -> str:
    usual = {"strides": 1, "dilations": 1, "pads": (0, 0)}
    unusual = {name: v for name, v in asdict(window).items() if set(v) != {usual.get(name)}}
    return ", ".join(f"{name}={list(values)}" for name, values in unusual.items())


def _subscript(part: int | slice | EllipsisType | None) -> str:
    if isinstance(part, slice):
        ends = ["" if end is None else str(end) for end in (part.start, part.stop)]
        return ":".join(ends if part.step in (None, 1) else [*ends, str(part.step)])
    return "..." if part is ... else str(part)
