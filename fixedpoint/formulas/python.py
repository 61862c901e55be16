"""Runs a formula on Python's own integers, as a function of straight-line code."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, cast

from fixtensor.fixedpoint.formulas.formula import Formula
from fixtensor.fixedpoint.formulas.storage import to_objects

# Gives None where the formula forbids its inputs, or one lies outside its interval.
OnInts: TypeAlias = Callable[..., int | None]

_SPELLINGS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "floordiv": "{} // {}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "compare": "{} {detail} {}",
    "abs": "abs({})",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "select": "{1} if {0} else {2}",
    "bit_length": "({}).bit_length()",
    "isqrt": "isqrt({})",
    "lookup": "table{detail[0]}[{}]",
    "narrow": "{}",
    "store": "{}",
}


def python_function(formula: Formula, input_count: int) -> OnInts:
    """The function of a formula that has one output, and has not been lowered."""
    parameters = ", ".join(f"x{position}" for position in range(input_count))
    names: dict[str, Any] = {"isqrt": math.isqrt}
    for number, table in enumerate(formula.tables):
        names[f"table{number}"] = to_objects(table.array).tolist()
    exec("\n    ".join([f"def run({parameters}):", *_statements(formula)]), names)
    return cast(OnInts, names["run"])


def _statements(formula: Formula) -> Iterator[str]:
    def within(name: str, low: int, high: int) -> str:
        return f"if not {low:#x} <= {name} <= {high:#x}: return None"

    for position, (_, low, high) in formula.inputs.items():
        yield within(f"x{position}", low, high)
    values: list[str] = []
    for position, (op, args, _, detail) in enumerate(formula.instructions):
        if op in ("input", "constant"):
            values.append(f"x{detail[0]}" if op == "input" else hex(detail))
            continue
        values.append(name := f"v{position}")
        yield f"{name} = {_SPELLINGS[op].format(*[values[arg] for arg in args], detail=detail)}"
        if op == "narrow":  # past a fault it may be false, and a table's row then out of reach
            yield within(name, *detail)
    if formula.fault is not None:
        yield f"if {values[formula.fault]}: return None"
    ((output, _),) = formula.outputs
    yield f"return +{values[output]}"  # which makes an int of a bool
