"""Stops a run whose data are too small for formats that were chosen without them.

They show as inputs or outputs with few bits, which are most often harmless. So they are tried in a
far finer format, and only a result that differs there is an error. Floats decide whether to try,
and no bit of a result.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import DomainError, FixtensorError, InvalidValueError
from fixtensor.fixedpoint.formats import WIDEST, Format
from fixtensor.fixedpoint.formulas.storage import as_float64, magnitude_bits
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.automatic.sizes import Survey, is_sized_by_data
from fixtensor.runtime.automatic.widths import VISIBLE, WORD
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.binding.precision_warnings import Given, as_floats, check_peak
from fixtensor.runtime.formats import Formats, input_format
from fixtensor.tensor.base import without_tensors
from fixtensor.tensor.operands import integers
from fixtensor.tensor.tensor import Tensor

Feeds: TypeAlias = Mapping[str, Any]
Run: TypeAlias = Callable[[Formats, Feeds], list[Value]]

_TOLERATED = 1e-3  # of an output's largest number
_ENOUGH_BITS = 10
_SMALL_BITS = 6  # an input is small if it lies wholly below 2^-6
_CHANCE_BITS = 20  # and if it has so many elements that ordinary data do so once in 2^20 runs
_DELICATE_BITS = 48  # an input with such a fraction is read by trees, or for its relative precision
_NUDGES, _NUDGE = 2, 0.25  # runs on inputs that are each enlarged by up to this share
_HEADROOM = 4, 24, 48  # whole bits beyond those of the inputs, to try in turn


class InputGuard:
    """`run` runs the model in any formats, with no guard."""

    def __init__(self, formats: Formats, survey: Survey, run: Run) -> None:
        self._formats, self._run = formats, run
        self._features = [x.name for x in survey.graph.inputs if survey.scales[x.name].is_feature]
        self._sized_by_data = [
            (position, x.name)
            for position, x in enumerate(survey.graph.outputs)
            if x.name in survey.types.floats and is_sized_by_data(survey.scales[x.name])
        ]

    def check_in_program(
        self, recorder: Recorder, name: str, patterns: Integers, mantissas: Integers
    ) -> None:
        frac_bits = input_format(self._formats, name).frac_bits
        check_peak(recorder, mantissas, 1 << max(frac_bits - _SMALL_BITS, 0))
        if frac_bits >= _DELICATE_BITS and 0 not in mantissas.shape:
            is_zero = (patterns == 0) | (patterns == -patterns.largest)
            recorder.checked((abs(mantissas) > 1 << _ENOUGH_BITS) | is_zero, 1, 1, DomainError)

    def look_at_features(self, name: str, values: Array) -> None:
        """A program has refused all that would matter."""

    def look(self, feeds: Feeds, given: Sequence[Given]) -> None:
        faint = [x for x in given if self._is_faint(x)]
        if not faint:
            return
        try:
            found: list[Value] | None = self._run(self._formats, feeds)
        except ArithmeticError:
            found = None
        if found and not any(map(self._may_be_magnified, faint)) and all(map(_is_large, found)):
            return
        cause = f"input {faint[0].name!r} has values so small that rounding them changes the result"
        self._compare(feeds, [as_floats(x.values) for x in given], found, cause)

    def look_at_outputs(self, feeds: Feeds, outputs: list[Value]) -> None:
        """Judge a run that has ended, since ordinary inputs too can give a result of few bits."""
        for position, name in self._sized_by_data:
            if _is_all_but_zero(outputs[position]) and (floats := self._floats(feeds)):
                cause = f"output {name!r} is so small that rounding changes it"
                self._compare(feeds, floats.values(), outputs, cause)
                return

    def look_ahead(self, feeds: Feeds) -> None:
        """Judge the outputs of a run that will be given the inputs as tensors."""
        if self._sized_by_data and self._floats(feeds):
            try:
                outputs = self._run(self._formats, feeds)
            except FixtensorError:  # which that run will raise, or expects
                return
            self.look_at_outputs(feeds, outputs)

    def _compare(
        self, feeds: Feeds, numbers: Iterable[Array], found: list[Value] | None, cause: str
    ) -> None:
        for finer in self._finer(numbers):
            with suppress(ArithmeticError):
                wanted = list(_arrays(self._run(finer, feeds)))
                all_sizes = self._sizes(finer, feeds, wanted)
                if found and any(all(map(_agree, _arrays(found), wanted, x)) for x in all_sizes):
                    return
                name, fusing = finer.base.__name__, " --fuse" * bool(finer.fuse)
                raise InvalidValueError(f"{cause}; --dtype {name}{fusing} holds all the inputs")

    def _sizes(self, finer: Formats, feeds: Feeds, wanted: list[Array]) -> Iterator[list[float]]:
        """Yield each output's largest number, and then half of that for inputs nearby.

        A sum may pass through zero by chance, and then its error counts beside its terms.
        """
        yield list(map(_largest, wanted))
        floats = self._floats(feeds).items()
        random = np.random.RandomState(0)  # whose stream never changes
        for _ in range(_NUDGES):
            nudged = {name: x * random.uniform(1, 1 + _NUDGE, x.shape) for name, x in floats}
            with suppress(FixtensorError):
                yield [_largest(x) / 2 for x in _arrays(self._run(finer, {**feeds, **nudged}))]

    def _floats(self, feeds: Feeds) -> dict[str, Array]:
        """The features that were given as numbers, and so have been rounded."""
        given = ((x, feeds[x]) for x in self._features if not isinstance(feeds[x], Tensor))
        return {name: as_float64(as_floats(as_array(without_tensors(x)))) for name, x in given}

    def may_refuse(self, name: str, least: Array) -> bool:
        """Whether it may stop a run whose mantissas have at least these magnitudes."""
        frac_bits = input_format(self._formats, name).frac_bits
        if self._is_delicate(name) and least.min() <= 1 << _ENOUGH_BITS:
            return True
        return bool(least.max() <= 1 << max(frac_bits - _SMALL_BITS, 0))

    def _is_delicate(self, name: str) -> bool:
        return input_format(self._formats, name).frac_bits >= _DELICATE_BITS

    def _may_be_magnified(self, faint: Given) -> bool:
        """Whether large outputs may come of its small values."""
        return self._is_delicate(faint.name) or faint.mantissas.bits <= VISIBLE

    def _is_faint(self, given: Given) -> bool:
        name, values, mantissas = given
        frac_bits, is_delicate = (
            input_format(self._formats, name).frac_bits,
            self._is_delicate(name),
        )
        if not values.size or (mantissas.bits > frac_bits - _SMALL_BITS and not is_delicate):
            return False
        magnitudes = np.abs(as_floats(values), dtype=np.float64)
        if 0 < magnitudes.max() < 2.0 ** -max(_SMALL_BITS, _CHANCE_BITS // values.size):
            return True
        least = 2.0 ** (_ENOUGH_BITS - frac_bits)
        return is_delicate and bool(((magnitudes > 0) & (magnitudes < least)).any())

    def _finer(self, numbers: Iterable[Array]) -> Iterator[Formats]:
        arrays = (np.abs(x, dtype=np.float64) for x in numbers)
        # Masks stand for infinity, which needs no room.
        peak = max(int(x[x < 2.0**64].max(initial=0)) for x in arrays)
        for room in _HEADROOM:
            base = class_of(Format((WIDEST - peak.bit_length() - room) // 4 * 4, WIDEST))
            yield replace(self._formats, base=base, nodes={}, inputs={}, weight_bits={})


def _tensors(value: Value) -> Iterator[Value]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
    elif value is not None:
        yield value


def _arrays(outputs: list[Value]) -> Iterator[Array]:
    """Yield all the elements of each output."""
    for output in outputs:
        yield np.concatenate([np.ravel(x.numpy()) for x in _tensors(output)] or [np.zeros(0)])


def _is_large(output: Value) -> bool:
    """Whether its own rounding is far within what is tolerated."""
    lengths = [magnitude_bits(integers(x).array) for x in _tensors(output) if is_fixed_tensor(x)]
    return not lengths or max(lengths) > _ENOUGH_BITS


def _is_all_but_zero(output: Value) -> bool:
    if not is_fixed_tensor(output) or not (mantissas := integers(output).array).size:
        return False
    if mantissas.dtype.kind == "i" and abs(mantissas.item(0)) >> _ENOUGH_BITS:  # the usual way out
        return False
    # `auto` gives an output a word at least, so a narrower one is coarse by the user's choice.
    if output.dtype.magnitude_bits < WORD or _is_large(output):
        return False
    return _largest(output.numpy()) < 2.0**-_SMALL_BITS


def _largest(values: Array) -> float:
    is_real = values.dtype.kind == "f"
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) if is_real else 0


def _agree(found: Array, wanted: Array, size: float) -> bool:
    if found.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(found, wanted)
    tolerated = _TOLERATED * max(size, _largest(wanted))  # another output may need the nudge
    return np.allclose(found, wanted, rtol=0, atol=tolerated, equal_nan=True)
