"""A loaded model, with ONNX Runtime's interface."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic, resolve_arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.formats import format_named
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, class_of, format_of
from fixtensor.runtime.analysis.compatibility import warn_of_unpromised
from fixtensor.runtime.batching.executors import run_batches
from fixtensor.runtime.graph import Graph, ValueInfo
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import ModelSource, read_model
from fixtensor.runtime.loading.stored_model import StoredModel
from fixtensor.runtime.planning.feeds import converted_feeds
from fixtensor.runtime.planning.losses import warn_of
from fixtensor.runtime.planning.plan import Plan
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.rewrites.fusion import Fuse, Fused, fused
from fixtensor.runtime.trace import Trace, traced_run


class Session:
    """Runs an ONNX model, given as a path, bytes or a ModelProto, in one format and arithmetic.

    The arithmetic is by default the current one, and is fixed from here on. Threads may share a
    session. `fuse` is True for all patterns, or names some.
    """

    def __init__(
        self,
        model: ModelSource,
        dtype: type[Fixed] | str = FP16x16,
        arithmetic: str | Arithmetic | None = None,
        *,
        fuse: Fuse = False,
    ) -> None:
        self._dtype = class_of(format_named(dtype) if isinstance(dtype, str) else format_of(dtype))
        self._arithmetic = resolve_arithmetic(arithmetic)
        self._model = read_model(model)
        graph, self._patterns, self._fuse = fused(to_graph(self._model), fuse)
        with using(self._arithmetic):
            self._plan = Plan(graph, self._dtype)
        self._output_names = [output.name for output in self._plan.outputs]
        warn_of_unpromised(self._plan, self._arithmetic)
        warn_of(self._plan.losses, format_of(self._dtype))

    @property
    def dtype(self) -> type[Fixed]:
        return self._dtype

    @property
    def arithmetic(self) -> Arithmetic:
        return self._arithmetic

    @property
    def fuse(self) -> Fused:
        """True or False; or the patterns that were fused, if the model has others too."""
        return self._fuse

    @property
    def patterns(self) -> tuple[str, ...]:
        """The patterns that were fused. As `fuse`, they give these bits in any later version.

        >>> import onnx.parser
        >>> model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 17]>
        ...     g (float[2] x) => (float[2] y) { n = ReduceL2<axes = [0]>(x)  y = Div(x, n) }''')
        >>> Session(model, fuse=True).patterns
        ('l2_norm',)
        """
        return self._patterns

    def get_inputs(self) -> list[ValueInfo]:
        return list(self._plan.inputs)

    def get_outputs(self) -> list[ValueInfo]:
        return list(self._plan.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Value]:
        """Compute the named values, or all outputs. A sequence comes as a list, a map as a dict.

        A name may be that of any node's result, and asking for one changes no bit.
        """
        if isinstance(output_names, str):
            raise InvalidTypeError(f"give the outputs' names as a list: [{output_names!r}]")
        names = output_names or self._output_names
        inner = frozenset(output_names or ()).difference(self._output_names)
        if inner:
            self._check_intermediates(inner)
        with using(self._arithmetic):
            inputs = self._converted(input_feed)
            values = self._plan.run_keeping(inputs, inner) if inner else self._plan.run(inputs)
        return [values[name] for name in names]

    def _converted(self, feed: Mapping[str, Any]) -> dict[str, Value]:
        return converted_feeds(feed, self._plan.inputs, self._dtype, self._plan.input_watch)

    def _check_intermediates(self, names: frozenset[str]) -> None:
        makers = {name: step for step in self._plan.steps for name in step.targets}
        for name in sorted(names, key=str):
            if name not in makers:
                fused = "; fusing drops the values within a pattern" if self._fuse else ""
                raise InvalidValueError(
                    f"the model has no output {name!r}; it has {self._output_names}, and no node "
                    f"has such a result{fused}"
                )
            if makers[name].given is not None and name not in self._plan.constants:
                raise InvalidValueError(
                    f"{name!r} is a constant that is never rounded, so it has no value in "
                    f"{self._dtype.__name__}; read it from the model"
                )

    def run_batches(
        self,
        input_feed: Mapping[str, Any] | Iterable[Mapping[str, Any]],
        *,
        batch_size: int | None = None,
        executor: Executor | None = None,
    ) -> Iterator[list[Value]]:
        """Yield all outputs for each batch, in order: of one feed cut by rows, or of many feeds."""
        return run_batches(self, input_feed, batch_size=batch_size, executor=executor)

    def trace(self, input_feed: Mapping[str, Any]) -> Trace:
        """Run, and keep every node's inputs, outputs and hints."""
        with using(self._arithmetic):
            inputs = self._converted(input_feed)
            return traced_run(self._plan, inputs)

    def explain(self, input_feed: Mapping[str, Any]) -> str:
        """Run, and return the integer program that the run went through, as text for people."""
        with using(self._arithmetic):
            inputs = self._converted(input_feed)
            return "\n".join(map(str, self._plan.stages(inputs)))

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = functools.partial(Session, fuse=self._fuse and self._patterns)
        return rebuild, (self._model.serialised(), self._dtype, self._arithmetic)


def model_of(session: Session) -> StoredModel:
    return session._model


def graph_of(session: Session) -> Graph:
    """The model before fusing, loaded anew, since a session keeps only rounded weights."""
    return to_graph(session._model)


def plan_of(session: Session) -> Plan:
    return session._plan
