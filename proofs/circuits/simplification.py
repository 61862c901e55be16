"""Rewrites a program into one with the same results, and steps that are few in kind and cheap.

Each rewrite ends in a step that hands its result to the variable that the old step made.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, located
from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.recording import Recorder, Symbolic, note_scale
from fixtensor.fixedpoint.program.steps import Operand, Program, Step, Variable
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import Broadcast, Taps
from fixtensor.fixedpoint.window import Window
from fixtensor.proofs.circuits.functions.choice import Chooser
from fixtensor.proofs.circuits.functions.rewrites import rewritten
from fixtensor.proofs.circuits.gadgets import SHIFTABLE
from fixtensor.proofs.ranges.analysis import Finding
from fixtensor.proofs.ranges.intervals import Interval, is_anywhere


def simplified(
    program: Program,
    findings: Iterable[Finding],
    known: Mapping[Variable, Interval],
    chooser: Chooser,
) -> Program:
    """Leave no check that cannot fail, no reduction but sums, and no index or shift to vary."""
    rewritten_steps = (step for finding in findings for step in _plain(finding, known))
    plain = steps.needed_steps(rewritten_steps, program.outputs, with_checks=True)
    lone = _read_once(plain, program)
    folded = (new for step in plain for new in _bias_first(step, lone, known) or [step])
    plain = steps.needed_steps(folded, program.outputs, with_checks=True)
    lone = _read_once(plain, program)
    merged: list[Step] = []
    for step in plain:
        joined = _one_function(step, lone) if step.output in known else None
        if joined and _is_cheaper(joined, lone[step.inputs[0]], chooser):
            merged.append(joined)
        else:
            merged += _extremes_first(step, lone) or [step]
    recorder = Recorder(is_for_proofs=True)
    for step in steps.needed_steps(merged, program.outputs, with_checks=True):
        with recorder.node(step.output.node), located(step.output.node):
            result = _expanded(step, recorder, known)
            if result is not None:
                step.output.guarantee = (
                    "the steps above compute one operation, and this is its range"
                )
            recorder.steps.append(
                step if result is None else _copy(recorder.variable_of(result), step.output)
            )
    return program._replace(steps=tuple(recorder.steps))


def _read_once(kept: Sequence[Step], program: Program) -> dict[Operand, Step]:
    readers = Counter([*program.outputs, *(x for step in kept for x in step.inputs)])
    return {step.output: step for step in kept if readers[step.output] == 1}


def _bias_first(
    step: Step, lone: Mapping[Operand, Step], known: Mapping[Variable, Interval]
) -> list[Step]:
    """Add a bias before a rounding and not after it, so that the quotient's sign serves a Relu."""
    if step.operation != steps.Elementwise("add"):
        return []
    for rounded, bias in step.inputs, step.inputs[::-1]:
        while (source := lone.get(rounded)) and _is_copy(source):
            (rounded,) = source.inputs
        match source, bias:
            case Step(steps.Round(rounding), (Variable() as n, int(divisor))), Variable() if (
                n.shape == step.output.shape
                and bias in known
                and (period := SHIFTABLE.get(rounding))
                and (period == 1 or not _varies(known[bias]))
            ):
                recorder = Recorder(is_for_proofs=True)
                with recorder.node(source.output.node):
                    whole: Ints = Symbolic(recorder, bias)
                    odd: Ints = 0
                    if not _varies(known[bias]):
                        odd = known[bias].low % period
                        whole = known[bias].low - odd
                    top = Symbolic(recorder, n) + whole * divisor
                    result = round_quotient(top, divisor, rounding)
                    note_scale(result, step.output.scale)
                    total = recorder.variable_of(result + odd if is_anywhere(odd) else result)
                return [*recorder.steps, _copy(total, step.output)]
    return []


def _is_copy(step: Step) -> bool:
    match step.operation:
        case steps.Elementwise("narrow" | "store"):
            return not step.output.guarantee
    return False


def _is_cheaper(joined: Step, function: Step, chooser: Chooser) -> bool:
    return chooser.cheapest(joined)[1] <= chooser.cheapest(function)[1]


def _varies(interval: Interval) -> bool:
    return is_anywhere(interval.low != interval.high)


def _plain(finding: Finding, known: Mapping[Variable, Interval]) -> list[Step]:
    """Leave out what the ranges decide, and give channels with their own shifts a common one."""
    step, _, danger = finding
    match step:
        case Step(steps.Check(), (value,)) if not danger:
            return [_copy(value, step.output)]
        case Step(steps.Elementwise("select"), (Variable() as condition, a, b)):
            least, most = known[condition].ends()
            taken = a if least else b
            if least == most and isinstance(taken, Variable):
                if taken.shape == step.output.shape:
                    return [_copy(taken, step.output)]
                return [Step(Broadcast(step.output.shape), (taken,), step.output)]
        case Step(steps.Round(), (Variable() as numerator, Variable() as divisor)):
            divisors = None if _varies(known[divisor]) else known[divisor].low.objects()
            if divisors is not None and all(d > 0 and d.bit_count() == 1 for d in divisors.flat):
                return _common_shift(step, numerator, divisors)
    return [step]


