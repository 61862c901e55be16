"""How many bits a node needs, and whether a field has them."""

from dataclasses import dataclass

from fixtensor.fixedpoint.errors import RangeError, located
from fixtensor.fixedpoint.hints import raw_part
from fixtensor.fixedpoint.public import public
from fixtensor.proofs.fields import Field
from fixtensor.proofs.signals import integers_of, is_real_tensor, largest_magnitude
from fixtensor.runtime.running.trace import NodeTrace


@public("fixtensor.results")
@dataclass(frozen=True)
class NodeWidth:
    """The largest magnitudes that one node met. Bit counts leave out the sign."""

    name: str
    op_type: str
    largest_value: int
    """Among its inputs, weights and outputs."""
    largest_accumulator: int
    """Among the numerators and divisors of its rescales and divisions."""

    @classmethod
    def of(cls, node: NodeTrace) -> "NodeWidth":
        tensors = {**node.inputs, **node.outputs}
        with located(f"node {node.name!r} ({node.op_type})"):
            values = [
                largest_magnitude(integers_of(name, value))
                for name, value in tensors.items()
                if is_real_tensor(value)
            ]
        terms = (
            largest_magnitude(raw_part(hint, part))
            for hint in node.hints
            if hint.kind == "division"
            for part in ("numerator", "divisor")
        )
        return cls(node.name, node.op_type, max(values, default=0), max(terms, default=0))

    @property
    def value_bits(self) -> int:
        """The bit length of `largest_value`."""
        return self.largest_value.bit_length()

    @property
    def accumulator_bits(self) -> int:
        """The bit length of `largest_accumulator`."""
        return self.largest_accumulator.bit_length()

    def joined(self, other: "NodeWidth") -> "NodeWidth":
        value = max(self.largest_value, other.largest_value)
        accumulator = max(self.largest_accumulator, other.largest_accumulator)
        return NodeWidth(self.name, self.op_type, value, accumulator)

    def wrap_in(self, field: Field) -> RangeError | None:
        needs = {"a value": self.largest_value, "an accumulator": self.largest_accumulator}
        wrapping = (field.wrap_error(*need) for need in needs.items() if need[1] > field.largest)
        return next(wrapping, None)

    def check_fits(self, field: Field) -> None:
        with located(f"node {self.name!r} ({self.op_type})"):
            if error := self.wrap_in(field):
                raise error

    def encode(self) -> dict[str, str | int]:
        bits = {"value_bits": self.value_bits, "accumulator_bits": self.accumulator_bits}
        return {"node": self.name, "op_type": self.op_type, **bits}
