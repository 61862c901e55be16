"""The part of a model that its public outputs need, and the winning class in place of scores."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.integers.reductions import first_extreme
from fixtensor.fixedpoint.program.recording import Recorder, Symbolic
from fixtensor.fixedpoint.program.steps import Step, Variable
from fixtensor.ops.ml.scores import LabelPositions
from fixtensor.proofs.bounds.boxes import Box
from fixtensor.proofs.bounds.model_program import (
    Held,
    ModelProgram,
    NodeRunner,
    model_program,
    run_node,
)
from fixtensor.proofs.circuits.disclosure import Disclosure, unused
from fixtensor.proofs.circuits.winners import without_needless_softmaxes
from fixtensor.runtime.binding.bound_node import BoundNode, Partial, Value
from fixtensor.runtime.graph import outermost
from fixtensor.runtime.sessions import Session, bound_graph_of


def kept_outputs(session: Session, disclosure: Disclosure) -> list[str]:
    """A classifier that has a label of its own gives that as the winning class."""
    if disclosure.outputs:
        return list(disclosure.outputs)
    outputs = session.get_outputs()
    labels = [x for x in outputs if outermost(x.type)[1] in ("int32", "int64", "string")]
    return [info.name for info in (disclosure.argmax and labels) or outputs]


class Selection:
    """Records the nodes that lead to the outputs that are kept."""

    def __init__(self, session: Session, boxes: Mapping[str, Box], disclosure: Disclosure) -> None:
        self._session, self._boxes, self._argmax = session, boxes, disclosure.argmax
        self.kept, self._left_out = kept_outputs(session, disclosure), set[str]()
        self.labels: dict[str, list[Any]] = {}
        """For outputs that are positions, what lies at each."""
        # Where all outputs are kept, an input on which any node fails has no witness.
        if self.kept != [info.name for info in session.get_outputs()]:
            needed = set(self.kept)
            for bound in reversed(bound_graph_of(session).nodes):
                if needed.isdisjoint(bound.targets):
                    self._left_out.add(bound.node.name)
                else:
                    needed.update(bound.node.reads)

    def recorded(self, run: NodeRunner = run_node) -> ModelProgram:
        def run_if_needed(
            recorder: Recorder, bound: BoundNode, arguments: Sequence[Value]
        ) -> tuple[Value, ...]:
            if bound.node.name in self._left_out:
                return (None,) * len(bound.node.outputs)
            results = run(recorder, bound, arguments)
            for name, result in zip(bound.node.outputs, results, strict=False):
                match result:
                    case Partial() if name in self.kept:
                        raise UnsupportedError(
                            f"elements of {name!r} may have no value; choose a result that comes "
                            "after the node that discards them"
                        )
                    case LabelPositions(_, labels):
                        self.labels[name] = labels.tolist()
                    case [dict() as first, *_] if self._argmax:
                        self.labels[name] = list(first)
            return results

        whole = model_program(self._session, self._boxes, run_if_needed)
        if whole.obstacle:
            raise UnsupportedError(f"{whole.obstacle}: no circuit is known for this operator")
        return whole._replace(nodes=[x for x in whole.nodes if x.node.name not in self._left_out])

    def outputs(self, whole: ModelProgram) -> tuple[dict[str, Held], list[Step]]:
        """By name, with all the steps that may lead to them."""
        recorder, outputs = Recorder(is_for_proofs=True), dict[str, Held]()
        for name in self.kept:
            held = whole.values.get(name)
            if held is None or not math.prod(held.variable.shape):
                raise UnsupportedError(f"output {name!r} holds no real numbers for a circuit")
            if self._argmax and held.fixed:
                scores, name = name, unused(f"{name}_argmax", whole.values)
                held = Held(_winner(scores, held.variable, recorder), None)
                if scores in self.labels:
                    self.labels[name] = self.labels[scores]
            outputs[name] = held
        return outputs, list(without_needless_softmaxes([*whole.program.steps, *recorder.steps]))


def _winner(name: str, scores: Variable, recorder: Recorder) -> Variable:
    if scores.shape[-1:] in ((), (1,)):
        raise InvalidValueError(
            f"output {name!r} has the shape {list(scores.shape)}, so its last axis has no classes "
            "to choose from; leave out --argmax"
        )
    with recorder.node(f"argmax of {name!r}"):
        return recorder.variable_of(
            first_extreme("max", Symbolic(recorder, scores), -1, keepdims=False)
        )
