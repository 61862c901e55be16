"""The languages in which a circuit can be spelled. `spelling` has what they share."""

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.proofs.circuits.languages.circom import Circom
from fixtensor.proofs.circuits.languages.noir import Noir
from fixtensor.proofs.circuits.languages.spelling import Language

LANGUAGES: dict[str, type[Language]] = {"circom": Circom, "noir": Noir}


def find_language(name: str) -> type[Language]:
    if name not in LANGUAGES:
        raise InvalidValueError(f"unknown target {name!r}; choose {' or '.join(LANGUAGES)}")
    return LANGUAGES[name]
