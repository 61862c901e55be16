"""Finds the cheapest single format that meets a tolerance, in few runs.

Time and constraints follow the fraction bits, while kernels see only the range that values use. So
the fraction is searched for, and the range is read off the float model.
"""

import itertools
import math
from collections.abc import Callable, Mapping

from fixtensor.fixedpoint.formats import BUILT_IN, WIDEST, Format, format_named, widenings
from fixtensor.runtime.report.measurements import FormatReport

# With fewer fraction bits, agreeing on a few samples is mostly luck.
FEWEST_BITS = 8
# Before the point, for inputs that are larger than the samples.
SPARE_BITS = 4
# Where the error has not halved with each bit by then, it is not going to.
ESTIMATES = 3


def cost(run: FormatReport) -> tuple[int, int, bool]:
    fmt = format_named(run.dtype)
    return fmt.frac_bits, fmt.magnitude_bits, bool(run.fuse)


def frac_bits_of(run: FormatReport) -> int:
    return format_named(run.dtype).frac_bits


class Search:
    """`attempt` runs a format. `known` are runs that have been made, and there is at least one."""

    def __init__(
        self, attempt: Callable[[Format], FormatReport], known: list[FormatReport], tolerance: float
    ) -> None:
        self._attempt, self._tolerance, self._first = attempt, tolerance, known[0]
        self._runs = {frac_bits_of(run): run for run in known if self._had_room(run)}

    def _had_room(self, run: FormatReport) -> bool:
        return run.meets(self._tolerance) or not (run.overflows or run.load_fault)

    def run_with(self, frac_bits: int) -> None:
        """The float model does not show the range of weights and subgraphs, so this may widen."""
        if frac_bits in self._runs:
            return
        sized = (node.bits_used or 0 for node in self._first.nodes if node.bits_left is not None)
        fitted = _roomy(frac_bits, max(sized, default=0))
        for fmt in (fitted, *widenings(fitted)):
            self._runs[frac_bits] = run = self._attempt(fmt)
            if self._had_room(run):
                return

    def fewest_frac_bits(self, most: int) -> int | None:
        """A number that meets the tolerance while one less does not, if `most` are enough."""
        self.run_with(frac_bits_of(self._first))
        for count in itertools.count():
            enough = [bits for bits, run in self._runs.items() if run.meets(self._tolerance)]
            high = min(enough, default=most + 1)
            low = max([FEWEST_BITS - 1, *(bits for bits in self._runs if bits < high)])
            if high - low <= 1:
                break
            guess = _estimate(self._runs, low, high, self._tolerance) if count < ESTIMATES else None
            if guess is None:
                guess = (low + high) // 2 if enough else 32 if low < 32 else most
            self.run_with(min(max(guess, low + 1), high - 1))
        return high if enough else None


def _estimate(
    runs: Mapping[int, FormatReport], low: int, high: int, tolerance: float
) -> int | None:
    """Supposes that each bit halves the error, starting from the run that failed if any has."""
    bits = low if low in runs else high
    run = runs.get(bits)
    if not (run and run.runs and tolerance and run.error and run.error < math.inf):
        return None
    if bits == low and run.error <= tolerance:  # a label differs
        return None
    return bits + math.ceil(math.log2(run.error) - math.log2(tolerance))


def _roomy(frac_bits: int, whole_bits: int) -> Format:
    """A built-in format if one fits, and otherwise one of whole bytes."""
    needed = frac_bits + whole_bits + SPARE_BITS
    alike = (fmt for fmt in BUILT_IN.values() if fmt.frac_bits == frac_bits)
    custom = Format(frac_bits, min(8 * math.ceil(needed / 8), WIDEST))
    return next((fmt for fmt in alike if fmt.magnitude_bits >= needed), custom)
