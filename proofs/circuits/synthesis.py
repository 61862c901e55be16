"""From a session and a box to a netlist."""

import math
from collections import Counter
from typing import NamedTuple

from fixtensor.fixedpoint.errors import LimitError, RangeError, UnsupportedError
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Program, Step, Variable, needed_steps
from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.bounds.boxes import Ranges, Shapes, input_boxes
from fixtensor.proofs.circuits.builder import Builder
from fixtensor.proofs.circuits.commitments import Packing, committed
from fixtensor.proofs.circuits.costs import R1CS, TERMS_A_CONSTRAINT, Prices
from fixtensor.proofs.circuits.disclosure import Disclosure, unused
from fixtensor.proofs.circuits.functions.choice import Chooser
from fixtensor.proofs.circuits.hidden_weights import WeightHider
from fixtensor.proofs.circuits.selection import Selection
from fixtensor.proofs.circuits.simplification import simplified
from fixtensor.proofs.circuits.statements import Netlist, costs_of
from fixtensor.proofs.circuits.to_netlist import INPUTS, lowered, needed_findings
from fixtensor.proofs.fields import Field
from fixtensor.proofs.ranges.analysis import Finding, analysed
from fixtensor.proofs.ranges.intervals import Interval
from fixtensor.runtime.sessions import Session


class Commitment(NamedTuple):
    """Its parts go by their names in the netlist."""

    name: str
    """That of an input, or "weights"."""
    tensors: tuple[str, ...]
    salt: str
    output: str


class Synthesis:
    """A model's program, with the range of each variable.

    What no other format would mend is refused at once, and the rest by `netlist`.
    """

    def __init__(
        self,
        session: Session,
        ranges: Ranges,
        shapes: Shapes | None,
        disclosure: Disclosure | None = None,
    ) -> None:
        self.session, self.disclosure = session, disclosure or Disclosure()
        boxes = input_boxes(session, ranges, shapes)
        for name in (name for name, box in boxes.items() if 0 in box.form.shape):
            raise UnsupportedError(
                f"input {name!r} has no elements, and a signal needs some; give it another shape"
            )
        for name in (name for name, box in boxes.items() if box.overflows):
            raise RangeError(
                f"input {name!r}: its range overflows {boxes[name].form.element.name}; "
                "narrow it, or choose a wider format"
            )
        selection = Selection(session, boxes, self.disclosure)
        self.hider = WeightHider(session, self.disclosure)
        if self.disclosure.commit_weights:
            self.hider.survey(selection)
        whole = selection.recorded(self.hider.run)
        self._places = [str(each.node) for each in whole.nodes]
        self.inputs = {name: whole.values[name] for name in boxes}
        self._known = {
            x: boxes[name].interval.spread(x.shape) for name, (x, _) in self.inputs.items()
        }
        for name, (held, _) in self.hider.weights.items():
            self.inputs[name], weights = held, held.variable
            self._known[weights] = Interval(weights.low, weights.high).spread(weights.shape)
        self.outputs, every_step = selection.outputs(whole)
        self.labels, self.commitments = selection.labels, self._commitments()

        ends = tuple(held.variable for held in self.outputs.values())
        needed = needed_steps(every_step, ends, with_checks=True)
        terms = Counter[str]()
        for step in needed:
            terms[step.output.node] += _terms(step)
        if excess := _excess(
            terms.total() // TERMS_A_CONSTRAINT, "constraints' worth of sums", terms
        ):
            raise LimitError(f"{excess}; use a smaller model, or raise the limit")
        program = Program(tuple(self._known), needed, ends)
        findings = self._analysed(program)
        for step, _, danger in findings:
            if danger == "unbounded":
                raise UnsupportedError(f"{step.output.node}: no circuit is known for this operator")
        # What cannot fail and leads to no output goes now, before it is given checks of its own.
        failing = (step.output for step, _, danger in findings if danger)
        needed = needed_steps(needed, [*ends, *failing], with_checks=False)
        self._program, kept = program._replace(steps=needed), {step.output for step in needed}
        self.findings = [finding for finding in findings if finding.step.output in kept]

    def _commitments(self) -> list[Commitment]:
        groups: dict[str, tuple[str, ...]] = {name: (name,) for name in self.disclosure.commit}
        groups |= {unused("weights", groups): (*self.hider.weights,)} if self.hider.weights else {}
        taken = {*self.inputs, *self.outputs}
        return [
            Commitment(
                name, tensors, *(unused(f"{name}_{x}", taken) for x in ("salt", "commitment"))
            )
            for name, tensors in groups.items()
        ]

    def box_of(self, name: str) -> tuple[Array, Array]:
        """The least and the most mantissa of each element of an input."""
        low, high = self._known[self.inputs[name].variable]
        return low.objects(), high.objects()

    def _analysed(self, program: Program) -> list[Finding]:
        findings = list(analysed(program, self._known))
        self._known.update((step.output, interval) for step, interval, _ in findings)
        return findings

    def netlist(self, field: Field, prices: Prices = R1CS) -> tuple[Netlist, dict[str, int]]:
        """The circuit, and the cost of each of its places."""
        chooser = Chooser(self._known, field, prices)
        findings = self._analysed(simplified(self._program, self.findings, self._known, chooser))
        findings = needed_findings(findings, set(self._program.outputs))
        netlist = lowered(self.inputs, findings, self.outputs, self._known, field, chooser)
        self._add_commitments(netlist, Builder(field))
        constraints = Counter(dict.fromkeys([INPUTS, *self._places], 0))
        for place, cost in costs_of(netlist.blocks, prices):
            if cost:
                constraints[place] += cost
        if excess := _excess(constraints.total(), prices.unit, constraints):
            raise LimitError(excess)
        return netlist, dict(constraints)

    def _add_commitments(self, netlist: Netlist, make: Builder) -> None:
        for name, tensors, salt, output in self.commitments:
            make.enter(f"commitment to {name!r}")
            make.label = salt
            netlist.inputs[salt] = make.fresh(())
            given = [netlist.inputs[x] for x in tensors]
            packing = Packing([*map(self.box_of, tensors)])
            netlist.outputs[output] = committed(make, given, packing, netlist.inputs[salt])
        netlist.blocks.extend(make.blocks)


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
