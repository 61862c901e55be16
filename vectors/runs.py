"""A session's results for one case: its outputs, and a trace that is never whole in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fixtensor.runtime.batching.splitting import Feed, converted
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.running.trace import NodeTrace, node_traces
from fixtensor.runtime.sessions import Session, bound_graph_of


class LazyTrace(Sequence[NodeTrace]):
    """Nodes that are made anew each time that they are gone through, so that none is kept."""

    def __init__(self, nodes: Callable[[], Iterator[NodeTrace]], count: int) -> None:
        self._nodes, self._count = nodes, count

    def __iter__(self) -> Iterator[NodeTrace]:
        return self._nodes()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


def lazy_trace(session: Session, inputs: Feed) -> LazyTrace:
    """The nodes of `session.trace(inputs)`."""
    graph, feed = bound_graph_of(session), converted(session, inputs)
    return LazyTrace(lambda: node_traces(graph, feed, session.arithmetic), len(graph.nodes))


def named_outputs(session: Session, inputs: Feed) -> dict[str, Value]:
    names = [info.name for info in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))
