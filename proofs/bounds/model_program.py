"""A whole model as one program, with no opaque step: what proofs and circuits start from."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.integers.array import NotRecordableError
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.steps import Program, Variable
from fixtensor.ops.ml.scores import LabelPositions
from fixtensor.proofs.bounds.boxes import Box
from fixtensor.proofs.signals import as_table, is_real_tensor
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.binding.index_arithmetic import is_index_float
from fixtensor.runtime.graph import Node
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element, integers


class ModelProgram(NamedTuple):
    program: Program
    """The steps from all of the model's inputs to all of `values`."""
    values: dict[str, Variable]
    """Each tensor of real numbers, by its name: weights too, but no index arithmetic."""
    in_format: set[str]
    """The names of the values that are fixed-point numbers."""
    nodes: list[Node]
    """The nodes that the program covers."""
    obstacle: Node | None
    """The node that cannot be recorded, and at which the program ends."""


def model_program(session: Session, boxes: Mapping[str, Box]) -> ModelProgram:
    recorder, nodes = Recorder(is_for_proofs=True), list[Node]()
    values: dict[str, Variable] = {}
    in_format: set[str] = set()

    def note(names: Sequence[str], given: Sequence[Value]) -> None:
        for name, value in zip(names, given, strict=False):
            if not name or name in values or is_index_float(value):
                continue
            tensor = value.positions if isinstance(value, LabelPositions) else as_table(value)
            if is_real_tensor(tensor):
                values[name] = recorder.variable_of(integers(tensor))
                if isinstance(element(tensor), FixedElement):
                    in_format.add(name)

    def record(bound: BoundNode, arguments: Sequence[Value]) -> tuple[Value, ...]:
        nodes.append(bound.node)
        # While hints are wanted, a subgraph calls its operators and not a program of its own.
        with recorder.node(str(bound.node)), hints.recorded_in([] if bound.subgraphs else None):
            results = bound.run(arguments)
            note(bound.node.inputs, arguments)
            note(bound.node.outputs, results)
        return results

    inputs = {name: box.form.symbolic(recorder, name) for name, box in boxes.items()}
    note(list(inputs), list(inputs.values()))
    known, outputs = dict(values), None
    # With no values at hand, a RangeError says only that a recurrence's bounds ran away.
    with using(session.arithmetic), suppress(NotRecordableError, RangeError):
        outputs = bound_graph_of(session).run(inputs, record)
    obstacle = nodes.pop() if outputs is None else None
    note(list(outputs or ()), list((outputs or {}).values()))
    program = Program(tuple(known.values()), tuple(recorder.steps), tuple(values.values()))
    return ModelProgram(program, values, in_format, nodes, obstacle)
