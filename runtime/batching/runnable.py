"""What batching needs of a `Session`, whose `run_batches` builds on this package."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.running.bound_graph import BoundGraph


class Runnable(Protocol):
    """A session, as batching sees it. It must also pickle, to reach the workers."""

    _bound_graph: BoundGraph

    @property
    def formats(self) -> Formats: ...

    @property
    def arithmetic(self) -> Arithmetic: ...

    def get_inputs(self) -> list[ValueInfo]: ...

    def _converted(self, feed: Mapping[str, Any], has_run: bool = False) -> dict[str, Value]: ...
    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Value]: ...
