"""What a circuit shows to a verifier, and what it keeps private."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.proofs.circuits.poseidon import FIELD
from fixtensor.proofs.fields import Field
from fixtensor.runtime.sessions import Session, bound_graph_of, has_automatic_formats


@dataclass(frozen=True)
class Disclosure:
    """The arguments of `write_circuit` that have these names."""

    public: Collection[str] = ()
    commit: Collection[str] = ()
    commit_weights: bool = False
    weight_range: Sequence[Any] | None = None
    reveal: Collection[str] = ()
    outputs: Collection[str] = ()
    argmax: bool = False

    def __post_init__(self) -> None:
        for kind in ("public", "commit", "reveal", "outputs"):
            names = getattr(self, kind)
            vars(self)[kind] = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))

    def check(self, session: Session, field: Field) -> None:
        """Refuse names that the model lacks, and choices that do not go together."""
        inputs = [info.name for info in session.get_inputs()]
        for name in (name for name in (*self.public, *self.commit) if name not in inputs):
            raise InvalidValueError(f"the model has no input {name!r}; it has {inputs}")
        for name in (name for name in self.commit if name in self.public):
            raise InvalidValueError(f"{name!r} is public, so leave out --commit or --public")
        results = {name for bound in bound_graph_of(session).nodes for name in bound.targets}
        outputs = [info.name for info in session.get_outputs()]
        for name in (name for name in self.outputs if name not in results.union(outputs)):
            raise InvalidValueError(
                f"the model has no output {name!r}; it has {outputs}, and no node has such a result"
            )
        if (self.commit or self.commit_weights) and field != FIELD:
            raise InvalidValueError(
                f"commitments use circomlib's Poseidon, which needs the field {FIELD.name}"
            )
        if not self.commit_weights and (self.weight_range is not None or self.reveal):
            raise InvalidValueError("--weight-range and --reveal go with --commit-weights")
        tells_of_weights = session.formats.exact_factors or session.formats.weight_bits
        if self.commit_weights and tells_of_weights and not has_automatic_formats(session):
            raise InvalidValueError(
                "these formats follow from the weights, so the circuit would tell of them; with "
                "--commit-weights, leave out --dtype, or name one format"
            )


def unused(name: str, taken: Collection[str]) -> str:
    """Add underscores to a name until it is not taken."""
    return unused(f"{name}_", taken) if name in taken else name
