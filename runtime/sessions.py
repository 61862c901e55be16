"""A loaded model, with ONNX Runtime's interface."""

import functools
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.collector import collector_paused
from fixtensor.fixedpoint.errors import FixtensorWarning, InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.analysis.compatibility import warn_of_unpromised
from fixtensor.runtime.automatic import Survey, automatic_formats
from fixtensor.runtime.automatic.input_guard import InputGuard
from fixtensor.runtime.batching.executors import run_batches
from fixtensor.runtime.binding.advice import advised_on
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.binding.precision_warnings import warn_of
from fixtensor.runtime.formats import AUTO, FormatChoice, Formats, check_names, named_formats
from fixtensor.runtime.graph import Graph, ValueInfo
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import ModelSource, read_model
from fixtensor.runtime.loading.stored_model import StoredModel
from fixtensor.runtime.own_settings import with_own_settings
from fixtensor.runtime.rewrites.fusion import Fuse, Fused, fused
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.runtime.running.trace import Trace, traced_run


@public("fixtensor")
class Session:
    """Runs an ONNX model in fixed point. Threads may share a session, and it pickles.

    Args:
        model: A file, a folder or "hf://owner/name"; or bytes, or a ModelProto.
        dtype: "auto" for formats that are chosen from the model; one format for all of its float
            types, or that format's name; or `Formats`, or the path of their .json file.
        arithmetic: An `Arithmetic` or a preset's name. By default, the current one. It is fixed
            from here on. A recorded function has its own default, and its own formats for "auto".
        fuse: True to run every known pattern of nodes as one operator, or the names of some.
            By default "auto" fuses all, and one format none.

    >>> import fixtensor as ft
    >>> session = ft.Session("model.onnx", ft.FP32x32, "floor")
    >>> session.dtype, session.arithmetic.rounding
    (FP32x32, 'floor')
    """

    @in_default_float_mode
    def __init__(
        self,
        model: ModelSource,
        dtype: FormatChoice = AUTO,
        arithmetic: str | Arithmetic | None = None,
        *,
        fuse: Fuse | None = None,
    ) -> None:
        self._model = read_model(model)
        dtype, self._arithmetic = with_own_settings(self._model, dtype, arithmetic)
        named = named_formats(dtype, self._arithmetic)
        self._is_automatic = named is None
        fuse = (True if named is None else named.fuse or False) if fuse is None else fuse
        with collector_paused():
            graph, patterns, self._fuse = fused(to_graph(self._model), fuse)
            self._guard = None
            if named and not named.exact_factors:
                self._formats = replace(named, fuse=patterns)
            else:
                survey = Survey(graph)
                self._formats = replace(named or automatic_formats(survey, patterns), fuse=patterns)
                self._guard = InputGuard(self._formats, survey, _Trials(self))
            check_names(self._formats, graph)
            with using(self._arithmetic), advised_on(self._formats):
                self._bound_graph = BoundGraph(graph, self._formats, watch=self._guard)
        self._output_names = [output.name for output in self._bound_graph.outputs]
        warn_of_unpromised(self._bound_graph, self._arithmetic)
        with using(self._arithmetic):
            warn_of(self._bound_graph.losses, self._formats)

    @property
    def dtype(self) -> type[Fixed]:
        """The format, or the base of `formats` where there are several."""
        return self._formats.base

    @property
    def formats(self) -> Formats:
        """The format of each node and input. As `dtype`, they give these bits in any later version.

        >>> import fixtensor as ft
        >>> list(ft.Session("model.onnx").formats.inputs)
        ['image']
        """
        return self._formats

    @property
    def arithmetic(self) -> Arithmetic:
        """The choices that decide the bits."""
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
        return self._formats.fuse

    def get_inputs(self) -> list[ValueInfo]:
        """The name, type and shape of each value that must be fed.

        >>> import fixtensor as ft
        >>> ft.Session("model.onnx").get_inputs()
        [ValueInfo(name='image', type='tensor(float)', shape=['N', 1, 8, 8])]
        """
        return list(self._bound_graph.inputs)

    def get_outputs(self) -> list[ValueInfo]:
        """The name, type and shape of each output, in order.

        >>> import fixtensor as ft
        >>> ft.Session("model.onnx").get_outputs()
        [ValueInfo(name='logits', type='tensor(float)', shape=['N', 10])]
        """
        return list(self._bound_graph.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Value]:
        """Compute a list of values. A sequence comes as a list, and a map as a dict.

        Args:
            output_names: None for all outputs. A name may be that of any node's result, and asking
                for one changes no bit.
            input_feed: For each input's name an array, nested lists or a Tensor.

        >>> import numpy as np, fixtensor as ft
        >>> (logits,) = ft.Session("model.onnx").run(None, {"image": np.load("samples.npy")})
        >>> logits[0, :3].numpy().round(3)
        array([ 3.564, -2.824, -1.354])
        """
        if isinstance(output_names, str):
            raise InvalidTypeError(f"give the outputs' names as a list: [{output_names!r}]")
        if not output_names or output_names == self._output_names:
            outputs = self._bound_graph.runner.run_feeds(input_feed)
            if self._guard:
                self._guard.look_at_outputs(input_feed, outputs)
            return outputs
        if inner := frozenset(output_names).difference(self._output_names):
            self._check_intermediates(inner)
            with using(self._arithmetic):
                values = self._bound_graph.run_keeping(input_feed, frozenset(output_names))
        else:
            values = dict(zip(self._output_names, self.run(None, input_feed), strict=True))
        return [values[name] for name in output_names]

    def _converted(self, feed: Mapping[str, Any], has_run: bool = False) -> dict[str, Value]:
        graph = self._bound_graph
        with using(self._arithmetic):
            inputs = converted_feeds(feed, graph.inputs, self._formats, graph.input_watch)
        if self._guard and not has_run:
            self._guard.look_ahead(feed)
        return inputs

    def _check_intermediates(self, names: frozenset[str]) -> None:
        makers = {name: bound for bound in self._bound_graph.nodes for name in bound.targets}
        for name in sorted(names, key=str):
            if name not in makers:
                fused = "; fusing drops the values within a pattern" if self._fuse else ""
                raise InvalidValueError(
                    f"the model has no output {name!r}; it has {self._output_names}, and no node "
                    f"has such a result{fused}"
                )
            if makers[name].given is not None and name not in self._bound_graph.constants:
                raise InvalidValueError(
                    f"{name!r} is a constant that is never rounded, so it has no value in "
                    f"{self.dtype.__name__}; read it from the model"
                )

    def run_batches(
        self,
        input_feed: Mapping[str, Any] | Iterable[Mapping[str, Any]],
        *,
        batch_size: int | None = None,
        executor: Executor | None = None,
    ) -> Iterator[list[Value]]:
        """Yield all outputs for each batch, in order.

        Args:
            input_feed: One feed, which is cut by rows, or an iterable of feeds.
            batch_size: The rows in a batch. By default, a feed is cut only if its rows are proved
                independent, so that about a million elements are in the largest tensor.
            executor: Any `concurrent.futures` executor on which to run the batches.

        >>> import numpy as np, fixtensor as ft
        >>> feed = {"image": np.load("samples.npy")}
        >>> [len(logits) for logits, in ft.Session("model.onnx").run_batches(feed, batch_size=8)]
        [8, 8, 4]
        """
        return run_batches(self, input_feed, batch_size=batch_size, executor=executor)

    def trace(self, input_feed: Mapping[str, Any]) -> Trace:
        """Run, and keep every node's inputs, outputs and hints.

        Args:
            input_feed: As for `run`.

        >>> import numpy as np, fixtensor as ft
        >>> session = ft.Session("model.onnx", ft.FP16x16)
        >>> first = session.trace({"image": np.load("samples.npy")}).nodes[0]
        >>> first.op_type, first.hints[0].kind, first.accumulator_bits
        ('Conv', 'division', 35)
        """
        with using(self._arithmetic):
            inputs = self._converted(input_feed)
            return traced_run(self._bound_graph, inputs)

    def explain(self, input_feed: Mapping[str, Any]) -> str:
        """Run, and return the integer program that the run went through, as text for people.

        Args:
            input_feed: As for `run`.

        >>> import numpy as np, fixtensor as ft
        >>> text = ft.Session("model.onnx").explain({"image": np.load("samples.npy")})
        >>> "round(" in text
        True
        """
        with using(self._arithmetic):
            inputs = self._converted(input_feed)
            return "\n".join(map(str, self._bound_graph.runner.recordings(inputs)))

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = functools.partial(Session, fuse=self._fuse and self.patterns)
        return rebuild, (self._model.serialised(), self._formats, self._arithmetic)


