"""Finds formats in which a circuit can be written and is still the model, if its own fail."""

import hashlib
import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, LimitError, RangeError
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.scalar import Fixed, fixed_format
from fixtensor.proofs.bounds.boxes import Box, Ranges, Shapes, exact_ends, input_boxes
from fixtensor.proofs.bounds.proof import Bounds, Range, prove_bounds
from fixtensor.proofs.circuits.costs import Prices
from fixtensor.proofs.circuits.disclosure import Disclosure
from fixtensor.proofs.circuits.statements import Netlist
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.fields import WRAP_ADVICE, Field
from fixtensor.proofs.signals import as_table
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.conversions import in_format, is_fixed_tensor
from fixtensor.runtime.formats import Formats, input_format
from fixtensor.runtime.sessions import Session, has_automatic_formats, reloaded
from fixtensor.tensor.tensor import wrap

_FEWEST_BITS, _MOST_BITS = 4, 32  # of a fraction
_LEAST_WHOLE_BITS = 8  # room for weights, whose ranges a proof may not list
_AMPLE_WHOLE_BITS, _BLIND_WHOLE_BITS = 48, 24  # for private weights: at first, and where that wraps
_USUAL_SPREAD = 8
_POINTS = 32
# Shares of an output's largest magnitude: for a setting that is named, and for one that is taken.
_ADVISABLE, _NEGLIGIBLE = Fraction(1, 100), Fraction(1, 1000)

_Family: TypeAlias = Callable[[int], Session]  # makes a session with so many fraction bits


class Substitute(NamedTuple):
    session: Session
    change: Fraction
    """As `_change` gives it."""


