"""The range of every value of a model, for all inputs in a box, and what follows from those."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from typing import Any, Literal, NamedTuple

from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Step, needed_steps
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.proofs.bounds.boxes import Box, Ranges, Shapes, input_boxes
from fixtensor.proofs.bounds.model_program import RecordedNode, model_program
from fixtensor.proofs.bounds.resizing import narrowed, needed_formats, widened
from fixtensor.proofs.fields import Field, prime_field
from fixtensor.proofs.ranges.analysis import Danger, analysed
from fixtensor.proofs.ranges.intervals import magnitude
from fixtensor.proofs.widths import NodeWidth
from fixtensor.runtime.automatic.input_guard import InputGuard
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.sessions import Session, bound_graph_of, reloaded
from fixtensor.tensor.elements.fixed import FixedElement

DANGERS: dict[Danger, str] = {
    "overflow": "a result may overflow",
    "zero divisor": "a divisor may be zero",
    "domain": "an argument may lie outside its domain",
    "index": "an index may be out of bounds",
    "unbounded": "no bound is known for this operator",
}


@public("fixtensor.results")
class Range(NamedTuple):
    """Every element lies in [low, high], and stands for itself divided by `scale`."""

    low: int
    high: int
    scale: int = 1

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def decimals(self) -> tuple[str, str]:
        """Spell the ends to seven digits, rounded outward."""
        down, up = (Context(7, rounding) for rounding in (ROUND_FLOOR, ROUND_CEILING))
        return f"{down.divide(self.low, self.scale):g}", f"{up.divide(self.high, self.scale):g}"

    def __str__(self) -> str:
        return f"[{', '.join(self.decimals())}]"


@public("fixtensor.results")
class Risk(NamedTuple):
    """A place where the proof does not show that all goes well."""

    place: str
    kind: Danger | Literal["field"]
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@public("fixtensor.vectors")
@dataclass(frozen=True, eq=False, repr=False)
class Bounds:
    """What `prove_bounds` has found.

    Attributes:
        values: The `low` and `high` mantissa and the `scale` of each input, result and constant
            that is held in a format, by its name. Past a risk they hold for the runs that do not
            fail there.
        nodes: For each node, the bits that its values and accumulators can need.
        risks: Each `place` that is not proved safe, in order, with a `kind` and a `reason`.
        shapes: The shapes of the inputs that were covered.
        field: The field that everything was checked against, if any.
        guarded_inputs: The inputs whose box holds floats so small that `auto` may refuse them for
            what rounding loses. That is no risk: it never refuses tensors, and nor does a circuit.

    >>> import fixtensor as ft
    >>> bounds = ft.vectors.prove_bounds(ft.Session("model.onnx", "f16w20"), (0, 1))
    >>> bounds.is_safe, bounds.risks[0].kind, bounds.narrowest_format.__name__
    (False, 'overflow', 'f16w22')
    """

    values: Mapping[str, Range]
    nodes: tuple[NodeWidth, ...]
    risks: tuple[Risk, ...]
    shapes: Mapping[str, Shape]
    field: Field | None
    _session: Session
    _ranges: Ranges
    _estimate: Formats | None = None
    guarded_inputs: tuple[str, ...] = ()

    @property
    def is_safe(self) -> bool:
        """Whether no mantissas in the box can make a run fail, or anything wrap in the field."""
        return not self.risks

    @property
    def formats(self) -> dict[str, type[Fixed]]:
        """The format of each input and result that holds fixed-point numbers."""
        return {
            name: fixed
            for name, fixed in bound_graph_of(self._session).value_formats.items()
            if name in self.values and self.values[name].scale == format_of(fixed).one
        }

    @cached_property
    def narrowest_format(self) -> type[Fixed] | Formats | None:
        """The narrowest format with these fraction bits that is proved not to overflow, or None.

        It is a `dtype` for a session: `Formats`, if this one has a format for each node.
        """
        own = self._session.formats
        if self._has("unbounded"):
            return None
        is_whole = self._session.arithmetic.overflow == "error" and not self._has("overflow")
        roomy = self if is_whole and self._estimate else self._in(widened(own, WIDEST))
        if roomy is None or roomy._estimate is None:
            return None
        # A recipe's precision depends on the width, so the estimate needs a proof of its own.
        estimate = narrowed(own, roomy._estimate)
        for formats in dict.fromkeys(widened(estimate, bits) for bits in range(WIDEST)):
            if (is_whole and formats == own) or self._in(formats):
                return formats.base if own.is_uniform else formats
        return own if is_whole else None

    def _has(self, kind: Danger) -> bool:
        return any(risk.kind == kind for risk in self.risks)

    def _in(self, formats: Formats) -> Bounds | None:
        """The bounds in these formats, if they cannot overflow."""
        given = self._session
        try:
            session = reloaded(given, formats, given.arithmetic.amended(overflow="error"))
            bounds = prove_bounds(session, self._ranges, shapes=self.shapes)
        except RangeError:  # a weight does not fit
            return None
        return None if bounds._has("overflow") or bounds._has("unbounded") else bounds

    def to_json(self) -> str:
        """All of this as JSON, in which mantissas are decimal strings.

        >>> import fixtensor as ft, json
        >>> bounds = ft.vectors.prove_bounds(ft.Session("model.onnx", "FP16x16"), (0, 1))
        >>> json.loads(bounds.to_json())["values"]["image"]
        {'low': '0', 'high': '65536', 'scale': '65536'}
        """
        narrowest, formats = self.narrowest_format, self._session.formats
        document = {
            "format": _encoded(formats.base if formats.is_uniform else formats),
            "field": self.field and self.field.name,
            "shapes": self.shapes,
            "safe": self.is_safe,
            "guarded_inputs": self.guarded_inputs,
            "narrowest_format": narrowest and _encoded(narrowest),
            "risks": [risk._asdict() for risk in self.risks],
            "values": {
                name: {key: str(number) for key, number in x._asdict().items()}
                for name, x in self.values.items()
            },
            "nodes": [width.encode() for width in self.nodes],
        }
        return json.dumps(document, indent=2)


def _encoded(dtype: type[Fixed] | Formats) -> str | dict[str, Any]:
    return dtype.to_dict() if isinstance(dtype, Formats) else format_of(dtype).name


def prove_bounds(
    session: Session,
    ranges: Ranges,
    *,
    shapes: Shapes | None = None,
    field: Field | str | int | None = None,
) -> Bounds:
    """Prove the range of every value and accumulator, for all inputs in a box.

    Args:
        session: The model, with its formats and arithmetic.
        ranges: A pair `(low, high)` for all inputs, or a dict with one for each. An end is a
            number, or an array that broadcasts to the input's shape.
        shapes: The shapes of inputs for which the model leaves more than the batch size open.
        field: A prime field in which nothing may wrap.

    >>> import fixtensor as ft
    >>> bounds = ft.vectors.prove_bounds(ft.Session("model.onnx"), (0, 1), field="bn254")
    >>> logits = bounds.values["logits"]
    >>> bounds.is_safe, round(logits.high / logits.scale)
    (True, 49)
    """
    chosen = None if field is None else prime_field(field)
    boxes = input_boxes(session, ranges, shapes)
    whole = model_program(session, boxes)
    program = whole.program
    program = program._replace(steps=needed_steps(program.steps, program.outputs, with_checks=True))
    box = {whole.values[name].variable: each.interval for name, each in boxes.items()}

    found: dict[Operand, Range] = {x: Range(*box[x].ends(), x.scale) for x in program.inputs}
    by_node: dict[str, list[Step]] = defaultdict(list)
    dangers: dict[str, dict[Danger, Step]] = defaultdict(dict)
    for step, interval, danger in analysed(program, box):
        found[step.output] = Range(*interval.ends(), step.output.scale)
        by_node[step.output.node].append(step)
        if danger:
            dangers[step.output.node].setdefault(danger, step)

    values = {
        name: found[variable]._replace(scale=format_of(fixed).one if fixed else 1)
        for name, (variable, fixed) in whole.values.items()
    }
    risks = [
        Risk(f"input {name!r}", "overflow", f"its range overflows {each.form.element.name}")
        for name, each in boxes.items()
        if each.overflows
    ]
    widths = []
    for recorded in whole.nodes:
        node = recorded.node
        for danger, step in dangers[str(node)].items():
            risks.append(Risk(str(node), danger, _reason(danger, step, found)))
        widths.append(_width(recorded, by_node[str(node)], found))
        if chosen and (error := widths[-1].wrap_in(chosen)):
            risks.append(Risk(str(node), "field", str(error)))
    if whole.obstacle:
        risks.append(Risk(str(whole.obstacle), "unbounded", DANGERS["unbounded"]))

    magnitudes = {operand: reach.magnitude for operand, reach in found.items()}
    covered = {name: each.form.shape for name, each in boxes.items()}
    answers = values, tuple(widths), tuple(risks), covered, chosen
    estimate = needed_formats(session, whole, magnitudes)
    return Bounds(*answers, session, ranges, estimate, tuple(_guarded_inputs(session, boxes)))


def _guarded_inputs(session: Session, boxes: Mapping[str, Box]) -> Iterator[str]:
    guard = bound_graph_of(session).input_watch
    for name, (form, interval, _) in boxes.items():
        if (
            isinstance(guard, InputGuard)
            and isinstance(form.element, FixedElement)
            and 0 not in form.shape
            and guard.may_refuse(name, magnitude(interval).low.objects())
        ):
            yield name


def _reason(danger: Danger, step: Step, found: Mapping[Operand, Range]) -> str:
    if danger != "overflow" or not isinstance(step.operation, steps.Check):
        return DANGERS[danger]
    reach = found[step.inputs[0]]
    allowed = Range(step.operation.low, step.operation.high, reach.scale)
    return f"{DANGERS[danger]}: it must lie in {allowed}, and is only proved to lie in {reach}"


def _width(recorded: RecordedNode, own: list[Step], found: Mapping[Operand, Range]) -> NodeWidth:
    node, values = recorded.node, {held.variable for held in recorded.values}
    terms = (x for step in own for x in _accumulators(step, values))
    return NodeWidth(
        node.name,
        node.op_type,
        max((found[x].magnitude for x in values), default=0),
        max((abs(x) if isinstance(x, int) else found[x].magnitude for x in terms), default=0),
    )


def _accumulators(step: Step, values: set[steps.Variable]) -> Iterator[Operand]:
    """Whatever a node computes on the way to its results, and all that it divides."""
    if isinstance(step.operation, steps.Round):
        yield from step.inputs
    if step.output not in values and not isinstance(step.operation, steps.Constant):
        yield step.output
