"""What a cheating prover would hand in: a true case with one element altered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.fusion.storage import Array
from fixtensor.fixedpoint.hints import Hint
from fixtensor.runtime.trace import Trace
from fixtensor.tensor.computing import element
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.case import Case
from fixtensor.vectors.suites.layouts import OUTPUT
from fixtensor.vectors.suites.probes import Probe, last_division

_WORTH_FORGING = ("tie-positive", "tie-negative", "random")


def forgeries(probes: Sequence[Probe]) -> Iterator[Case]:
    for flag in _WORTH_FORGING:
        runs = (p.outcome for p in probes if flag in p.flags and isinstance(p.outcome, Trace))
        if (run := next(runs, None)) is not None and isinstance(run.outputs[OUTPUT], Tensor):
            for step in (1, -1):
                yield from _off_by_one(run, step, flag)
                yield from _shifted_quotient(run, step, flag)


def _off_by_one(run: Trace, step: int, flag: str) -> Iterator[Case]:
    if (output := _moved_output(run.outputs[OUTPUT], step)) is not None:
        yield Case(
            run.inputs,
            {**run.outputs, OUTPUT: output},
            comment=f"the first output is off by {step:+} unit",
            flags=(flag, "off-by-one"),
            reject="output",
        )


def _shifted_quotient(run: Trace, step: int, flag: str) -> Iterator[Case]:
    """The equation still holds, so only a bound on the remainder can catch these."""
    if (true := last_division(run)) is None:
        return
    quotient, remainder = true.values["quotient"], true.values["remainder"]
    shifted = {
        "quotient": _with_first_moved(quotient, step),
        "remainder": _with_first_moved(remainder, -step * true.values["divisor"].flat[0]),
    }
    outputs = dict(run.outputs)
    if (
        output := _moved_output(outputs[OUTPUT], step * _weight(quotient, outputs[OUTPUT]))
    ) is None:
        return
    outputs[OUTPUT] = output
    (node,) = run.nodes
    hints = [Hint(h.kind, {**h.values, **shifted}) if h is true else h for h in node.hints]
    yield Case(
        run.inputs,
        outputs,
        comment="the pair (q + 1, r - d)" if step > 0 else "the pair (q - 1, r + d)",
        flags=(flag, "shifted-quotient"),
        reject="hint",
        trace=[replace(node, outputs=outputs, hints=tuple(hints))],
    )


def _weight(quotient: Array, output: AnyTensor) -> int:
    """How many units the output follows a step of the quotient: Floor's counts whole numbers."""
    one = 1 << getattr(output.dtype, "frac_bits", 0)
    first = quotient.flat[0]
    return one if first and int(output.raw.flat[0]) == first * one else 1


def _with_first_moved(values: Array, step: int) -> Array:
    moved = values.astype(object)
    moved.flat[0] += step
    return moved


def _moved_output(output: AnyTensor, step: int) -> AnyTensor | None:
    """None if the output's type cannot hold the forged value."""
    moved = _with_first_moved(output.raw, step)
    if output.raw.dtype == bool:
        return Tensor(moved.astype(bool)) if moved.flat[0] in (0, 1) else None
    try:
        return Tensor.from_raw(moved, element(output))
    except FixtensorError:
        return None
