"""Recomputes what a folder says to circuits: its field, its targets' files and its widths."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import zip_longest

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError, RangeError, located
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.proofs.bounds.boxes import Ranges
from fixtensor.proofs.fields import Field, prime_field
from fixtensor.proofs.signals import is_real_tensor
from fixtensor.proofs.widths import NodeWidth
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.sessions import reloaded
from fixtensor.tensor.operands import integers
from fixtensor.vectors.case import Case, MismatchError
from fixtensor.vectors.checking.mismatches import forbid
from fixtensor.vectors.folder.checksums import inside, stored_text
from fixtensor.vectors.folder.manifest import MANIFEST
from fixtensor.vectors.folder.reader import VectorFolder, streamed_cases
from fixtensor.vectors.targets.proved_widths import ProvedWidths
from fixtensor.vectors.targets.target_files import (
    SIGNALS,
    WIDTHS,
    FieldExport,
    TargetExport,
    read_signals,
)
from fixtensor.vectors.targets.tools import Spelling, find_target, target_names
from fixtensor.vectors.targets.widths import Widths, read_widths

_EXCERPT = 30  # characters on either side of a difference


def check_circuit_files(stored: VectorFolder) -> set[str]:
    """Return the names of the files that were found right."""
    recorded, names = stored.manifest.field, set[str]()
    with located(str(stored.path / MANIFEST)):
        field = prime_field(Field(recorded.name, recorded.prime)) if recorded else None
    has_widths = field or stored.manifest.ranges is not None or (stored.path / WIDTHS).exists()
    if not has_widths:
        return names
    try:
        observed = None
        for target in target_names():
            if field and (stored.path / target / SIGNALS).exists():
                files, observed = _check_target(stored, target, field)
                names |= files
        if field and observed is None:
            deque((export := FieldExport(stored.session, field)).files(streamed_cases(stored)), 0)
            observed = export.widths
        forbid(_in_widths(stored, field, observed))
    except RangeError as error:
        raise MismatchError(f"its values do not fit as it says: {error}") from error
    return names | {WIDTHS}


# Targets


def _check_target(stored: VectorFolder, name: str, field: Field) -> tuple[set[str], Widths]:
    """The files must be, all of them, what one export with these signals writes."""
    signals, failures = read_signals(stored.path / name / SIGNALS), list[tuple[int, str]]()
    for signed, spelling in _ways_to_write(name):
        with located(str(stored.path / name / SIGNALS)):
            export = TargetExport(stored.session, name, field, *signals, signed, spelling)
        right = set[str]()
        for file, text in export.files(streamed_cases(stored)):
            if difference := _in_file(stored, file, text):
                failures.append((len(right), difference))
                break
            right.add(file)
        else:
            return right, export.widths
    raise MismatchError(max(failures, key=lambda failure: failure[0])[1])


def _ways_to_write(name: str) -> Iterator[tuple[bool, Spelling]]:
    target = find_target(name)
    for spelling in (target.files, *target.earlier_files):
        for signed in (False, True) if target.takes_signed else (False,):
            yield signed, spelling


def _in_file(stored: VectorFolder, name: str, computed: str) -> str | None:
    if not (path := inside(stored.path, name)).is_file():
        return f"{path} is missing"
    if (text := stored_text(path)) == computed:
        return None
    place = next(i for i, (a, b) in enumerate(zip_longest(text, computed)) if a != b)
    a, b = (each[max(place - _EXCERPT, 0) : place + _EXCERPT] for each in (text, computed))
    line = text.count("\n", 0, place) + 1
    return f"{path}, line {line}: stored {a!r}, computed {b!r}"


# Widths


def _in_widths(stored: VectorFolder, field: Field | None, observed: Widths | None) -> Iterator[str]:
    entries, ranges = read_widths(stored.path / WIDTHS), stored.manifest.ranges
    if ranges is not None:
        proved = ProvedWidths(stored.session, ranges, field)
        try:
            deque(map(proved.cover, streamed_cases(stored)), 0)
        except InvalidValueError as error:
            raise MismatchError(f"the ranges in {MANIFEST} do not fit: {error}") from error
        yield from _in_entries(entries, proved)
    elif observed is not None and all(entry["kind"] == observed.kind for entry in entries):
        yield from _in_entries(entries, observed)
    else:
        # Folders did not name their box before 0.2.0, but it held all their valid cases.
        direct = stored.session.arithmetic.amended(inputs="direct")
        session = reloaded(stored.session, stored.session.formats, direct)
        hulls = _hulls(stored)
        if not hulls and any(entry["kind"] != ProvedWidths.kind for entry in entries):
            yield f"{WIDTHS} has widths that are not proved, and no field was checked"
        for case, hull in hulls:
            (proved := ProvedWidths(session, hull, field)).cover(case)
            yield from _in_entries(entries, proved)


def _in_entries(entries: list[Json], computed: Widths) -> Iterator[str]:
    """A proved width is a bound, which stays true if a later release proves a tighter one."""
    width: NodeWidth | None
    for entry, width in zip_longest(entries, computed):
        if entry is None or width is None:
            yield f"{WIDTHS} has {len(entries)} nodes, and the model {len(list(computed))}"
            return
        for key, value in (width.encode() | {"kind": computed.kind}).items():
            is_bound = isinstance(computed, ProvedWidths) and isinstance(value, int)
            if entry[key] < value if is_bound else entry[key] != value:
                place = f"{WIDTHS}, {key} of node {width.name!r}"
                yield f"{place}: stored {entry[key]!r}, computed {value!r}"


def _hulls(stored: VectorFolder) -> list[tuple[Case, Ranges]]:
    """For each set of shapes, a valid case and the smallest box that holds all like it."""
    found: dict[tuple[Shape, ...], tuple[Case, dict[str, tuple[Array, Array]]]] = {}
    for case in (case for case in streamed_cases(stored) if not case.reject):
        values = {name: _numbers(x) for name, x in case.inputs.items()}
        shapes = tuple(values[name].shape for name in sorted(values))
        _, hull = found.setdefault(shapes, (Case(case.inputs, id=case.id), {}))
        for name, x in values.items():
            low, high = hull.get(name, (x, x))
            hull[name] = np.minimum(low, x), np.maximum(high, x)
    return list(found.values())


def _numbers(value: Value) -> Array:
    if not is_real_tensor(value):
        raise MismatchError(f"{WIDTHS} says that it is proved, but an input has no range")
    unit = Fraction(1, 2**value.dtype.frac_bits) if is_fixed_tensor(value) else 1
    return np.asarray(integers(value).objects() * unit, object)
