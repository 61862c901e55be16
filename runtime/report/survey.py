"""Tries a model in several formats, one at a time, and picks the cheapest that will do."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.formats import Format, format_named
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, class_of, format_of
from fixtensor.runtime import automatic
from fixtensor.runtime.batching.splitting import Batches
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.formats import AUTO, FormatChoice, Formats, named_formats
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import ModelSource, read_model
from fixtensor.runtime.own_settings import with_own_settings
from fixtensor.runtime.report.attribution import error_sources, float_spread
from fixtensor.runtime.report.measurements import FITTED, GIVEN, ErrorSources, FormatReport
from fixtensor.runtime.report.node_search import NodeSearch
from fixtensor.runtime.report.places import places_of
from fixtensor.runtime.report.probe import Probe, excess_of
from fixtensor.runtime.report.reference import FloatModel, as_floats
from fixtensor.runtime.report.results import Report
from fixtensor.runtime.report.search import Search, cost
from fixtensor.runtime.report.trial import Trial
from fixtensor.runtime.rewrites.fusion import Fuse, Fused, fused
from fixtensor.runtime.sessions import Session, model_of

USUAL_FORMATS = ("FP8x23", "FP16x16", "FP32x32")

# Given a label and a number of rows, it gives a function to call as rows are done.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
_Setting = tuple[Format, Fused]  # and whether to fuse


def _no_progress(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda rows: None)


class _Batches(Batches):
    @functools.cached_property
    def _row_width(self) -> int | None:
        try:
            return super()._row_width
        except ArithmeticError:  # it proves nothing of the rows, and belongs in the report
            return None


class Fitter(NamedTuple):
    """The searches' parts, for a caller that has a measure of cost of its own."""

    excess: Callable[[Formats], float]
    """The error as a multiple of what is allowed."""
    cheapest_from: Callable[[Formats], Formats | None]
    """The fewest bits, node by node."""

    def meets(self, formats: Formats) -> bool:
        return self.excess(formats) <= 1