def _common_shift(step: Step, numerator: Variable, divisors: Array) -> list[Step]:
    """A shift takes about half the constraints of a division."""
    recorder, largest = Recorder(is_for_proofs=True), max(divisors.flat, default=1)
    with recorder.node(step.output.node):
        factors = Integers.of(np.asarray(largest // divisors, object))
        scaled = recorder.variable_of(Symbolic(recorder, numerator) * factors)
    return [*recorder.steps, Step(step.operation, (scaled, largest), step.output)]


def _copy(source: Operand, output: Variable) -> Step:
    return Step(steps.Elementwise("narrow", (output.low, output.high)), (source,), output)


def _extremes_first(step: Step, lone: Mapping[Operand, Step]) -> list[Step]:
    """Rounding and clipping keep the order of values, so only the largest need go through them."""
    match step.operation:
        case steps.Reduce("min" | "max", over):
            source, shape = step.inputs[0], step.output.shape
        case _:
            return []
    assert isinstance(source, Variable)
    # Before a rounding, comparisons are wider. That pays unless windows overlap.
    overlaps = isinstance(over, Window) and prod(shape) * prod(over.kernel) > prod(source.shape)
    later: list[Step] = []
    while prod(shape) < prod(source.shape) and (earlier := lone.get(source)):
        match earlier:
            case Step(steps.Elementwise("narrow" | "store"), (Variable() as source,)):
                pass
            case Step(steps.Elementwise("min" | "max"), (Variable() as source, int())):
                pass
            case Step(steps.Round(), (Variable() as source, int())) if not overlaps:
                pass
            case Step(steps.Elementwise("add"), (Variable() as source, Variable() as bias)) if (
                source.shape == earlier.output.shape and _is_even_over(bias, over, len(shape))
            ):
                pass
            case _:
                break
        later.insert(0, earlier)
    if not later:
        return []
    source = later[0].inputs[0]
    assert isinstance(source, Variable)
    moved = [
        Step(
            step.operation,
            (source,),
            replace(source, shape=shape, node=step.output.node, name="", guarantee=""),
        )
    ]
    for operation, (_, *others), output in later:
        moved.append(Step(operation, (moved[-1].output, *others), replace(output, shape=shape)))
    return [*moved, _copy(moved[-1].output, step.output)]


def _is_even_over(x: Variable, over: Shape | Window, rank: int) -> bool:
    """Whether it broadcasts along all the axes that are reduced."""
    axes = range(rank - len(over.kernel), rank) if isinstance(over, Window) else over
    sizes = (1,) * (rank - len(x.shape)) + x.shape
    return all(sizes[axis] == 1 for axis in axes)


def _one_function(step: Step, lone: Mapping[Operand, Step]) -> Step | None:
    """A monotonic function that is rounded again has fewer values, and so a smaller table."""
    match step, lone.get(step.inputs[0]) if step.inputs else None:
        case (
            Step(steps.Round(rounding), (_, int(divisor))),
            Step(steps.Function(monotonicity=steps.Monotonicity(None)) as function, (argument,)),
        ):

            def evaluate(x: Integers) -> Integers:
                rounded: Integers = round_quotient(function.evaluate(x), divisor, rounding)
                return rounded

            joined = replace(function, evaluate=evaluate, formula=None, definition=None)
            return Step(joined, (argument,), step.output)
    return None


def _expanded(
    step: Step, recorder: Recorder, known: Mapping[Variable, Interval]
) -> Integers | None:
    """Record other steps for this one, unless it can stay."""
    operands: list[Ints] = [x if isinstance(x, int) else Symbolic(recorder, x) for x in step.inputs]
    if not prod(step.output.shape):
        return None
    match step.operation, step.inputs:
        case steps.Function(), _ if step.output in known and _varies(known[step.output]):
            return rewritten(step, known, recorder)
        case steps.Reduce("cumsum", (axis,)), _:
            size = step.output.shape[axis]
            window = Window((size,), (1,), (1,), ((size - 1, 0),))
            sums = reductions.reduced("sum", moves.move_axis(operands[0], axis, -1), window)
            return moves.move_axis(sums, -1, axis)
        case steps.Reduce(how, over), _ if how != "sum":
            return moves.reshape(
                _tournament(how, *_contestants(operands[0], over)), *step.output.shape
            )
        case steps.Gather(axis), (_, Variable() as indices) if _varies(known[indices]):
            return _picked(operands[0], operands[1], axis, known[indices], recorder)
        case steps.Elementwise("shr"), (_, int(places)):
            return _floor(operands[0], 1 << places)
        case steps.Elementwise("bit_length"), _:
            return _tabulated("length", meaning(step.operation), operands[0], step.output, recorder)
        case steps.Elementwise("shl"), (_, Variable() as places) if _varies(known[places]):
            powers = replace(places, low=1, high=1 << known[places].ends()[1])
            product: Integers = operands[0] * _tabulated(
                "power", _power_of_two, operands[1], powers, recorder
            )
            return product
        case steps.Elementwise("and"), (_, int(mask)) if mask > 0 and not mask & (mask + 1):
            low_bits: Integers = operands[0] - _floor(operands[0], mask + 1) * (mask + 1)
            return low_bits
    return None


def _tabulated(
    name: str, rising: Callable[..., Ints], x: Integers, like: Variable, recorder: Recorder
) -> Integers:
    function = steps.Function(name, 0, "floor", rising, steps.Monotonicity())
    return recorder.add(function, [x], like.shape, (like.low, like.high))


def _power_of_two(places: Integers) -> Integers:
    return Integers.of(np.asarray(1 << places.objects(), object))


def _floor(values: Symbolic, divisor: int) -> Integers:
    quotient: Integers = round_quotient(values, divisor, "floor")
    return quotient


def _contestants(values: Integers, over: Shape | Window) -> tuple[Integers, Integers, Shape]:
    """The elements of which extremes are wanted, their indices, and the axes to reduce."""
    rank = len(values.shape)
    if not isinstance(over, Window):
        sizes = [size if axis in over else 1 for axis, size in enumerate(values.shape)]
        return values, Integers.of(np.arange(prod(sizes)).reshape(sizes)), over
    spatial = len(over.kernel)
    axes = tuple(range(rank - spatial, rank))
    indices = np.arange(prod(over.kernel)).reshape(*over.kernel, *[1] * spatial)
    if not over.is_padded:
        return values.moved(Taps(over)), Integers.of(indices), axes
    # The first element of a window stands in for its padding.
    sizes = list(values.shape[-spatial:])
    taps = over.taps(np.arange(prod(sizes)).reshape(sizes), fill=-1)
    flat = taps.reshape(-1, *taps.shape[spatial:])
    first = (flat >= 0).argmax(0)
    positions = np.where(taps < 0, np.take_along_axis(flat, first[None], 0)[0], taps)
    rows = moves.reshape(values, *values.shape[:-spatial], prod(sizes))
    chosen = moves.gathered(rows, positions, rank - spatial)
    return chosen, Integers.of(np.where(taps < 0, first, indices)), axes


def _tournament(
    how: reductions.Reduction, values: Integers, indices: Integers, axes: Shape
) -> Integers:
    """Neighbours meet in pairs. The earlier wins a tie, so the first extreme wins in the end."""
    is_max, wants_index = how.endswith("max"), how.startswith("arg")
    sides = [values, moves.broadcast(indices, values.shape)][: 1 + wants_index]
    for axis in reversed(axes):
        before = (slice(None),) * axis
        while (size := sides[0].shape[axis]) > 1:
            early, late = (
                [x[*before, start : size - size % 2 : 2] for x in sides] for start in (0, 1)
            )
            if wants_index:
                holds = early[0] >= late[0] if is_max else early[0] <= late[0]
                winners = [where(holds, *pair) for pair in zip(early, late, strict=True)]
            else:
                winners = [(maximum if is_max else minimum)(early[0], late[0])]
            byes = [x[*before, size - 1 :] for x in sides]
            pairs = zip(winners, byes, strict=True)
            sides = [moves.concatenated(pair, axis) for pair in pairs] if size % 2 else winners
    return sides[-1]


def _picked(
    values: Integers, indices: Integers, axis: int, reach: Interval, recorder: Recorder
) -> Integers:
    """The sum of all slices, each times whether it is the one."""
    size, (low, high) = values.shape[axis], reach.ends()
    if low < -size or high >= size:
        indices = recorder.checked(indices, -size, size - 1, InvalidIndexError)
    if low < 0:
        indices = indices + (indices < 0) * size
    after = len(values.shape) - axis - 1
    options = Integers.of(np.arange(size).reshape(size, *[1] * (len(indices.shape) + after)))
    is_chosen = moves.reshape(indices, *indices.shape, *[1] * after) == options
    slices = values[*[slice(None)] * (axis + 1), *[None] * len(indices.shape)]
    return reductions.total(slices * is_chosen, (axis,), keepdims=False)
