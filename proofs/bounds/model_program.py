"""A whole model as one program, with no opaque step: what proofs and circuits start from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import DomainError, RangeError
from fixtensor.fixedpoint.integers.array import NotRecordableError
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.steps import Check, Program, Variable, needed_steps
from fixtensor.fixedpoint.program.waivers import WaivingRecorder
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.ops.ml.scores import LabelPositions
from fixtensor.proofs.bounds.boxes import Box
from fixtensor.proofs.bounds.discards import GapFollower
from fixtensor.proofs.ranges.analysis import analysed
from fixtensor.proofs.ranges.intervals import Interval
from fixtensor.proofs.signals import as_table, is_real_tensor
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.binding.discards import followed_by
from fixtensor.runtime.binding.index_arithmetic import is_index_float
from fixtensor.runtime.graph import Node
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.operands import element, integers


class Held(NamedTuple):
    """A tensor of real numbers."""

    variable: Variable
    fixed: type[Fixed] | None
    """Its format, unless it holds integers or truth values."""


class RecordedNode(NamedTuple):
    node: Node
    values: list[Held]
    """Its inputs and results. Two nodes may take one constant in different formats."""
    own: list[Held]
    """Those for which its own format must have room: its results, and constants that it rounds."""


class ModelProgram(NamedTuple):
    program: Program
    """The steps from all of the model's inputs to all of its values."""
    values: dict[str, Held]
    """By name: weights too, if they are held in a format, but no index arithmetic."""
    nodes: list[RecordedNode]
    """The nodes that the program covers."""
    obstacle: Node | None
    """The node that cannot be recorded, and at which the program ends."""


# Runs a node on its arguments, in a recording to which it may add inputs.
NodeRunner: TypeAlias = Callable[[Recorder, BoundNode, Sequence[Value]], tuple[Value, ...]]


def run_node(recorder: Recorder, bound: BoundNode, arguments: Sequence[Value]) -> tuple[Value, ...]:
    return bound.run(arguments)


def model_program(
    session: Session, boxes: Mapping[str, Box], run: NodeRunner = run_node
) -> ModelProgram:
    """Elements that have no value are followed only where the box may lead to any."""
    whole = _recorded(session, boxes, Recorder(is_for_proofs=True), run)
    if not _may_have_gaps(session, boxes, whole):
        return whole
    recorder = WaivingRecorder()
    with followed_by(GapFollower(recorder)):
        return _recorded(session, boxes, recorder, run)


def _may_have_gaps(session: Session, boxes: Mapping[str, Box], whole: ModelProgram) -> bool:
    lenient = {
        str(bound.node)
        for bound in bound_graph_of(session).nodes
        if bound.subgraphs or getattr(bound.function, "may_make_gaps", False)
    }
    checks = {
        output
        for operation, _, output in whole.program.steps
        if isinstance(operation, Check)
        and operation.error is DomainError
        and output.node in lenient
    }
    needed = needed_steps(whole.program.steps, checks, with_checks=False)
    box = {x: Interval(x.low, x.high) for x in whole.program.inputs}
    box |= {whole.values[name].variable: each.interval for name, each in boxes.items()}
    findings = analysed(whole.program._replace(steps=needed), box)
    return any(danger and step.output in checks for step, _, danger in findings)


def _recorded(
    session: Session, boxes: Mapping[str, Box], recorder: Recorder, run: NodeRunner
) -> ModelProgram:
    nodes: list[RecordedNode] = []
    values: dict[str, Held] = {}

    def noted(names: Iterable[str], given: Iterable[Value]) -> dict[int, Held]:
        found = {}
        for position, (name, value) in enumerate(zip(names, given, strict=False)):
            tensor = value.positions if isinstance(value, LabelPositions) else as_table(value)
            if not name or is_index_float(value) or not is_real_tensor(tensor):
                continue
            fixed = element(tensor).dtype if is_fixed_tensor(tensor) else None
            if name in values and values[name].fixed is fixed:
                found[position] = values[name]
            else:
                found[position] = Held(recorder.variable_of(integers(tensor)), fixed)
                values.setdefault(name, found[position])
        return found

    def record(bound: BoundNode, arguments: Sequence[Value]) -> tuple[Value, ...]:
        nodes.append(recorded := RecordedNode(bound.node, [], []))
        # While hints are wanted, a subgraph calls its operators and not a program of its own.
        with recorder.node(str(bound.node)), hints.recorded_in([] if bound.subgraphs else None):
            results = run(recorder, bound, arguments)
            read, made = noted(bound.node.inputs, arguments), noted(bound.node.outputs, results)
        recorded.values.extend([*read.values(), *made.values()])
        if bound.given is None:
            factors = bound.conversions.factors if bound.conversions else ()
            rounded = (i for i in read if i not in factors and not _varies(arguments[i]))
            recorded.own.extend([*made.values(), *(read[i] for i in rounded)])
        return results

    inputs = {name: box.form.symbolic(recorder, name) for name, box in boxes.items()}
    noted(inputs, inputs.values())
    outputs = None
    # With no values at hand, a RangeError says only that a recurrence's bounds ran away.
    with using(session.arithmetic), suppress(NotRecordableError, RangeError):
        outputs = bound_graph_of(session).run(inputs, record)
    obstacle = nodes.pop().node if outputs is None else None
    for position, held in noted(outputs or {}, (outputs or {}).values()).items():
        values[session.get_outputs()[position].name] = held
    ends = dict.fromkeys([*values.values(), *(held for node in nodes for held in node.values)])
    program = Program(
        tuple(recorder.inputs),
        tuple(recorder.steps),
        tuple(held.variable for held in ends),
    )
    return ModelProgram(program, values, nodes, obstacle)


def _varies(value: Value) -> bool:
    return not is_real_tensor(value) or integers(value).recorder is not None
