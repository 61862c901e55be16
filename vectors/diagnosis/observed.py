"""Compares one signal of a witness with the values of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.fields import Field
from fixtensor.proofs.signals import signal_from
from fixtensor.runtime.binding.bound_node import Value


@dataclass(frozen=True)
class Observed:
    """One signal of a witness, with the tensor or hint that it stands for."""

    source: str
    found: Sequence[int | None]
    field: Field

    def mismatches(self, expected: Array) -> list[int]:
        if expected.size != len(self.found):
            raise InvalidValueError(
                f"{self.source!r} has shape {list(expected.shape)}, but the witness has "
                f"{len(self.found)} values for it; pair the signals with --signal NAME=SOURCE"
            )
        pairs = enumerate(zip(expected.flat, self.found, strict=True))
        return [i for i, (a, b) in pairs if b is not None and (a - b) % self.field.prime]

    def mismatches_in(self, values: Mapping[str, Value]) -> list[int]:
        return self.mismatches(signal_from(self.source, values).values)
