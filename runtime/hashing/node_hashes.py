"""The hashes of what one node was given and what it returned."""

from typing import NamedTuple

from fixtensor.fixedpoint.public import public
from fixtensor.runtime.hashing.json_values import Json


@public("fixtensor.results")
class NodeHashes(NamedTuple):
    """A node's entry in a receipt."""

    name: str
    op_type: str
    given: str
    result: str
    operands: str | None = None
    """`given` as version 1 of receipts has it, if that is another hash."""

    def in_version_1(self) -> "NodeHashes":
        return self._replace(given=self.operands, operands=None) if self.operands else self

    def encode(self) -> Json:
        return {key: value for key, value in self._asdict().items() if value is not None}

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op_type})"
