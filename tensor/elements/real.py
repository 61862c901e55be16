"""What fixed point, integers and truth values share: their data is an Integers."""

from collections.abc import Callable
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.integers import Integers, formula, reductions
from fixtensor.fixedpoint.integers.array import Ints, first_true, stored
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, DType, Shape
from fixtensor.tensor.elements.base import Element, Operand

_FEW = 32  # Python measures this many, a shape for instance, sooner than NumPy does


class RealElement(Element[Integers, Operand]):
    def _partwise(self, move: Callable[..., Integers], *operands: Integers) -> Integers:
        return move(*operands)

    def identical(self, a: Integers, b: Integers) -> bool:
        return first_true(a != b) is None

    def ordered(self, data: Integers, purpose: str) -> Integers:
        return data

    def extreme(
        self, which: reductions.Extreme, data: Integers, axes: Shape, keepdims: bool
    ) -> Integers:
        return reductions.extreme(which, self.ordered(data, which), axes, keepdims)


class WholeElement(RealElement[Operand]):
    """The whole numbers from `low` to `high`, which lie in one of NumPy's own types."""

    low: int
    high: int
    storage: DType

    def adopt(self, array: Array) -> Integers:
        if array.size > _FEW:
            return Integers.of(array)
        return Integers(array, max(map(int.bit_length, array.ravel().tolist()), default=0))

    def from_raw(self, values: Any) -> Integers:
        return self.convert(values, Arithmetic())

    def raw(self, data: Integers) -> Array:
        return data.stored_as(self.storage)

    def numpy(self, data: Integers) -> Array:
        return self.raw(data).astype(self.dtype)

    def sort_keys(self, data: Integers) -> Array:
        return self.raw(data)

    def where(self, condition: Integers, if_true: Integers, if_false: Integers) -> Integers:
        return _where_stored(condition, if_true, if_false, self.storage)

    def exact(self, data: Integers, arithmetic: Arithmetic) -> Exact:
        return Exact(data)


@formula
def _where_stored(condition: Ints, if_true: Ints, if_false: Ints, storage: DType) -> Integers:
    data: Integers = stored(where(condition, if_true, if_false), storage)
    return data
