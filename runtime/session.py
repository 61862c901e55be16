"""A loaded model, with ONNX Runtime's interface."""

from collections.abc import Mapping, Sequence
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic, resolve_arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.formats import format_named
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, class_of, format_of
from fixtensor.runtime.feeds import converted_feeds
from fixtensor.runtime.fuse import fuse_patterns
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.load import ModelSource, read_model, to_graph
from fixtensor.runtime.plan import Plan, Value


class Session:
    """Runs an ONNX model, given as a path, bytes or a ModelProto, in one format and arithmetic.

    The arithmetic is by default the current one, and is fixed from here on. Threads may share a
    session.
    """

    def __init__(
        self,
        model: ModelSource,
        dtype: type[Fixed] | str = FP16x16,
        arithmetic: str | Arithmetic | None = None,
        *,
        fuse: bool = False,
    ) -> None:
        self._dtype = class_of(format_named(dtype) if isinstance(dtype, str) else format_of(dtype))
        self._arithmetic = resolve_arithmetic(arithmetic)
        self._fuse = fuse
        graph = to_graph(read_model(model))
        with using(self._arithmetic):
            self._plan = Plan(fuse_patterns(graph) if fuse else graph, self._dtype)

    @property
    def dtype(self) -> type[Fixed]:
        return self._dtype

    @property
    def arithmetic(self) -> Arithmetic:
        return self._arithmetic

    @property
    def fuse(self) -> bool:
        return self._fuse

    def get_inputs(self) -> list[ValueInfo]:
        return list(self._plan.inputs)

    def get_outputs(self) -> list[ValueInfo]:
        return list(self._plan.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Value]:
        """Compute the named outputs, or all. A sequence comes as a list, a map as a dict."""
        known = [output.name for output in self._plan.outputs]
        if unknown := [name for name in output_names or () if name not in known]:
            raise InvalidValueError(f"the model has no output {unknown[0]!r}; it has {known}")
        with using(self._arithmetic):
            outputs = self._plan.run(converted_feeds(input_feed, self._plan.inputs, self._dtype))
        return [outputs[name] for name in output_names or known]
