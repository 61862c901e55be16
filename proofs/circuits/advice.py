"""Finds formats in which a circuit that was refused can be written, and is still the model."""

import hashlib
import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.scalar import Fixed, fixed_format
from fixtensor.proofs.bounds.boxes import Box, Ranges, Shapes, input_boxes
from fixtensor.proofs.bounds.proof import Bounds, Range, prove_bounds
from fixtensor.proofs.circuits.costs import Prices
from fixtensor.proofs.circuits.disclosure import Disclosure
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.fields import Field
from fixtensor.proofs.signals import as_table
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.conversions import in_format, is_fixed_tensor
from fixtensor.runtime.formats import Formats, input_format
from fixtensor.runtime.sessions import Session, reloaded
from fixtensor.tensor.tensor import wrap

_FEWEST_BITS, _MOST_BITS = 4, 32  # of a fraction
_LEAST_WHOLE_BITS = 8  # room for weights, whose ranges a proof may not list
_POINTS = 32
_TOLERANCE = Fraction(1, 100)  # of an output's largest magnitude


def coarser_format(
    session: Session,
    ranges: Ranges,
    shapes: Shapes | None,
    field: Field,
    disclosure: Disclosure,
    prices: Prices,
) -> str:
    """Name the setting with the most fraction bits that has a circuit, if it keeps the results."""
    bounds = prove_bounds(session, ranges, shapes=shapes)
    finest = max((fixed.frac_bits for fixed in bounds.formats.values()), default=0)
    choices = range(min(finest, _MOST_BITS), _FEWEST_BITS - 1, -1)

    def has_circuit(coarser: Callable[[int], Session], frac_bits: int) -> bool:
        try:
            Synthesis(coarser(frac_bits), ranges, shapes, disclosure).netlist(field, prices)
        except FixtensorError:
            return False
        return True

    for coarser in _families(session, bounds):
        # Circuits shrink as bits are dropped, so bisection finds the most that can stay.
        first = bisect_left(choices, True, key=lambda bits: has_circuit(coarser, bits))
        if first == len(choices):
            continue
        found = coarser(choices[first])
        if len(prove_bounds(found, ranges, shapes=shapes).risks) > len(bounds.risks):
            continue
        change = _change(session, found, input_boxes(session, ranges, shapes))
        if change is not None and change <= _TOLERANCE:
            return (
                f"{_setting(found, session)} would do: at {_POINTS} points of the box it changes "
                f"no number by more than {math.ceil(change * 10**4) / 100:g}% of the largest"
            )
    return (
        "no coarser format would do and keep the results, so narrow the inputs' range, or choose "
        "a higher limit or a larger field"
    )


def _families(session: Session, bounds: Bounds) -> Iterator[Callable[[int], Session]]:
    """Each makes a session with so many fraction bits. Those that are simplest to name go first."""

    def holding(frac_bits: int, *values: Range, least: int = 0) -> type[Fixed]:
        whole_bits = max([least, *((x.magnitude // x.scale).bit_length() + 1 for x in values)])
        return fixed_format(frac_bits, min(frac_bits + whole_bits, WIDEST))

    def family(like: Formats, values: list[Range], parameters: str) -> Callable[[int], Session]:
        def coarser(frac_bits: int) -> Session:
            formats = replace(like, base=holding(frac_bits, *values, least=_LEAST_WHOLE_BITS))
            return reloaded(session, formats, session.arithmetic.amended(parameters=parameters))

        return coarser

    formats, parameters = session.formats, session.arithmetic.parameters
    values = [x for x in bounds.values.values() if x.scale > 1]
    # Exact parameters, such as the leaves of trees, can make an argument finer than any format.
    for each in dict.fromkeys([parameters, "converted"]):
        yield family(Formats(formats.base), values, each)
    if formats.exact_factors:  # features in odd units need these, and their own formats
        inputs = {
            name: holding(bounds.formats[name].frac_bits, bounds.values[name])
            for name in bounds.shapes
            if name in bounds.formats
        }
        yield family(Formats(formats.base, inputs=inputs, exact_factors=True), values, parameters)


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
