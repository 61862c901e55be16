"""Tries a model in several formats, one at a time, and picks the narrowest that will do."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic, resolve_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.formats import BUILT_IN, Format, format_named
from fixtensor.fixedpoint.scalar import Fixed, class_of, format_of
from fixtensor.runtime.batching.splitting import Batches, converted
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import ModelSource
from fixtensor.runtime.report.measurements import FormatReport
from fixtensor.runtime.report.reference import FloatModel
from fixtensor.runtime.report.results import Report
from fixtensor.runtime.report.trial import Trial
from fixtensor.runtime.rewrites.fusion import Fuse, Fused
from fixtensor.runtime.session import Session, model_of, plan_of
from fixtensor.tensor.tensor import Tensor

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

        def outcome(setting: _Setting) -> FormatReport:
            if setting not in tried:
                tried[setting] = self._run(*setting, batches, progress)
            return tried[setting]

        for fmt in formats:
            outcome((fmt, self.session.fuse))
        recommended = None
        if tolerance is not None:
            runs = map(outcome, self._candidates(formats))
            recommended = next((run for run in runs if run.meets(tolerance)), None)
        return Report(batches.rows, self._arithmetic, tuple(tried.values()), tolerance, recommended)

    def _batches(self, feed: Mapping[str, Any], batch_size: int | None) -> Batches:
        if not isinstance(feed, Mapping):
            names = [info.name for info in self.session.get_inputs()]
            raise InvalidTypeError(f"give the inputs as a dict with the keys {names}")
        batches = _Batches(self.session, _without_tensors(feed), batch_size)
        if not batches.rows:
            raise InvalidValueError("there are no samples to inspect; give at least one")
        return batches

    def _candidates(self, formats: Sequence[Format]) -> list[_Setting]:
        """Narrow before wide; then the file's own nodes before fused ones; then as listed."""
        can_fuse = any(step.advice for step in plan_of(self.session).steps)
        choices = (False, True) if can_fuse and not self.session.fuse else (self.session.fuse,)
        settings = [(fmt, fuse) for fuse in choices for fmt in (*formats, *BUILT_IN.values())]
        return sorted(settings, key=lambda setting: setting[0].magnitude_bits)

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


def _without_tensors(value: Any) -> Any:
    """Samples must serve in every format, and in floats."""
    if isinstance(value, Mapping):
        return {key: _without_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_tensors, value))
    return value.numpy() if isinstance(value, Tensor) else value