class Survey:
    """`session` saturates, so that it loads even where a weight does not fit."""

    def __init__(
        self,
        model: ModelSource,
        dtype: FormatChoice,
        arithmetic: str | Arithmetic | None,
        fuse: Fuse | None,
    ) -> None:
        model = read_model(model)
        dtype, self._arithmetic = with_own_settings(model, dtype, arithmetic)
        self.session = Session(
            model, dtype, self._arithmetic.amended(overflow="saturate"), fuse=fuse
        )
        self._is_auto = isinstance(dtype, str) and dtype.lower() == AUTO
        self._graph = to_graph(model_of(self.session))
        self._floats = FloatModel(model_of(self.session), self.session.get_inputs())
        self._fused = functools.cache(functools.partial(fused, self._graph))
        # A single format fuses only on request, and formats that are chosen unless told not to.
        is_said = fuse is not None
        self._single_fuse = (is_said or self.session.formats.is_uniform) and self.session.fuse
        self._chosen_fuse = not is_said or self.session.fuse

    def report(
        self,
        feed: Mapping[str, Any],
        compare: Sequence[type[Fixed] | str] | None,
        tolerance: float | None,
        batch_size: int | None,
        progress: Progress = _no_progress,
    ) -> Report:
        tolerance, beside = _checked_tolerance(tolerance), _formats(compare)
        batches = self._batches(feed, batch_size)
        given, tried = self.session.formats, dict[_Setting, FormatReport]()

        def outcome(fuse: Fused, fmt: Format) -> FormatReport:
            if (fmt, fuse) not in tried:
                trial = self._trial(Formats(class_of(fmt)), fuse, fmt.name, batches, progress)
                tried[fmt, fuse] = trial.report(fmt.name)
            return tried[fmt, fuse]

        if given.is_uniform:
            main = outcome(self.session.fuse, format_of(given.base))
            fitted = self._fitted_from_scratch(tolerance, batches, progress)
        else:
            main, fitted = self._main_and_fitted(tolerance, batches, progress)
        for fmt in beside:
            outcome(self._single_fuse, fmt)
        best = sources = spread = None
        if tolerance is not None:
            spread = float_spread(self._graph, self._floats, batches)
            named = list(tried.values()) or [outcome(self._single_fuse, format_of(FP16x16))]
            self._search(outcome, named, tolerance, 32 if (spread or 0) > tolerance else 64)
            best = min((x for x in tried.values() if x.meets(tolerance)), key=cost, default=None)
            sources = self._sources(main if main.runs else best, batches)
        runs = main, *(run for run in tried.values() if run is not main)
        return Report(
            batches.rows, self._arithmetic, runs, tolerance, best, sources, spread, fitted
        )

    def fitter(
        self, feed: Mapping[str, Any], tolerance: float, judged: Sequence[str], only_winners: bool
    ) -> Fitter:
        """Only the `judged` values count, which may be any nodes' results."""
        batches, graph = self._batches(feed, None), self._fused(self.session.fuse).graph
        outputs = {info.name: info for info in graph.outputs}
        kept = tuple(outputs.get(x, ValueInfo(x, "tensor(undefined)", None)) for x in judged)
        floats = self._floats.outputs_only() if outputs.keys() >= set(judged) else self._floats
        graph, allowed = replace(graph, outputs=kept), _checked_tolerance(tolerance)
        probe = Probe(graph, self._arithmetic, floats, allowed, only_winners)
        measured = functools.cache(lambda formats: probe.excess(formats, batches))

        def excess(formats: Formats) -> float:
            return math.inf if (found := measured(formats)) is None else found

        def cheapest_from(start: Formats) -> Formats | None:
            trial = self._trial(start, self.session.fuse, FITTED, batches, _no_progress)
            return NodeSearch(start, places_of(trial, self._arithmetic), measured).cheapest()

        return Fitter(excess, cheapest_from)

    def _search(
        self,
        outcome: Callable[[Fused, Format], FormatReport],
        named: list[FormatReport],
        tolerance: float,
        most_frac_bits: int,
    ) -> None:
        """Fusing spares roundings, so it is searched first, and dropped if it is not needed."""
        as_given = Search(functools.partial(outcome, self._single_fuse), named, tolerance)
        if self._single_fuse or not self._fused(True).patterns:
            as_given.fewest_frac_bits(most_frac_bits)
            return
        attempt = functools.partial(outcome, True)
        fusing = Search(attempt, [attempt(format_named(named[0].dtype))], tolerance)
        if (frac_bits := fusing.fewest_frac_bits(most_frac_bits)) is not None:
            as_given.run_with(frac_bits)

    def _main_and_fitted(
        self, tolerance: float | None, batches: Batches, progress: Progress
    ) -> tuple[FormatReport, FormatReport | None]:
        name, given = AUTO if self._is_auto else GIVEN, self.session.formats
        trial = self._trial(given, self.session.fuse, name, batches, progress)
        main = trial.report(name)
        if (
            tolerance is None
            and main.runs
            and excess_of((trial.tallies[x.name] for x in main.outputs), None) <= 1
        ):
            return main, main
        return main, self._fitted(trial, tolerance, batches, progress)

    def _fitted_from_scratch(
        self, tolerance: float | None, batches: Batches, progress: Progress
    ) -> FormatReport | None:
        if tolerance is None or named_formats(AUTO, self._arithmetic):
            return None  # the tools that other arithmetics follow have one format
        model = self._fused(self._chosen_fuse)
        chosen = automatic.automatic_formats(automatic.Survey(model.graph), model.patterns)
        trial = self._trial(chosen, model.fuse, AUTO, batches, progress)
        return self._fitted(trial, tolerance, batches, progress)

    def _fitted(
        self, start: Trial, tolerance: float | None, batches: Batches, progress: Progress
    ) -> FormatReport | None:
        probe = Probe(start.graph, self._arithmetic, self._floats.outputs_only(), tolerance)

        def excess(formats: Formats) -> float | None:
            with progress(FITTED, batches.rows if len(batches) > 1 else 0) as advance:
                return probe.excess(formats, _reported(batches, advance))

        search = NodeSearch(start.formats, places_of(start, self._arithmetic), excess)
        if (found := search.mended() if tolerance is None else search.cheapest()) is None:
            return None
        return self._trial(found, start.fuse, FITTED, batches, progress).report(FITTED)

    def _sources(self, run: FormatReport | None, batches: Batches) -> ErrorSources | None:
        if run is None or not 0 < (run.error or 0) < math.inf:
            return None
        with using(self._arithmetic):
            return error_sources(run, self._fused(run.fuse).graph, self._floats, batches)

    def _batches(self, feed: Mapping[str, Any], batch_size: int | None) -> Batches:
        if not isinstance(feed, Mapping):
            names = [info.name for info in self.session.get_inputs()]
            raise InvalidTypeError(f"give the inputs as a dict with the keys {names}")
        batches = _Batches(self.session, as_floats(feed), batch_size)
        if not batches.rows:
            raise InvalidValueError("there are no samples to inspect; give at least one")
        return batches

    def _trial(
        self, formats: Formats, fuse: Fused, name: str, batches: Batches, progress: Progress
    ) -> Trial:
        trial = Trial(self._fused(fuse), formats, self._arithmetic)
        with progress(name, batches.rows if len(batches) > 1 else 0) as advance:
            for feed in _reported(batches, advance):
                with using(self.session.arithmetic):  # our word on a bad input is the clearer one
                    converted_feeds(feed, self.session.get_inputs(), self.session.formats)
                trial.add(feed, self._floats.run(feed))
        return trial


def _reported(batches: Batches, advance: Callable[[int], None]) -> Iterator[Mapping[str, Any]]:
    for number, feed in enumerate(batches):
        yield feed
        advance(len(batches.span(number)))


def _checked_tolerance(tolerance: Any) -> float | None:
    if tolerance is None:
        return None
    if not (isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < math.inf):
        raise InvalidValueError(f"the tolerance must be a number such as 1e-3, not {tolerance!r}")
    return float(tolerance)


def _formats(compare: Any) -> list[Format]:
    if compare is None:
        compare = USUAL_FORMATS
    if isinstance(compare, str) or not isinstance(compare, Iterable):
        compare = [compare]
    return [format_named(item) if isinstance(item, str) else format_of(item) for item in compare]
