"""Sizes that stand in for ints while a program is recorded.

Arithmetic on one builds an expression. Whatever else is learnt of its value, by a comparison or by
a conversion, leaves a guard. So the program is right for all sizes that pass its guards.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from fixtensor.fixedpoint.sizes.evaluation import Guard, Relation, size_name
from fixtensor.fixedpoint.sizes.expressions import (
    Atom,
    Expression,
    Extent,
    atoms_in,
    ends,
    polynomial,
    substituted,
    variable,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# Intervals need a bound on each size. It is one of a few, so that it seldom fails.
_USUAL_BITS, _MORE_BITS = 12, 4
_SMALLEST_OPEN = 2  # 0 and 1 have rules of their own, for empty arrays and for broadcasting
_FEW = 32  # values of an expression, which may each get a recording

Mark: TypeAlias = tuple[int, int]


class Scope:
    """The sizes of one recording, and its guards."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.values: dict[Atom, Extent] = {}
        """Each variable's value in the run that is recorded."""
        self.guards: dict[Guard, None] = {}
        self.has_open_sizes = False
        self.pinned_at: Mark | None = None
        """Where the value itself was first needed, of a size that changes from run to run."""
        self._changing: set[Atom] = set()
        self._solved: dict[Atom, Extent] = {}
        self._resolved: dict[Extent, Extent] = {}

    def size(self, value: int, is_open: bool, most: int = 0, *, has_changed: bool = False) -> Any:
        """Declare the next of a run's sizes. Unless it is open, only this value will pass."""
        bits = max(-(-abs(value).bit_length() // _MORE_BITS) * _MORE_BITS, _USUAL_BITS)
        x = variable(size_name(len(self.values)), _SMALLEST_OPEN, most or 1 << bits)
        self.values[next(atoms_in(x))] = value
        if not is_open or value < _SMALLEST_OPEN:
            self._add(x - value, "==")
            return value
        self._add(x - x.low, ">=")
        self._add(x.high - x, ">=")
        self.has_open_sizes = True
        self._changing.update(atoms_in(x) if has_changed else ())
        return Size(self, x, value)

    def resolved(self, x: Extent) -> Extent:
        """Rewrite an expression with the equalities that the guards state."""
        if (result := self._resolved.get(x)) is None:
            result = self._resolved[x] = substituted(x, self._solved)
        return result

    def note_sign(self, x: Extent, value: int) -> bool:
        """Guard whether x >= 0, and return that."""
        low, high = ends(x := self.resolved(x))
        if low < 0 <= high:
            self._add(x if value >= 0 else -x - 1, ">=")
        return value >= 0

    def note_zero(self, x: Extent, value: int) -> bool:
        """Guard whether x == 0, and return that."""
        low, high = ends(x := self.resolved(x))
        if isinstance(x, Expression) and low <= 0 <= high:
            self._add(x, "!=" if value else "==")
            if not value:
                self._solve(x)
        return not value

    def pin(self, x: Extent) -> None:
        """Guard the values of all the variables in an expression."""
        for atom in list(atoms_in(self.resolved(x))):
            if not atom.function:
                self.note_zero(variable(*atom[:3]) - self.values[atom], 0)

    def note_need(self, x: Extent) -> None:
        """Its value is about to be guarded. One of a few, as a remainder is, pins little."""
        low, high = ends(x := self.resolved(x))
        if not (self.pinned_at or high - low < _FEW or self._changing.isdisjoint(atoms_in(x))):
            self.pinned_at = self.mark()

    def mark(self) -> Mark:
        return len(self.guards), len(self._solved)

    def roll_back(self, mark: Mark) -> None:
        """Forget the guards since a mark. Nothing that rests on them may be kept."""
        if self.pinned_at and self.pinned_at >= mark:
            self.pinned_at = None
        while len(self.guards) > mark[0]:
            self.guards.popitem()
        while len(self._solved) > mark[1]:
            self._solved.popitem()
            self._resolved = {}

    def _add(self, x: Extent, relation: Relation) -> None:
        assert isinstance(x, Expression)
        self.guards[Guard(x, relation)] = None

    def _solve(self, zero: Expression) -> None:
        """Express one variable by the others, so that sizes that are equal look alike."""
        for atoms, factor in sorted(zero.terms.items(), reverse=True):
            rest = [(m, n) for m, n in zero.terms.items() if m != atoms]
            is_positive = all(n % factor == 0 and n * factor < 0 for _, n in rest)
            if len(atoms) == 1 and not atoms[0].function and is_positive:
                solution = polynomial((m, -n // factor) for m, n in rest)
                if atoms[0] not in atoms_in(solution):
                    self._solved[atoms[0]], self._resolved = solution, {}
                    return


def _arithmetic(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    is_division = function in (operator.floordiv, operator.mod)

    def method(self: Size, other: Any) -> Any:
        a, b = (other, self) if is_reflected else (self, other)
        if not isinstance(other, Size | int) or (is_division and b <= 0):
            return function(pinned(a), pinned(b))
        return self._new(function(_extent(a), _extent(b)), function(_value(a), _value(b)))

    return method


def _comparison(relation: Callable[[Any, Any], Any], sign: int, margin: int) -> Any:
    """The relation holds where sign * (self - other) - margin >= 0."""

    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | int):
            return relation(int(self), other)
        x, value = self.expression - _extent(other), self.value - _value(other)
        return self.scope.note_sign(sign * x - margin, sign * value - margin)

    return method


def _on_value(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        return function(*map(pinned, operands[::-1] if is_reflected else operands))

    return method


class Size:
    """An integer that knows its expression, and its value in the run that is recorded.

    It is no int, since C code reads an int's value unnoticed. It has no hash, so no cache can
    carry it, or what was decided from it, out of its recording.
    """

    __slots__ = ("expression", "scope", "value")
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, scope: Scope, expression: Expression, value: int) -> None:
        self.scope, self.expression, self.value = scope, expression, value

    def _new(self, x: Extent, value: int) -> Any:
        return Size(self.scope, x, value) if isinstance(x, Expression) else x

    def __repr__(self) -> str:
        """For the message of an error, which decides nothing."""
        return str(self.value)

    def __index__(self) -> int:
        self.scope.note_need(self.expression)
        self.scope.note_zero(self.expression - self.value, 0)
        return self.value

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Size | int):
            return self.scope.note_zero(
                self.expression - _extent(other), self.value - _value(other)
            )
        return other is not None and other is not ... and int(self) == other

    def __ne__(self, other: object) -> Any:
        return int(self) != other if hasattr(other, "shape") else not self == other

    def __bool__(self) -> bool:
        return not self.scope.note_zero(self.expression, self.value)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __lshift__(self, places: Any) -> Any:
        return self * (1 << int(places))

    def __rshift__(self, places: Any) -> Any:
        return self // (1 << int(places))

    def bit_length(self) -> int:
        """Guard only the powers of two that it lies between."""
        bits, magnitude = self.value.bit_length(), abs(self)
        is_between = (1 << bits) >> 1 <= magnitude < 1 << bits
        assert is_between
        return bits

    def __divmod__(self, divisor: Any) -> tuple[Any, Any]:
        return self // divisor, self % divisor

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __ge__, __gt__ = _comparison(operator.ge, 1, 0), _comparison(operator.gt, 1, 1)
    __le__, __lt__ = _comparison(operator.le, -1, 0), _comparison(operator.lt, -1, 1)
    __truediv__, __rtruediv__ = _on_value(operator.truediv), _on_value(operator.truediv, True)
    __pow__, __rpow__ = _on_value(operator.pow), _on_value(operator.pow, True)
    as_integer_ratio = _on_value(int.as_integer_ratio)


def _extent(x: Size | int) -> Extent:
    return x.expression if isinstance(x, Size) else int(x)


def _value(x: Size | int) -> int:
    return x.value if isinstance(x, Size) else x


def pinned(x: Any) -> Any:
    """Turn a size into its int, with a guard. Anything else stays as it is."""
    return int(x) if isinstance(x, Size) else x


def extent_of(x: Size | int) -> Extent:
    """Its expression, in the simplest form that the guards so far allow."""
    return x.scope.resolved(x.expression) if isinstance(x, Size) else x


def simplified(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """The same sizes, of which those that the guards have fixed are ints."""
    return tuple([x._new(extent_of(x), x.value) if type(x) is Size else x for x in sizes])


def fixed_if_trivial(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """The same sizes, of which those that are 0 or 1 in this run are ints, with guards."""
    for size in sizes:
        if type(size) is Size and size.value < _SMALLEST_OPEN:
            size.scope.pin(size.expression)
    return simplified(sizes)


def recorded_values(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """Their values in this run, with no guard. They may serve only to find an error."""
    return tuple([x.value if type(x) is Size else x for x in sizes])


def are_open(sizes: Iterable[Any]) -> bool:
    return Size in map(type, sizes)


def are_alike(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether two shapes are the same in every run. It leaves no guard, so it suits shortcuts."""
    return list(map(extent_of, a)) == list(map(extent_of, b)) if are_open((*a, *b)) else a == b


def at_most(size: int) -> int:
    """Bound a size, for an interval. The bound of an int is that int."""
    return ends(extent_of(size))[1]


def cached_unless_open(function: Function) -> Function:
    """Remember recent results, except where an open size is among the positional arguments."""
    cached = functools.lru_cache(maxsize=256)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            hash(arguments)
        except TypeError:
            return function(*arguments)
        return cached(*arguments)

    return cast(Function, call)