class FormatSearch:
    """For private weights, it tries only formats that follow from the box."""

    def __init__(
        self,
        session: Session,
        ranges: Ranges,
        shapes: Shapes | None,
        disclosure: Disclosure,
        field: Field,
        prices: Prices,
    ) -> None:
        self._session, self._ranges, self._shapes = session, ranges, shapes
        self._disclosure, self._field, self._prices = disclosure, field, prices
        self._boxes = input_boxes(session, ranges, shapes)

    def circuit(self) -> tuple[Synthesis, Netlist, dict[str, int]]:
        """In the session's formats, unless `auto` chose them and a circuit cannot have them."""
        is_free = has_automatic_formats(self._session)
        first = self._blind() if is_free and self._disclosure.commit_weights else self._session
        synthesis = self._synthesis(first)
        try:
            found = synthesis, *synthesis.netlist(self._field, self._prices)
        except (LimitError, RangeError) as error:  # too large, or too wide for the field
            coarser = self._coarser(first)
            # For its size alone, a circuit does not give up the bits that a run has.
            is_open = first is not self._session or (is_free and isinstance(error, RangeError))
            if not (is_open and self._may_stand_in(coarser)):
                cause = str(error).removesuffix(f"; {WRAP_ADVICE}")
                raise type(error)(f"{cause}; {self._advice(coarser)}") from None
            assert coarser
            synthesis = self._synthesis(coarser.session)
            return synthesis, *synthesis.netlist(self._field, self._prices)
        if first is not self._session and not self._may_stand_in(self._compared(first)):
            raise InvalidValueError(
                f"the format for private weights in this box is {first.formats}, which does not "
                "keep this model's results; name one with --dtype, as `fixtensor inspect` finds it"
            )
        return found

    def _synthesis(self, session: Session) -> Synthesis:
        return Synthesis(session, self._ranges, self._shapes, self._disclosure)

    def _may_stand_in(self, found: Substitute | None) -> bool:
        """A file of formats must be able to say all that differs."""
        if found is None or found.change > _NEGLIGIBLE:
            return False
        return found.session.arithmetic == self._session.arithmetic

    def _advice(self, found: Substitute | None) -> str:
        if found is None:
            return (
                "no coarser format would do and keep the results, so narrow the inputs' range, or "
                "choose a higher limit or a larger field"
            )
        return (
            f"{_setting(found.session, self._session)} would do: at {_POINTS} points of the box it "
            f"changes no number by more than {math.ceil(found.change * 10**4) / 100:g}% of the "
            "largest"
        )

    def _blind(self) -> Session:
        """One format, from the box alone. Inputs far from 1 suggest weights that are as far."""
        spread = self._spread()
        frac_bits = _MOST_BITS + max(spread - _USUAL_SPREAD, 0)
        return self._loaded(_AMPLE_WHOLE_BITS + spread, self._session.arithmetic, frac_bits)

    def _spread(self) -> int:
        """The most bits by which the reach of an input's range lies above or below 1."""
        spreads = [0]
        for name, box in self._boxes.items():
            pair = self._ranges[name] if isinstance(self._ranges, Mapping) else self._ranges
            if reach := max(abs(x) for end in exact_ends(pair, box.form.shape) for x in end.flat):
                spreads.append((math.ceil(max(reach, 1 / reach)) - 1).bit_length())
        return min(max(spreads), WIDEST // 2)

    def _loaded(
        self, whole_bits: int, arithmetic: Arithmetic, frac_bits: int, **others: Any
    ) -> Session:
        return reloaded(self._session, Formats(_held(frac_bits, whole_bits), **others), arithmetic)

    def _coarser(self, refused: Session) -> Substitute | None:
        """The setting with the most fraction bits that has a circuit, if it keeps the results."""
        bounds = prove_bounds(refused, self._ranges, shapes=self._shapes)
        finest = max((fixed.frac_bits for fixed in bounds.formats.values()), default=0)
        choices = range(min(finest, _MOST_BITS), _FEWEST_BITS - 1, -1)
        for family in self._families(bounds):
            # Circuits shrink as bits are dropped, so bisection finds the most that can stay.
            first = bisect_left(choices, True, key=partial(self._has_circuit, family))
            if first == len(choices):
                continue
            session = family(choices[first])
            risks = prove_bounds(session, self._ranges, shapes=self._shapes).risks
            found = self._compared(session) if len(risks) <= len(bounds.risks) else None
            if found and found.change <= _ADVISABLE:
                return found
        return None

    def _has_circuit(self, family: _Family, frac_bits: int) -> bool:
        try:
            self._synthesis(family(frac_bits)).netlist(self._field, self._prices)
        except FixtensorError:
            return False
        return True

    def _compared(self, other: Session) -> Substitute | None:
        change = _change(self._session, other, self._boxes)
        return None if change is None else Substitute(other, change)

    def _families(self, bounds: Bounds) -> Iterator[_Family]:
        """Those that are simplest to name go first."""
        formats, arithmetic = self._session.formats, self._session.arithmetic
        if self._disclosure.commit_weights:
            whole_bits = _BLIND_WHOLE_BITS + self._spread()
        else:
            values = (x for x in bounds.values.values() if x.scale > 1)
            whole_bits = max(_LEAST_WHOLE_BITS, _whole_bits(*values))
        # Exact parameters, such as the leaves of trees, can make an argument finer than any format.
        for each in dict.fromkeys([arithmetic, arithmetic.amended(parameters="converted")]):
            yield partial(self._loaded, whole_bits, each)
        # Features in odd units need exact factors, and their own formats.
        if formats.exact_factors and not self._disclosure.commit_weights:
            inputs = {
                name: _held(bounds.formats[name].frac_bits, _whole_bits(bounds.values[name]))
                for name in bounds.shapes
                if name in bounds.formats
            }
            yield partial(self._loaded, whole_bits, arithmetic, inputs=inputs, exact_factors=True)


def _whole_bits(*values: Range) -> int:
    return max(((x.magnitude // x.scale).bit_length() + 1 for x in values), default=0)


def _held(frac_bits: int, whole_bits: int) -> type[Fixed]:
    return fixed_format(frac_bits, min(frac_bits + whole_bits, WIDEST))


def _setting(found: Session, session: Session) -> str:
    formats, parameters = found.formats, found.arithmetic.parameters
    if not formats.is_uniform:
        return f"--dtype with a .json file that holds {json.dumps(formats.to_dict())}"
    words = [f"--dtype {formats.base.__name__}"]
    words += [f"--fuse-only {','.join(formats.fuse)}"] * bool(formats.fuse)
    words += [f"--parameters {parameters}"] * (parameters != session.arithmetic.parameters)
    return " ".join(words)


def _change(session: Session, other: Session, boxes: Mapping[str, Box]) -> Fraction | None:
    """The most by which an output differs, as a share of its largest magnitude.

    None if the other session fails, or gives other labels at more than one point.
    """
    pairs = []
    for number in range(_POINTS):
        feed = {name: _point(box, f"{number} {name}") for name, box in boxes.items()}
        with suppress(ArithmeticError, IndexError):
            pairs.append((_outputs(session, feed), feed))
    try:
        runs = [list(zip(wanted, _outputs(other, feed), strict=True)) for wanted, feed in pairs]
    except (ArithmeticError, IndexError):
        return None
    changes = []
    for output in zip(*runs, strict=True):
        if is_fixed_tensor(output[0][0]):
            wanted, got = (np.array([*map(_fractions, x)]) for x in zip(*output, strict=True))
            if difference := abs(wanted - got).max():
                changes.append(difference / max(abs(wanted).max(), abs(got).max()))
        elif sum(a.tolist() != b.tolist() for a, b in output) > 1:
            return None
    return max(changes, default=Fraction(0)) if runs else None


def _outputs(session: Session, feed: Mapping[str, Value]) -> list[Value]:
    with using(session.arithmetic):
        given = {x: in_format(feed[x], input_format(session.formats, x)) for x in feed}
    return list(map(as_table, session.run(None, given)))


def _point(box: Box, seed: str) -> Value:
    """A hash gives the same advice on every machine."""
    low, high = (end.objects() for end in box.interval.spread(box.form.shape))
    noise = np.frombuffer(hashlib.shake_256(seed.encode()).digest(4 * low.size), "<u4")
    offsets = (high - low + 1) * noise.reshape(low.shape).astype(object) >> 32
    return wrap(box.form.element, Integers.of(np.asarray(low + offsets, object)))


def _fractions(tensor: Value) -> list[Fraction]:
    return [Fraction(x, 1 << tensor.dtype.frac_bits) for x in tensor.raw.ravel().tolist()]
