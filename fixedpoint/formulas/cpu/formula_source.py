"""A formula as the source of a kernel, and the check that the kernel must pass."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fixtensor.fixedpoint.formulas.cpu.launch import encoded_rows
from fixtensor.fixedpoint.formulas.cpu.layouts import Access
from fixtensor.fixedpoint.formulas.cpu.stages import BLOCK, Staging, stagings_of
from fixtensor.fixedpoint.formulas.formula import Formula
from fixtensor.fixedpoint.formulas.samples import GROUP_SIZE, Samples, draw_samples
from fixtensor.fixedpoint.formulas.storage import magnitude_bits, to_objects, to_storage
from fixtensor.fixedpoint.shapes import Array

# A row this long runs four interleaved vectors of 64 bytes, each shorter vector, and the tail.
_LONG_ROW = 256 + 63
_SHORT_ROW = BLOCK + 3  # for tiles or in stages, vectors are not interleaved


@dataclass(frozen=True)
class FormulaSource:
    plain: Formula
    lowered: Formula
    accesses: tuple[Access, ...]
    is_tiled: bool = False

    @property
    def description(self) -> object:
        formula = (
            self.lowered.instructions,
            self.lowered.outputs,
            self.lowered.fault,
            self.lowered.filter,
        )
        return *formula, self.accesses, self.is_tiled, self._gathers

    @property
    def _gathers(self) -> bool:
        """A vector of lookups beats a plain loop only in AVX-512, on long rows, and where no wide
        step needs that loop anyway."""
        from fixtensor.fixedpoint.formulas.cpu import targets  # loads LLVM

        has_lookup = any(step.op == "lookup" for step in self.lowered.instructions)
        may_pay = has_lookup and not self.is_tiled and self.lowered.width <= 64
        return may_pay and targets.dot_products(targets.tuned_target()) == "AVX-512"

    @property
    def stagings(self) -> list[Staging]:
        return stagings_of(self.lowered, self.accesses, self._gathers)

    @property
    def array_count(self) -> int:
        return len(self.accesses) + len(self.lowered.tables)

    @property
    def bounds(self) -> list[int]:
        highs = [given.high for _, given in sorted(self.plain.inputs.items())]
        highs += [max(sign * number, 0) for number in self.lowered.arguments for sign in (1, -1)]
        return [high.bit_length() for high in highs]

    def assembly(self, name: str) -> str:
        from fixtensor.fixedpoint.formulas.cpu.emit import emit  # a cached kernel needs none

        return emit(name, self.lowered, self.accesses, self.stagings, self.is_tiled)

    def difference(self, call: Callable[..., None]) -> str | None:
        reads = self.accesses[: len(self.accesses) - len(self.plain.outputs)]
        samples = draw_samples(self.plain, [access == "repeated" for access in reads])
        if not samples.is_allowed.any():
            return None
        check = _SelfCheck(self, samples, call)
        return next(check.wrong_outputs(), "") or next(check.wrong_reports(), "")


class _SelfCheck:
    """Runs a kernel on rows of samples, which are given by their flat positions."""

    def __init__(self, source: FormulaSource, samples: Samples, call: Callable[..., None]) -> None:
        self._formula, self._samples, self._call = source.lowered, samples, call
        self._reads = source.accesses[: len(samples.inputs)]
        self._writes = source.accesses[len(samples.inputs) :]
        exact, *self._filters = source.stagings
        is_short = source.is_tiled or self._filters or not exact.is_vectorized
        self._length = _SHORT_ROW if is_short else _LONG_ROW
        self._tables = [table.array for table in source.lowered.tables]
        self._measured = [] if source.is_tiled else samples.outputs
        self._new_report = ctypes.c_int64 * (len(self._measured) + 1)

    def wrong_outputs(self) -> Iterator[str]:
        """Every allowed sample passes through every place of a row."""
        turns = [
            group[(np.arange(len(group))[:, None] + np.arange(self._length)) % len(group)]
            for group in _groups(self._samples.is_allowed)
            if len(group)
        ]
        yield from self._wrong_outputs(np.concatenate(turns), is_row_by_row=False)
        if self._filters:  # one doubtful sample would hide the filter's results for a whole block
            alone = np.flatnonzero(self._samples.is_allowed)[:, None].repeat(self._length, axis=1)
            yield from self._wrong_outputs(alone, is_row_by_row=True)

    def _wrong_outputs(self, rows: Array, *, is_row_by_row: bool) -> Iterator[str]:
        inputs, outputs = self._inputs(rows), self._outputs(len(rows))
        count, arrays = 1 if is_row_by_row else len(rows), [*inputs, *outputs]
        layout, report = encoded_rows((count, self._length), arrays), self._new_report()
        for first in range(0, len(rows), count):
            self._call(layout, report, *[array[first:] for array in arrays], *self._tables)
        allowed = [np.where(self._samples.is_allowed, x, 0) for x in self._samples.outputs]
        for number, (found, wanted) in enumerate(zip(outputs, allowed, strict=True)):
            if (is_wrong := found != to_storage(wanted, found.dtype).ravel()[rows]).any():
                row, place = np.argwhere(is_wrong)[0]
                value, sample = to_objects(found[row])[place], rows[row, place]
                yield (
                    f"output {number} is {value} and not {wanted.flat[sample]} "
                    f"for {self._shown(sample, place)}"
                )
        if list(report) != (lengths := [*map(magnitude_bits, allowed[: len(self._measured)]), 0]):
            yield f"it reports the bit lengths and fault {list(report)} and not {lengths}"

    def wrong_reports(self) -> Iterator[str]:
        """One large output, or one forbidden input, is noticed in whichever place it lies."""
        allowed = _groups(self._samples.is_allowed)
        for number, output in enumerate(self._measured):
            sizes = np.array([value.bit_length() for value in output.flat])
            group = max(allowed, key=lambda group: np.ptp(sizes[group]) if len(group) else -1)
            usual, odd = group[sizes[group].argmin()], group[sizes[group].argmax()]
            for place, report in self._reports(usual, odd):
                if report[number] != sizes[odd]:
                    yield f"it misses the length of output {number} for {self._shown(odd, place)}"
        pairs = zip(allowed, _groups(self._samples.is_forbidden), strict=True)
        for good, bad in [(good, bad) for good, bad in pairs if len(bad)][:3]:
            for place, report in self._reports(good[0] if len(good) else bad[0], bad[0]):
                if not report[-1]:
                    yield f"it lets pass the forbidden {self._shown(bad[0], place)}"

    def _reports(self, usual: int, odd: int) -> Iterator[tuple[int, list[int]]]:
        """Slide a row along usual samples with an odd one in their middle."""
        length = self._length
        line = np.where(np.arange(2 * length - 1) == length - 1, odd, usual)
        inputs, outputs = self._inputs(line[None]), self._outputs(1)
        layout = encoded_rows((1, length), [*inputs, *outputs])
        for start in range(length):
            row, report = [array[0, start:] for array in inputs], self._new_report()
            self._call(layout, report, *row, *outputs, *self._tables)
            yield length - 1 - start, list(report)

    def _inputs(self, rows: Array) -> list[Array]:
        def laid_out(values: Array, access: Access) -> Array:
            if access == "repeated":
                return np.broadcast_to(values.ravel()[rows[:, :1]], rows.shape)
            spacing = 1 if access == "dense" else 2
            return values.ravel()[rows.repeat(spacing, axis=1)][:, ::spacing]

        return list(map(laid_out, self._samples.inputs, self._reads))

    def _outputs(self, rows: int) -> list[Array]:
        """Filled, so that what an earlier check left in memory cannot pass for a result."""
        outputs = []
        for (_, storage), access in zip(self._formula.outputs, self._writes, strict=True):
            spacing = 1 if access == "dense" else 2
            filled = np.full((rows, spacing * self._length * storage.itemsize), 0x55, np.uint8)
            outputs.append(filled.view(storage)[:, ::spacing])
        return outputs

    def _shown(self, sample: int, place: int) -> str:
        values = [to_objects(values).flat[sample] for values in self._samples.inputs]
        return f"inputs {values} in place {place} of a row of {self._length}"


def _groups(is_chosen: Array) -> list[Array]:
    return [np.flatnonzero(row) + number * GROUP_SIZE for number, row in enumerate(is_chosen)]
