"""Recomputes parameters.jsonl."""

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import located
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.sessions import graph_of
from fixtensor.tensor.operands import model_weights
from fixtensor.vectors.checking import mismatches
from fixtensor.vectors.folder.encoding import member, parameter_arrays
from fixtensor.vectors.folder.manifest import MANIFEST, PARAMETERS
from fixtensor.vectors.folder.parameters import Key, as_traced, parameters_of
from fixtensor.vectors.folder.reader import VectorFolder, parameter_lines


def in_parameters(stored: VectorFolder) -> Iterator[str]:
    session, found = stored.session, set[Key]()
    computed = parameters_of(session)

    @cache
    def in_file() -> Mapping[str, Array]:
        """An earlier release may have rounded a constant that this one has no need to."""
        return graph_of(session).constants

    for key, value, arrays in parameter_lines(stored):
        found.add(key)
        if not stored.manifest.has_parameters:
            yield f"{PARAMETERS} has {key}, but {MANIFEST} says that it is empty"
        elif key in computed:
            if not key.is_exact:
                yield from mismatches.in_values(str(key), value, as_traced(computed[key]))
            yield from _in_arrays(key, arrays, parameter_arrays(computed[key]))
        elif key.is_exact:
            yield f"no node takes {key} unrounded"
        elif key.node is None and arrays is None and key.name in in_file():
            with using(session.arithmetic), located(str(key)):
                rounded = model_weights(in_file()[key.name], session.dtype)
            yield from mismatches.in_values(str(key), value, rounded)
        else:
            yield f"the model has no {key}"
    for key in computed if stored.manifest.has_parameters else ():
        if key not in found:
            yield f"{key} is missing from {PARAMETERS}"


def _in_arrays(key: Key, stored: Json, computed: Json) -> Iterator[str]:
    if (stored is None) != (computed is None):
        yield f"{key} has {'divisors, but needs none' if computed is None else 'no divisors'}"
        return
    for name, part in (computed or {}).items():
        a, b = (np.fromiter(items, object) for items in (member(stored, name, list), part))
        subject = name if key.is_exact else "divisors" if name == "raw" else f"divisors' {name}"
        yield from mismatches.in_arrays(f"the {subject} of {key}", a, b)
