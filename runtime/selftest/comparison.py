"""Runs a case on tuned code and on the interpreter, and says where they depart."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.selftest.cases import Case


def tuned_results(case: Case) -> list[Array]:
    with forced_engine("compiled"), portable_build(False):
        return case.run()


def interpreted_results(case: Case) -> list[Array]:
    with forced_engine("interpreted"), portable_build():
        return case.run()


def digest(results: list[Array]) -> str:
    return hashlib.sha256(json.dumps([array.tolist() for array in results]).encode()).hexdigest()


@cache
def pinned_digests() -> dict[str, str]:
    return dict(json.loads((files(__package__) / "digests.json").read_text()))


def differences(case: Case) -> Iterator[str]:
    results = []
    for engine, run in (("tuned code", tuned_results), ("the interpreter", interpreted_results)):
        try:
            results.append(run(case))
        except FixtensorError as error:  # a wrong value may well overflow in the next operator
            yield f"{engine} fails: {error}"
            continue
        if digest(results[-1]) != pinned_digests()[case.name]:
            yield f"{engine} does not give the pinned digest"
    if len(results) == 2:
        yield from _wrong_elements(*results)


def _wrong_elements(tuned: list[Array], interpreted: list[Array]) -> Iterator[str]:
    for number, (found, wanted) in enumerate(zip(tuned, interpreted, strict=True)):
        if len(wrong := np.argwhere(found != wanted)):
            first = wrong[0].tolist()
            yield (
                f"result {number} differs in {len(wrong):,} of {found.size:,} elements; at {first} "
                f"tuned code gives {found[*first]} and the interpreter {wanted[*first]}"
            )
