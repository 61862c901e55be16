"""Takes the numbers out of a formula, so that formulas that differ only in them share a kernel.

All that remains of a number is the widths of the steps, and this formula's intervals prove those
for this formula's numbers.
"""

from collections.abc import Callable
from dataclasses import replace

from fixtensor.fixedpoint.formulas.formula import Formula, Instruction, LookupTable

_AMOUNTS = {"shl": 1, "shr": 1, "float_power": 0}  # which operand is that of a shift


def general(formula: Formula) -> Formula:
    """With every number as an argument."""
    return _with_arguments(formula, lambda number, is_amount: True)


def tailored(formula: Formula) -> Formula:
    """Shifts, powers of two and masks stay, since LLVM finds narrower instructions by them."""

    def is_argument(number: int, is_amount: bool) -> bool:
        return not is_amount and 1 not in (abs(number).bit_count(), (abs(number) + 1).bit_count())

    return _with_arguments(formula, is_argument)


def _with_arguments(formula: Formula, is_argument: Callable[[int, bool], bool]) -> Formula:
    """Each use of a number is an argument of its own, so it matters not which ones are equal."""
    steps: list[Instruction] = []
    numbers: dict[int, int] = {}  # by the position of the step that reads it
    positions: dict[int, int] = {}

    def use(position: int, is_amount: bool = False) -> int:
        if (step := formula.instructions[position]).op != "constant":
            return positions[position]
        if is_argument(step.detail, is_amount):
            numbers[len(steps)] = step.detail
        steps.append(step)
        return len(steps) - 1

    for position, step in enumerate(formula.instructions):
        if step.op != "constant":
            args = tuple(use(x, _AMOUNTS.get(step.op) == i) for i, x in enumerate(step.args))
            positions[position] = len(steps)
            steps.append(step._replace(args=args))
    outputs = tuple((use(position), storage) for position, storage in formula.outputs)
    fault = None if formula.fault is None else use(formula.fault)
    quick = formula.filter and tuple(map(use, formula.filter))

    tables = [LookupTable(list(numbers.values()))] if numbers else []
    for row, position in enumerate(numbers):
        detail = len(formula.tables), tables[0].array.dtype, row
        steps[position] = Instruction("argument", (), steps[position].width, detail)
    return replace(
        formula,
        instructions=tuple(steps),
        outputs=outputs,
        fault=fault,
        filter=quick,
        tables=(*formula.tables, *tables),
        arguments=tuple(numbers.values()),
    )
