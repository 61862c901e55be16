"""From a session and a box to a netlist."""

import math
from collections import Counter

from fixtensor.fixedpoint.errors import LimitError, RangeError, UnsupportedError
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Program, Step, Variable, needed_steps
from fixtensor.proofs.bounds.boxes import Ranges, Shapes, input_boxes
from fixtensor.proofs.bounds.model_program import Held, model_program
from fixtensor.proofs.circuits.simplification import simplified, table_excess
from fixtensor.proofs.circuits.statements import Netlist
from fixtensor.proofs.circuits.tables import TERMS_A_CONSTRAINT
from fixtensor.proofs.circuits.to_netlist import INPUTS, lowered, needed_findings
from fixtensor.proofs.fields import Field
from fixtensor.proofs.ranges.analysis import Finding, analysed
from fixtensor.runtime.sessions import Session


class Synthesis:
    """A model's program, with the range of each variable.

    What no other format would mend is refused at once, and the rest by `netlist`.
    """

    def __init__(self, session: Session, ranges: Ranges, shapes: Shapes | None) -> None:
        boxes = input_boxes(session, ranges, shapes)
        for name in (name for name, box in boxes.items() if box.overflows):
            raise RangeError(
                f"input {name!r}: its range overflows {boxes[name].form.element.name}; "
                "narrow it, or choose a wider format"
            )
        whole = model_program(session, boxes)
        if whole.obstacle:
            raise UnsupportedError(f"{whole.obstacle}: no circuit is known for this operator")
        self._places = [str(each.node) for each in whole.nodes]
        self.inputs = {name: whole.values[name] for name in boxes}
        self.outputs: dict[str, Held] = {}
        for info in session.get_outputs():
            held = whole.values.get(info.name)
            if held is None or not math.prod(held.variable.shape):
                raise UnsupportedError(f"output {info.name!r} holds no real numbers for a circuit")
            self.outputs[info.name] = held

        ends = tuple(held.variable for held in self.outputs.values())
        needed = needed_steps(whole.program.steps, ends, with_checks=True)
        self._program = Program(whole.program.inputs, needed, ends)
        terms = Counter[str]()
        for step in needed:
            terms[step.output.node] += _terms(step)
        if excess := _excess(
            terms.total() // TERMS_A_CONSTRAINT, "constraints' worth of sums", terms
        ):
            raise LimitError(f"{excess}; use a smaller model, or raise the limit")
        self._known = {
            x: boxes[name].interval.spread(x.shape) for name, (x, _) in self.inputs.items()
        }
        self.findings = self._analysed(self._program)
        for step, _, danger in self.findings:
            if danger == "unbounded":
                raise UnsupportedError(f"{step.output.node}: no circuit is known for this operator")

    def _analysed(self, program: Program) -> list[Finding]:
        findings = list(analysed(program, self._known))
        self._known.update((step.output, interval) for step, interval, _ in findings)
        return findings

    def netlist(self, field: Field) -> tuple[Netlist, dict[str, int]]:
        """The circuit, and the constraints of each of its places."""
        findings = self._analysed(simplified(self._program, self.findings, self._known, field))
        findings = needed_findings(findings, set(self._program.outputs))
        for step, _, danger in findings:
            if not danger and (excess := table_excess(step, self._known)):
                raise LimitError(f"{step.output.node}: {excess}")
        netlist = lowered(self.inputs, findings, self.outputs, self._known, field)
        constraints = Counter(dict.fromkeys([INPUTS, *self._places], 0))
        for block in netlist.blocks:
            if count := block.constraints:
                constraints[block.place] += count
        if excess := _excess(constraints.total(), "constraints", constraints):
            raise LimitError(excess)
        return netlist, dict(constraints)


def _terms(step: Step) -> int:
    match step:
        case Step(steps.Contract(window), (Variable() as a, Variable() as b), output):
            return math.prod(output.shape) * (math.prod(b.shape[1:]) if window else a.shape[-1])
    return math.prod(step.output.shape)


def _excess(size: int, what: str, by_place: Counter[str]) -> str | None:
    if size <= (limit := current_limits().constraints):
        return None
    ((largest, _),) = by_place.most_common(1)
    return (
        f"the circuit would have {size:,} {what}, most of all in {largest}, above "
        f"--limit constraints={limit}"
    )
