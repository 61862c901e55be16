"""Stops a run whose data are too small for formats that were chosen without them.

Small data are most often harmless. So they are tried in a far finer format, and only a result that
differs there is an error. Floats decide whether to try, and no bit of a result.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import DomainError, InvalidValueError
from fixtensor.fixedpoint.formats import WIDEST, Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.binding.precision_warnings import Given, as_floats, check_peak
from fixtensor.runtime.formats import Formats, input_format

Feeds: TypeAlias = Mapping[str, Any]
Run: TypeAlias = Callable[[Formats, Feeds], list[Value]]

_TOLERATED = 1e-3  # of an output's largest number
_ENOUGH_BITS = 10
_SMALL_BITS = 6  # an input is small if it lies wholly below 2^-6
_CHANCE_BITS = 20  # and if it has so many elements that ordinary data do so once in 2^20 runs
_DELICATE_BITS = 48  # an input with such a fraction is read by trees, or for its relative precision
_HEADROOM = 4, 24, 48  # whole bits beyond those of the inputs, to try in turn


class InputGuard:
    """`run` runs the model in any formats, with no guard."""

    def __init__(self, formats: Formats, run: Run) -> None:
        self._formats, self._run = formats, run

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
        faint = [x.name for x in given if self._is_faint(x)]
        if not faint:
            return
        try:
            found: list[Value] | None = self._run(self._formats, feeds)
        except ArithmeticError:
            found = None
        if found and not any(map(self._is_delicate, faint)) and all(map(_is_large, found)):
            return
        for finer in self._finer(given):
            with suppress(ArithmeticError):
                wanted = self._run(finer, feeds)
                if found and all(map(_agree, _arrays(found), _arrays(wanted))):
                    return
                name, fusing = finer.base.__name__, " --fuse" * bool(finer.fuse)
                raise InvalidValueError(
                    f"input {faint[0]!r} has values so small that rounding them changes the "
                    f"result; --dtype {name}{fusing} holds all the inputs"
                )

    def may_refuse(self, name: str, least: Array) -> bool:
        """Whether it may stop a run whose mantissas have at least these magnitudes."""
        frac_bits = input_format(self._formats, name).frac_bits
        if self._is_delicate(name) and least.min() <= 1 << _ENOUGH_BITS:
            return True
        return bool(least.max() <= 1 << max(frac_bits - _SMALL_BITS, 0))

    def _is_delicate(self, name: str) -> bool:
        return input_format(self._formats, name).frac_bits >= _DELICATE_BITS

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

    def _finer(self, given: Sequence[Given]) -> Iterator[Formats]:
        arrays = (np.abs(as_floats(x.values), dtype=np.float64) for x in given)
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
    lengths = [np.abs(x.raw).max(initial=0) for x in _tensors(output) if is_fixed_tensor(x)]
    return not lengths or max(lengths) >= 1 << _ENOUGH_BITS


def _agree(found: Array, wanted: Array) -> bool:
    if found.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(found, wanted)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(found, wanted, rtol=0, atol=_TOLERATED * largest, equal_nan=True)
