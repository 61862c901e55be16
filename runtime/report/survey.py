"""Tries a model in several formats, one at a time, and picks the cheapest that will do."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic, resolve_arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.formats import Format, format_named
from fixtensor.fixedpoint.scalar import Fixed, class_of, format_of
from fixtensor.runtime.batching.splitting import Batches, converted
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import ModelSource
from fixtensor.runtime.report.attribution import error_sources, float_spread
from fixtensor.runtime.report.measurements import ErrorSources, FormatReport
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


class Survey:
    """`session` saturates, so that it loads even where a weight does not fit."""

    def __init__(
        self,
        model: ModelSource,
        dtype: type[Fixed] | str,
        arithmetic: str | Arithmetic | None,
        fuse: Fuse,
    ) -> None:
        self._arithmetic = resolve_arithmetic(arithmetic)
        self.session = Session(
            model, dtype, self._arithmetic.amended(overflow="saturate"), fuse=fuse
        )
        self._graph = to_graph(model_of(self.session))
        self._floats = FloatModel(model_of(self.session), self.session.get_inputs())

    def report(
        self,
        feed: Mapping[str, Any],
        compare: Sequence[type[Fixed] | str] | None,
        tolerance: float | None,
        batch_size: int | None,
        progress: Progress = _no_progress,
    ) -> Report:
        tolerance = _checked_tolerance(tolerance)
        formats = [format_of(self.session.dtype), *_formats(compare)]
        batches = self._batches(feed, batch_size)
        tried: dict[_Setting, FormatReport] = {}

        def outcome(fuse: Fused, fmt: Format) -> FormatReport:
            if (fmt, fuse) not in tried:
                tried[fmt, fuse] = self._run(fmt, fuse, batches, progress)
            return tried[fmt, fuse]

        named = [outcome(self.session.fuse, fmt) for fmt in formats]
        if tolerance is None:
            return Report(batches.rows, self._arithmetic, tuple(tried.values()), None, None)
        spread = float_spread(self._graph, self._floats, batches)
        self._search(outcome, named, tolerance, 32 if (spread or 0) > tolerance else 64)
        runs = tuple(tried.values())
        best = min((run for run in runs if run.meets(tolerance)), key=cost, default=None)
        sources = self._sources(runs[0] if runs[0].runs else best, batches)
        return Report(batches.rows, self._arithmetic, runs, tolerance, best, sources, spread)

    def _search(
        self,
        outcome: Callable[[Fused, Format], FormatReport],
        named: list[FormatReport],
        tolerance: float,
        most_frac_bits: int,
    ) -> None:
        """Fusing spares roundings, so it is searched first, and dropped if it is not needed."""
        as_given = Search(functools.partial(outcome, self.session.fuse), named, tolerance)
        if self.session.fuse or not fused(self._graph, True).patterns:
            as_given.fewest_frac_bits(most_frac_bits)
            return
        attempt = functools.partial(outcome, True)
        fusing = Search(attempt, [attempt(format_of(self.session.dtype))], tolerance)
        if (frac_bits := fusing.fewest_frac_bits(most_frac_bits)) is not None:
            as_given.run_with(frac_bits)

    def _sources(self, run: FormatReport | None, batches: Batches) -> ErrorSources | None:
        if run is None or not 0 < (run.error or 0) < math.inf:
            return None
        with using(self._arithmetic):
            return error_sources(run, fused(self._graph, run.fuse).graph, self._floats, batches)

    def _batches(self, feed: Mapping[str, Any], batch_size: int | None) -> Batches:
        if not isinstance(feed, Mapping):
            names = [info.name for info in self.session.get_inputs()]
            raise InvalidTypeError(f"give the inputs as a dict with the keys {names}")
        batches = _Batches(self.session, as_floats(feed), batch_size)
        if not batches.rows:
            raise InvalidValueError("there are no samples to inspect; give at least one")
        return batches

    def _run(self, fmt: Format, fuse: Fused, batches: Batches, progress: Progress) -> FormatReport:
        trial = Trial(self._graph, class_of(fmt), self._arithmetic, fuse)
        with progress(fmt.name, batches.rows if len(batches) > 1 else 0) as advance:
            for number, feed in enumerate(batches):
                converted(self.session, feed)  # our word on a bad input is the clearer one
                trial.add(feed, self._floats.run(feed))
                advance(len(batches.span(number)))
        return trial.report()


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
