"""Symbolic integers: they record a formula, and the interval that each step stays in.

Arithmetic is Python's, on unbounded integers. The intervals only choose how wide a register each
step gets, so no step can wrap.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Literal, NoReturn, cast

import numpy as np

from fixtensor.fixedpoint.formulas.storage import storage_for, width_for
from fixtensor.fixedpoint.shapes import DType

Op = (
    Literal["input", "constant", "narrow", "store", "lookup", "select", "compare"]
    | Literal["add", "sub", "mul", "floordiv", "isqrt", "abs", "min", "max"]
    | Literal["shl", "shr", "and", "or", "xor", "bit_length"]
    | Literal["argument", "row", "word", "nearest"]  # these and the rest, only after lowering
    | Literal["float", "float_constant", "float_power", "float_unless", "float_abs"]
    | Literal["float_add", "float_sub", "float_mul", "float_div", "float_sqrt", "float_bits"]
)
RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Symbol:
    """One instruction of a traced formula, whose value lies in [low, high].

    `rounds`, `scale` and `name` change no value. They let a program keep a rounding whole. Nor does
    `remains`, which lets a kernel take a remainder from the division that has found it; nor
    `estimate`, which gives in floats a real number to which this is the nearest integer within its
    interval; nor `in_floats`, which gives this very value by fewer steps; nor `why`, the argument
    for a bound, which circuits print.
    """

    __slots__ = (
        "args",
        "detail",
        "estimate",
        "high",
        "in_floats",
        "low",
        "name",
        "op",
        "remains",
        "rounds",
        "scale",
        "why",
    )

    def __init__(
        self, op: Op, args: tuple[Symbol, ...], low: int, high: int, detail: Any = None
    ) -> None:
        self.op, self.args, self.low, self.high, self.detail = op, args, low, high, detail
        self.rounds: tuple[Symbol, Symbol, Any] | None = None  # numerator, divisor and rounding
        self.remains: tuple[Symbol, Symbol] | None = None  # numerator and divisor
        self.estimate: Callable[[], Any] | None = None
        self.in_floats: Callable[[], Symbol] | None = None
        self.scale, self.name, self.why = 1, "", ""

    @property
    def bits(self) -> int:
        return max(-self.low, self.high).bit_length()

    @property
    def width(self) -> int:
        return width_for(self.bits)

    @property
    def is_truth(self) -> bool:
        """Whether this is a comparison, or a logical combination of comparisons."""
        if self.op in ("and", "or", "xor"):
            return all(arg.is_truth for arg in self.args)
        return self.op == "compare"

    @property
    def storage(self) -> DType:
        """How its values are stored, if it is an output."""
        if self.op == "store":
            return cast(DType, self.detail)
        return np.dtype(bool) if self.is_truth else storage_for(self.bits)

    def equivalent(self) -> Symbol | None:
        """The argument that the intervals prove it equal to, if there is one."""
        match self.op, self.args:
            case "select", (condition, if_true, if_false):
                if not condition.low <= 0 <= condition.high:
                    return if_true
                return if_false if _is_always(condition, 0) else None
            case "min" | "max", (a, b) if a.high <= b.low or b.high <= a.low:
                return a if (a.high <= b.low) == (self.op == "min") else b
            case "add" | "or" | "xor" | "sub" | "shl" | "shr", (a, b) if _is_always(b, 0):
                return a
            case "add" | "or" | "xor", (a, b) if _is_always(a, 0):
                return b
            case "mul", (a, b) if _is_always(a, 1) or _is_always(b, 1):
                return b if _is_always(a, 1) else a
            case "abs", (a,) if a.low >= 0:
                return a
            case "narrow", (a,) if (a.low, a.high) == (self.low, self.high):
                return a
        return None

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula cannot branch on its data; use where()")

    def __add__(self, other: Symbol | int) -> Symbol:
        if not isinstance(other, Symbol | int):
            return NotImplemented
        if _is_constant(other, 0) and not self.is_truth:
            return self
        other = lift(other)
        return Symbol("add", (self, other), self.low + other.low, self.high + other.high)

    def __sub__(self, other: Symbol | int) -> Symbol:
        other = lift(other)
        return Symbol("sub", (self, other), self.low - other.high, self.high - other.low)

    def __rsub__(self, other: int) -> Symbol:
        return lift(other) - self

    def __neg__(self) -> Symbol:
        return 0 - self

    def __abs__(self) -> Symbol:
        return Symbol("abs", (self,), max(self.low, -self.high, 0), max(-self.low, self.high))

    def __mul__(self, other: Symbol | int) -> Symbol:
        if not isinstance(other, Symbol | int):
            return NotImplemented
        if _is_constant(other, 1) and not self.is_truth:
            return self
        product = _monotonic("mul", int.__mul__, self, lift(other))
        if other is self:
            product.low = max(product.low, 0)
        return product

    def __lshift__(self, amount: Symbol | int) -> Symbol:
        return _monotonic("shl", int.__lshift__, self, at_least(lift(amount), 0))

    def __rlshift__(self, value: int) -> Symbol:
        return lift(value) << self

    def __rshift__(self, amount: Symbol | int) -> Symbol:
        return _monotonic("shr", int.__rshift__, self, at_least(lift(amount), 0))

    def __rrshift__(self, value: int) -> Symbol:
        return lift(value) >> self

    def __divmod__(self, divisor: Symbol | int) -> tuple[Symbol, Symbol]:
        """Floor division. A zero divisor counts as one, so callers forbid it first."""
        divisor = lift(divisor)
        if divisor.low < 0:
            sign = select(divisor < 0, -1, 1)
            quotient, remainder = divmod(self * sign, abs(divisor))
            return quotient, remainder * sign
        exponent = exponent_of(divisor)
        if exponent is not None:
            mask = lift(divisor.low - 1) if divisor.op == "constant" else divisor - 1
            return self >> exponent, self & mask
        divisor = at_least(divisor, 1)
        quotient = _monotonic("floordiv", int.__floordiv__, self, divisor)
        remainder = narrow(self - quotient * divisor, 0, divisor.high - 1, "it is a remainder")
        remainder.remains = self, divisor
        return quotient, remainder

    def __rdivmod__(self, value: int) -> tuple[Symbol, Symbol]:
        return divmod(lift(value), self)

    def __floordiv__(self, divisor: Symbol | int) -> Symbol:
        return divmod(self, divisor)[0]

    def __rfloordiv__(self, value: int) -> Symbol:
        return lift(value) // self

    def __mod__(self, divisor: Symbol | int) -> Symbol:
        return divmod(self, divisor)[1]

    def __rmod__(self, value: int) -> Symbol:
        return lift(value) % self

    def __and__(self, other: Symbol | int) -> Symbol:
        result = _bitwise("and", self, lift(other))
        masks = [arg.high for arg in result.args if arg.low >= 0]
        if masks:
            result.low, result.high = 0, min(masks)
        return result

    def __or__(self, other: Symbol | int) -> Symbol:
        return _bitwise("or", self, lift(other))

    def __xor__(self, other: Symbol | int) -> Symbol:
        return _bitwise("xor", self, lift(other))

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def _compare(self, relation: str, other: Symbol | int) -> Symbol:
        other = lift(other)
        low, high = self.low - other.high, self.high - other.low
        differences = (low, high, 0) if low < 0 < high else (low, high)
        answers = [int(RELATIONS[relation](difference, 0)) for difference in differences]
        return Symbol("compare", (self, other), min(answers), max(answers), relation)

    def __lt__(self, other: Symbol | int) -> Symbol:
        return self._compare("<", other)

    def __le__(self, other: Symbol | int) -> Symbol:
        return self._compare("<=", other)

    def __gt__(self, other: Symbol | int) -> Symbol:
        return self._compare(">", other)

    def __ge__(self, other: Symbol | int) -> Symbol:
        return self._compare(">=", other)

    def __eq__(self, other: Symbol | int) -> Symbol:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Symbol | int) -> Symbol:  # type: ignore[override]
        return self._compare("!=", other)

    def bit_length(self) -> Symbol:
        magnitude = abs(self)
        return Symbol("bit_length", (magnitude,), magnitude.low.bit_length(), self.bits)


def lift(value: Symbol | int) -> Symbol:
    if isinstance(value, Symbol):
        return value
    if not isinstance(value, int):
        raise TypeError(f"a formula takes arrays as arguments, and ints; it met {type(value)}")
    return Symbol("constant", (), int(value), int(value), int(value))


def select(condition: Symbol, if_true: Symbol | int, if_false: Symbol | int) -> Symbol:
    a, b = lift(if_true), lift(if_false)
    chosen = Symbol("select", (condition, a, b), min(a.low, b.low), max(a.high, b.high))
    if (certain := chosen.equivalent()) is not None:
        chosen.low, chosen.high = certain.low, certain.high
    return chosen


def smaller(a: Symbol, b: Symbol) -> Symbol:
    return _monotonic("min", min, a, b)


def larger(a: Symbol, b: Symbol) -> Symbol:
    return _monotonic("max", max, a, b)


def at_least(value: Symbol, low: int) -> Symbol:
    return value if value.low >= low else larger(value, lift(low))


def narrow(value: Symbol, low: int, high: int, why: str = "") -> Symbol:
    """Adopt an interval that the caller has proved."""
    narrowed = Symbol(
        "narrow", (value,), min(max(low, value.low), high), max(min(high, value.high), low)
    )
    narrowed.why = why
    return narrowed


def normalized(value: Symbol) -> Symbol:
    """A positive value, shifted left until it has as many bits as its bound."""
    top = 1 << value.bits - 1
    return Symbol("shl", (value, value.bits - value.bit_length()), top, 2 * top - 1)


def _is_constant(value: Symbol | int, number: int) -> bool:
    return isinstance(value, int) and value == number


def _is_always(value: Symbol, number: int) -> bool:
    return value.low == value.high == number


def _monotonic(op: Op, function: Callable[[int, int], int], a: Symbol, b: Symbol) -> Symbol:
    """A step that is monotonic in each argument, so that its extremes lie at the corners."""
    corners = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return Symbol(op, (a, b), min(corners), max(corners))


def _bitwise(op: Op, a: Symbol, b: Symbol) -> Symbol:
    limit = 1 << max(a.bits, b.bits)
    return Symbol(op, (a, b), 0 if min(a.low, b.low) >= 0 else -limit, limit - 1)


def exponent_of(divisor: Symbol) -> Symbol | int | None:
    """The k of a divisor that is written as 2^k."""
    if divisor.op == "constant" and divisor.low.bit_count() == 1:
        return divisor.low.bit_length() - 1
    if divisor.op == "shl" and divisor.args[0].low == divisor.args[0].high == 1:
        return divisor.args[1]
    return None
