"""Cuts a feed of many samples into the batches that a model can run."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from fixtensor.fixedpoint.arithmetic import arithmetic
from fixtensor.fixedpoint.errors import FixtensorWarning, InvalidValueError, located
from fixtensor.fixedpoint.rationals.outside_values import as_array, check_depth
from fixtensor.runtime.analysis.independence import row_width
from fixtensor.runtime.batching.runnable import Runnable
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.graph import ValueInfo, fits, is_symbol, shape_error
from fixtensor.tensor.tensor import Tensor

Feed = Mapping[str, Any]

# A batch is cut to about this many elements in its largest tensor, and to at most this many rows.
BATCH_ELEMENTS, _BATCH_ROWS = 2**20, 4096
# So few rows are run together without asking whether they could be split.
_FEW_ROWS = 8


def converted(session: Runnable, feed: Feed, has_run: bool = False) -> dict[str, Value]:
    """A feed as the session computes with it. One that `has_run` need not be judged again."""
    return session._converted(feed, has_run)


class Batches:
    """The runs that cover a feed. An array is anything with a `shape` whose rows can be sliced.

    Where an input has more rows, or one more axis, than the model fixes, the model runs again and
    again, and the inputs that fit go whole to each run. Where it leaves the number of rows open,
    they are split if that provably changes no bit, or if `batch_size` asks for it.
    """

    def __init__(self, session: Runnable, feed: Feed, batch_size: int | None = None) -> None:
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise InvalidValueError(f"batch_size must be a positive int, not {batch_size!r}")
        self._session, self._feed = session, dict(feed)
        self._stacked: set[str] = set()
        fixed_rows, open_rows = self._classify_inputs()
        self._is_open = not fixed_rows
        first = next(iter(fixed_rows or open_rows), None)
        self.rows: int = 1 if first is None else self._feed[first].shape[0]
        self._names = list(fixed_rows) or _on_first_axis(open_rows)
        if len({(self._feed[name].shape[0], fixed_rows.get(name)) for name in self._names}) > 1:
            shapes = {name: list(self._feed[name].shape) for name in self._names}
            raise InvalidValueError(f"the inputs hold different numbers of samples: {shapes}")
        # These may hold a row for each sample too, or be as long by chance.
        others = (name for name in open_rows if name not in self._names)
        self._as_long = [name for name in others if self._feed[name].shape[0] == self.rows]
        self.size: int = next(iter(fixed_rows.values()), 0) or self._open_size(batch_size)

    def _classify_inputs(self) -> tuple[dict[str, int], dict[str, str | None]]:
        """The inputs that need several runs, with the rows of each run, and those of any length,
        with the name of that length."""
        fixed_rows, open_rows = {}, {}
        for info in self._session.get_inputs():
            if not info.type.startswith("tensor") or self._feed.get(info.name) is None:
                continue
            value = self._feed[info.name]
            if not hasattr(value, "shape"):
                with located(f"input {info.name!r}"):
                    if not _holds_tensors(value):
                        value = self._feed[info.name] = as_array(value)
            if not (shape := tuple(getattr(value, "shape", ()))):
                continue
            if not fits(shape, info.shape):
                with located(f"input {info.name!r}"):
                    fixed_rows[info.name] = self._rows_of_a_run(shape, info)
            elif not isinstance(length := info.shape[0] if info.shape else None, int):
                open_rows[info.name] = length
        return fixed_rows, open_rows

    def _rows_of_a_run(self, shape: tuple[int, ...], info: ValueInfo) -> int:
        declared = info.shape or []
        rows = declared[0] if declared else 0
        if shape[0] and isinstance(rows, int):
            if fits(shape[1:], declared):
                self._stacked.add(info.name)
                return 1
            if rows and shape[0] % rows == 0 and fits(shape[1:], declared[1:]):
                return rows
        raise shape_error(shape, declared)

    def _open_size(self, asked: int | None) -> int:
        if self.rows <= (asked or _FEW_ROWS):
            return max(self.rows, 1)
        if self._row_width is not None:
            return asked or max(1, min(_BATCH_ROWS, BATCH_ELEMENTS // self._row_width))
        if not asked:
            return self.rows
        doubt = (
            "this model's rows may depend on each other, so the batch size may change its results"
        )
        if self._as_long:
            doubt = (
                f"the model does not say whether {self._as_long[0]!r} has a row for each of "
                f"{self._names[0]!r}, so the batch size is ignored; if it has, give the first "
                "axes of both one name in the model"
            )
        warnings.warn(doubt, FixtensorWarning, stacklevel=4)
        return self.rows if self._as_long else asked

    @cached_property
    def _row_width(self) -> int | None:
        """Inputs that are merely as long as the samples join them only with a proof."""
        names = [*self._names, *self._as_long]
        if (width := self._width_if_cut(names)) is not None:
            self._names = names
        elif self._as_long:
            width = self._width_if_cut(self._names)
        return width

    def _width_if_cut(self, names: Sequence[str]) -> int | None:
        with located("row 0"), arithmetic(self._session.arithmetic):
            try:
                session, row = self._session, self._cut(names, range(1))
                with warnings.catch_warnings(action="ignore"):  # this cut is ours, not the user's
                    one_row = converted_feeds(row, session.get_inputs(), session.formats)
            except InvalidValueError:  # another axis may have to be as long as the first
                return None
            return row_width(self._session._bound_graph, one_row, names)

    @property
    def has_independent_rows(self) -> bool:
        """Whether each row of a batch gives what it would give alone."""
        return self._is_open and self.size > 1 and self._row_width is not None

    def __len__(self) -> int:
        return max(1, -(-self.rows // self.size))

    def __iter__(self) -> Iterator[Feed]:
        return (self._cut(self._names, self.span(batch)) for batch in range(len(self)))

    def span(self, batch: int) -> range:
        """The rows of a batch."""
        return range(self.rows)[batch * self.size : (batch + 1) * self.size]

    def _cut(self, names: Sequence[str], rows: range) -> Feed:
        def cut(name: str, value: Any) -> Any:
            if name not in names:
                return value[:] if len(getattr(value, "shape", ())) else value
            part = value[rows.start : rows.stop]
            return part[0, ...] if name in self._stacked else part

        return {name: cut(name, value) for name, value in self._feed.items()}

    def single_rows(self, values: Feed, rows: int) -> Iterator[dict[str, Value]]:
        """Take apart the converted feed of a batch with independent rows."""
        for row in range(rows):
            yield {k: v[row : row + 1] if k in self._names else v for k, v in values.items()}

    def joinable(self, output: Value, batch: int) -> Value:
        """A batch's output with a first axis, or as a list, along which all batches line up."""
        if len(self) == 1 and not self._stacked:
            return output
        has_length = isinstance(output, list) or (isinstance(output, Tensor) and output.ndim)
        if has_length and len(output) == len(self.span(batch)) and not self._stacked:
            return output
        return output[None] if isinstance(output, Tensor) else [output]


def _on_first_axis(lengths: Mapping[str, str | None]) -> list[str]:
    """The first input, and those that the model declares to be as long."""
    first = next(iter(lengths.values()), None)
    if not is_symbol(first):
        return list(lengths)[:1]
    return [name for name, length in lengths.items() if length == first]


def _holds_tensors(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, Tensor)
    check_depth(depth)
    return any(_holds_tensors(item, depth + 1) for item in value)
