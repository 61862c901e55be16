"""What batching needs of a `Session`, whose `run_batches` builds on this room."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.running.plan import Plan


class Runnable(Protocol):
    """It must also pickle, to reach the workers."""

    _plan: Plan

    @property
    def dtype(self) -> type[Fixed]: ...

    @property
    def arithmetic(self) -> Arithmetic: ...

    def get_inputs(self) -> list[ValueInfo]: ...

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Value]: ...
