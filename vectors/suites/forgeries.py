"""What a cheating prover would hand in: a true case with one element altered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.running.trace import Trace
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.case import Case
from fixtensor.vectors.suites.layouts import OUTPUT
from fixtensor.vectors.suites.probes import Probe, first_tie, last_division

_WORTH_FORGING = ("tie-positive", "tie-negative", "random")


def forgeries(probes: Sequence[Probe]) -> Iterator[Case]:
    for flag in _WORTH_FORGING:
        runs = (p.outcome for p in probes if flag in p.flags and isinstance(p.outcome, Trace))
        if (run := next(runs, None)) is None or not isinstance(run.outputs[OUTPUT], Tensor):
            continue
        division = last_division(run)
        if division and division.values["quotient"].size != run.outputs[OUTPUT].size:
            division = None
        position = (first_tie(division) if division else None) or 0
        for step in (1, -1):
            yield from _off_by_one(run, position, step, flag)
            if division:
                yield from _shifted_quotient(run, division, position, step, flag)


def _off_by_one(run: Trace, position: int, step: int, flag: str) -> Iterator[Case]:
    if (output := _moved_output(run.outputs[OUTPUT], position, step)) is not None:
        yield Case(
            run.inputs,
            {**run.outputs, OUTPUT: output},
            comment=f"element {position} of the output is off by {step:+} unit",
            flags=(flag, "off-by-one"),
            reject="output",
        )


def _shifted_quotient(
    run: Trace, division: Hint, position: int, step: int, flag: str
) -> Iterator[Case]:
    """The equation still holds, so only a bound on the remainder can catch these."""
    if (output := _moved_output(run.outputs[OUTPUT], position, step)) is None:
        return
    true, outputs = division.values, {**run.outputs, OUTPUT: output}
    shifted = {
        "quotient": _moved(true["quotient"], position, step),
        "remainder": _moved(true["remainder"], position, -step * true["divisor"].flat[position]),
    }
    (node,) = run.nodes
    hints = [Hint(h.kind, {**true, **shifted}) if h is division else h for h in node.hints]
    pair = "(q + 1, r - d)" if step > 0 else "(q - 1, r + d)"
    yield Case(
        run.inputs,
        outputs,
        comment=f"element {position} has the pair {pair}",
        flags=(flag, "shifted-quotient"),
        reject="hint",
        trace=[replace(node, outputs=outputs, hints=tuple(hints), inner_hints={})],
    )


def _moved(values: Array, position: int, step: int) -> Array:
    moved = values.astype(object)
    moved.flat[position] += step
    return moved


def _moved_output(output: AnyTensor, position: int, step: int) -> AnyTensor | None:
    """None if the output's type cannot hold the forged value."""
    if not output.size:
        return None
    moved = _moved(output.raw, position, step)
    if output.raw.dtype == bool:
        return Tensor(moved.astype(bool)) if moved.flat[position] in (0, 1) else None
    try:
        return Tensor.from_raw(moved, element(output))
    except FixtensorError:
        return None
