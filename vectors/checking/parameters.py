"""Recomputes parameters.jsonl."""

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import located
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.sessions import graph_of
from fixtensor.tensor.operands import model_weights
from fixtensor.vectors.checking import mismatches
from fixtensor.vectors.folder.encoding import encode_parameter, member
from fixtensor.vectors.folder.manifest import MANIFEST, PARAMETERS
from fixtensor.vectors.folder.parameters import exact_parameters, quantised_parameters
from fixtensor.vectors.folder.reader import VectorFolder


def in_parameters(stored: VectorFolder) -> Iterator[str]:
    session, found = stored.session, set[tuple[str, bool]]()
    quantised, exact = quantised_parameters(session), exact_parameters(session)

    @cache
    def in_file() -> Mapping[str, Array]:
        """An earlier release may have rounded a constant that this one has no need to."""
        return graph_of(session).constants

    for name, value, fraction in stored.stored_parameters():
        place = f"parameter {name!r}"
        found.add((name, fraction is not None))
        if not stored.manifest.has_parameters:
            yield f"{PARAMETERS} has {place}, but {MANIFEST} says that it is empty"
        elif fraction is not None and name in exact:
            yield from _in_fractions(place, fraction, exact[name])
        elif fraction is not None:
            yield f"no node takes {place} unrounded"
        elif name in quantised:
            yield from mismatches.in_values(place, value, quantised[name])
        elif name in in_file():
            with using(session.arithmetic), located(place):
                rounded = model_weights(in_file()[name], session.dtype)
            yield from mismatches.in_values(place, value, rounded)
        else:
            yield f"the model has no {place}"
    for names, is_exact in ((quantised, False), (exact, True)):
        for name in names if stored.manifest.has_parameters else ():
            if (name, is_exact) not in found:
                yield f"parameter {name!r} is missing from {PARAMETERS}"


def _in_fractions(place: str, stored: Json, computed: Exact) -> Iterator[str]:
    for key, part in encode_parameter("", computed)["exact"].items():
        a, b = (np.fromiter(items, object) for items in (member(stored, key, list), part))
        yield from mismatches.in_arrays(f"the {key} of {place}", a, b)
