"""Runs a session, and hashes what each node is given and what it returns."""

import hashlib
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from fixtensor.fixedpoint.arithmetic import arithmetic
from fixtensor.fixedpoint.compiler.cpu.threads import in_parallel, thread_count
from fixtensor.runtime.batching.splitting import Feed, converted
from fixtensor.runtime.planning.planned_node import Partial, Value
from fixtensor.runtime.rewrites.fusion import fused
from fixtensor.runtime.sessions import Session, graph_of, plan_of
from fixtensor.vectors.folder.manifest import NodeHashes
from fixtensor.vectors.hashing import graphs
from fixtensor.vectors.hashing.values import listed, summary, utf8

_WORTH_THREADS = 2**20  # elements


class ModelHashes:
    """What is the same for all runs of a session."""

    def __init__(self, session: Session) -> None:
        graph = graph_of(session)
        in_file = graphs.constant_summaries(graph)
        self.model = graphs.graph_hash(graph, in_file)
        nodes = fused(graph, session.patterns or False).graph.nodes
        self.constants = graphs.with_derived(nodes, in_file)
        self.nodes = [
            (node, graphs.operation_hash(node), graphs.given_names(node))
            for node in nodes
            if not all(name in self.constants for name in node.reads)
        ]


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
        self.inputs = NamedHashes([info.name for info in session.get_inputs()])
        self.outputs = NamedHashes([info.name for info in session.get_outputs()])
        names = [node.name for node, _, _ in self._model.nodes]
        self._given, self._results = NamedHashes(names), NamedHashes(names)
        self.unsettled = set(plan_of(session).floats)
        """Results that exist only for a later node: to decide a size, or to discard an element."""

    def run(self, feed: Feed) -> dict[str, Value]:
        inputs, constants = converted(self._session, feed), self._model.constants
        texts = dict(constants)

        def summarise(values: Mapping[str, Value]) -> None:
            self.unsettled.update(k for k, v in values.items() if type(v) is Partial)
            texts.update(_summaries({k: v for k, v in values.items() if k not in constants}))

        summarise(inputs)
        with arithmetic(self._session.arithmetic):
            outputs = plan_of(self._session).run_watched(inputs, summarise)
        given, results = {}, {}
        for node, operation, names in self._model.nodes:
            given[node.name] = graphs.given_text(operation, [texts[name] for name in names])
            results[node.name] = listed([texts[name] for name in node.outputs])
        self.inputs.add(texts)
        self._given.add(given)
        self._results.add(results)
        self.outputs.add(
            {k: summary(v) if k in constants else texts[k] for k, v in outputs.items()}
        )
        return outputs

    def nodes(self) -> dict[str, NodeHashes]:
        given, results = self._given.hashes(), self._results.hashes()
        return {
            node.name: NodeHashes(node.name, node.op_type, given[node.name], results[node.name])
            for node, _, _ in self._model.nodes
        }