class _Trials:
    """Runs a session's model in its own formats or in others, for its `InputGuard`."""

    def __init__(self, session: Session) -> None:
        self._session = weakref.proxy(session)  # so that its weights are freed with it at once
        self._other: BoundGraph | None = None

    def __call__(self, formats: Formats, feeds: Mapping[str, Any]) -> list[Value]:
        graphs = self._session._bound_graph, self._other
        with using(self._session.arithmetic):
            if (graph := next((x for x in graphs if x and x.formats == formats), None)) is None:
                unbound = fused(graph_of(self._session), formats.fuse).graph
                graph = self._other = BoundGraph(unbound, formats)
            return graph.runner.run(converted_feeds(feeds, graph.inputs, formats))


def model_of(session: Session) -> StoredModel:
    return session._model


def has_automatic_formats(session: Session) -> bool:
    """Whether they were chosen from the model, and not named by anyone."""
    return session._is_automatic


def reloaded(session: Session, dtype: FormatChoice, arithmetic: Arithmetic) -> Session:
    """The same model in other numbers, for our own use: its warnings would mislead the user."""
    with warnings.catch_warnings(action="ignore", category=FixtensorWarning):
        return Session(session._model, dtype, arithmetic, fuse=session.fuse)


def graph_of(session: Session) -> Graph:
    """The model before fusing, loaded anew, since a session keeps only rounded weights."""
    return to_graph(session._model)


def bound_graph_of(session: Session) -> BoundGraph:
    return session._bound_graph
