"""Runs a session, and hashes what each node is given and what it returns."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fixtensor.fixedpoint.arithmetic import arithmetic
from fixtensor.fixedpoint.formulas.cpu.threads import in_parallel, thread_count
from fixtensor.runtime.batching.splitting import Feed, converted
from fixtensor.runtime.binding.bound_node import Partial, Value
from fixtensor.runtime.graph import Node
from fixtensor.runtime.hashing import graphs
from fixtensor.runtime.hashing.float_types import Typed, typed_nodes
from fixtensor.runtime.hashing.node_formats import departures
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.hashing.values import canonical, listed, marks_summary, summary, utf8
from fixtensor.runtime.rewrites.fusion import fused
from fixtensor.runtime.sessions import Session, bound_graph_of, graph_of

_WORTH_THREADS = 2**20  # elements


class HashedNode(NamedTuple):
    node: Node
    operation: str
    operands: tuple[str, ...]
    """The values that it is given, by their names in the model."""
    reads: tuple[str, ...]
    """The same, but an index float goes by its own name where the value is data too."""
    types: tuple[str, ...]
    """The JSON of its float types, if they bear on its result."""


class ModelHashes:
    """What is the same for all runs of a session."""

    def __init__(self, session: Session) -> None:
        graph = graph_of(session)
        in_file = graphs.constant_summaries(graph)
        self.model = graphs.graph_hash(graph, in_file)
        graph = fused(graph, session.patterns or False).graph
        self._formats = departures(bound_graph_of(session), session.dtype)
        self.constants = graphs.with_derived(graph.nodes, in_file, self._formats)
        typed = typed_nodes(graph, has_index_floats=session.arithmetic.recipes != "orion")
        self.nodes = [
            self._hashed(node, typed[node.name])
            for node in graph.nodes
            if not all(name in self.constants for name in node.reads)
        ]

    def _hashed(self, node: Node, typed: Typed) -> HashedNode:
        operands = graphs.given_names(node)
        pairs = zip(node.inputs, typed.inputs, strict=True)
        inputs = [name if name in self.constants else read for name, read in pairs]
        reads = (*inputs, *operands[len(inputs) :])
        types = (canonical(typed.types),) if typed.types else ()
        operation = graphs.operation_hash(node, self._formats.get(node.name))
        return HashedNode(node, operation, operands, reads, types)


_MODELS: WeakKeyDictionary[Session, ModelHashes] = WeakKeyDictionary()


def model_hashes(session: Session) -> ModelHashes:
    if (hashes := _MODELS.get(session)) is None:
        hashes = _MODELS[session] = ModelHashes(session)
    return hashes


class NamedHashes:
    """For each of some names, the hash of its texts in all runs, one after the other."""

    def __init__(self, names: Sequence[str]) -> None:
        self._states = {name: hashlib.sha256() for name in names}

    def add(self, texts: Mapping[str, str]) -> None:
        for name, state in self._states.items():
            state.update(utf8(texts[name]))

    def hashes(self) -> dict[str, str]:
        return {name: state.hexdigest() for name, state in self._states.items()}


def _summaries(values: Mapping[str, Value]) -> dict[str, str]:
    """hashlib releases the GIL, so threads share a large group."""
    if thread_count() > 1 and sum(getattr(x, "size", 0) for x in values.values()) >= _WORTH_THREADS:
        return dict(zip(values, in_parallel(summary, list(values.values())), strict=True))
    return {name: summary(value) for name, value in values.items()}


class HashedRuns:
    def __init__(self, session: Session) -> None:
        self._session, self._model = session, model_hashes(session)
        names = [each.node.name for each in self._model.nodes]
        self._given, self._operands, self._results = (NamedHashes(names) for _ in range(3))
        self.unsettled = set(bound_graph_of(session).floats)
        """Results that exist only for a later node: to decide a size, or to discard an element."""

    def run(self, feed: Feed) -> dict[str, Value]:
        inputs, constants = converted(self._session, feed), self._model.constants
        texts, marked = dict(constants), dict[str, str]()

        def summarise(values: Mapping[str, Value]) -> None:
            texts.update(_summaries({k: v for k, v in values.items() if k not in constants}))
            for name, value in values.items():
                if type(value) is Partial:
                    self.unsettled.add(name)
                    marked[name] = f'{{"marks":{marks_summary(value)},"value":{summary(value)}}}'

        summarise(inputs)
        with arithmetic(self._session.arithmetic):
            outputs = bound_graph_of(self._session).run_watched(inputs, summarise)
        given, operands, results = {}, {}, {}
        for node, operation, names, reads, types in self._model.nodes:
            exactly = [marked.get(name) or texts[name] for name in reads]
            given[node.name] = graphs.given_text(operation, [*exactly, *types])
            operands[node.name] = graphs.given_text(operation, [texts[name] for name in names])
            results[node.name] = listed([texts[name] for name in node.outputs])
        self._given.add(given)
        self._operands.add(operands)
        self._results.add(results)
        return outputs

    def nodes(self) -> dict[str, NodeHashes]:
        given, results = self._given.hashes(), self._results.hashes()
        operands = {k: v for k, v in self._operands.hashes().items() if v != given[k]}
        types = {each.node.name: each.node.op_type for each in self._model.nodes}
        return {k: NodeHashes(k, types[k], given[k], results[k], operands.get(k)) for k in types}
