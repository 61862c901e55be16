"""Integer expressions in open sizes, as polynomials in one canonical form.

`==` compares forms. So equal expressions always have equal values, but unequal ones may too, and
nothing that must be right may rest on `!=`. An expression that is constant is an int.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeGuard

_remembered = lru_cache(maxsize=1 << 14)  # a model's layers do the same arithmetic


class Atom(NamedTuple):
    """A variable, or a function that is no polynomial. Its value lies in [low, high]."""

    text: str
    low: int
    high: int
    function: str = ""
    arguments: Extents = ()


Monomial: TypeAlias = tuple[Atom, ...]  # in order


class Expression:
    __slots__ = ("_hash", "high", "low", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))
        self.low = self.high = 0
        for monomial, coefficient in terms.items():
            low = high = coefficient
            for atom in monomial:
                low, high = _corners(operator.mul, (low, high), (atom.low, atom.high))
            self.low, self.high = self.low + low, self.high + high

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expression) and self.terms == other.terms)

    def __repr__(self) -> str:
        return self.spelled(lambda atom: atom.text)

    def spelled(self, name_of: Callable[[Atom], str]) -> str:
        """Its text in Python."""
        products = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + list(map(name_of, atoms)))
            for atoms, factor in sorted(self.terms.items(), reverse=True)
        )
        return " + ".join(products).replace("+ -", "- ")

    def __add__(self, other: Extent) -> Extent:
        return _sum(self, other)

    def __mul__(self, other: Extent) -> Extent:
        return _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return _product(self, -1)

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    def __floordiv__(self, divisor: Extent) -> Extent:
        return _quotient(self, divisor)

    def __rfloordiv__(self, dividend: int) -> Extent:
        return _quotient(dividend, self)

    def __mod__(self, divisor: Extent) -> Extent:
        return _remainder(self, divisor)

    def __rmod__(self, dividend: int) -> Extent:
        return _remainder(dividend, self)


Extent: TypeAlias = int | Expression
Extents: TypeAlias = tuple[Extent, ...]


def variable(name: str, low: int, high: int) -> Expression:
    return Expression({(Atom(name, low, high),): 1})


def ends(x: Extent) -> tuple[int, int]:
    return (x.low, x.high) if isinstance(x, Expression) else (x, x)


def are_fixed(sizes: Extents) -> TypeGuard[tuple[int, ...]]:
    return Expression not in map(type, sizes)


def terms_of(x: Extent) -> dict[Monomial, int]:
    return x.terms if isinstance(x, Expression) else {(): x} if x else {}


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Extent:
    total = Counter[Monomial]()
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    kept = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    return Expression(kept) if any(kept) else kept.get((), 0)


def product(factors: Iterable[Extent]) -> Extent:
    result: Extent = 1
    for factor in factors:
        result *= factor
    return result


def ceil_div(x: Extent, divisor: Extent) -> Extent:
    return (x + divisor - 1) // divisor


def least(*choices: Extent) -> Extent:
    return _extreme("min", choices)


def greatest(*choices: Extent) -> Extent:
    return _extreme("max", choices)


def with_room(size: Extent) -> Extent:
    """Round a size up, so that one that grows is seldom moved.

    Three significant bits are kept. But new pages cost more than room, so a short size goes up to a
    multiple of 64, or below that to a power of 2.
    """
    if isinstance(size, Expression):
        return _call("with_room", (size,), size.low, 2 * size.high)
    bits = max(size - 1, 0).bit_length()
    step = 1 << max(bits - 3, min(bits, 6))
    return ceil_div(size, step) * step


@_remembered
def exact_quotient(dividend: Extent, divisor: Extent) -> Extent | None:
    """Divide polynomials. None unless that leaves no remainder, whatever the sizes."""
    quotient: Extent = 0
    bottom, bottom_factor = _leading_term(divisor)
    while dividend != 0:
        top, top_factor = _leading_term(dividend)
        if top_factor % bottom_factor or not Counter(bottom) <= Counter(top):
            return None
        rest = tuple(sorted((Counter(top) - Counter(bottom)).elements()))
        term = polynomial([(rest, top_factor // bottom_factor)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def atoms_in(x: Extent) -> Iterator[Atom]:
    """Yield every atom, each after those within it."""
    for monomial in terms_of(x):
        for atom in monomial:
            for argument in atom.arguments:
                yield from atoms_in(argument)
            yield atom


def substituted(x: Extent, values: Mapping[Atom, Extent]) -> Extent:
    """Replace atoms, and those within their replacements too."""

    def value_of(atom: Atom) -> Extent:
        if atom in values:
            return substituted(values[atom], values)
        if not atom.function:
            return Expression({(atom,): 1})
        result = FUNCTIONS[atom.function](*(substituted(y, values) for y in atom.arguments))
        return substituted(result, values) if values.keys() & atoms_in(result) else result

    if not values.keys() & atoms_in(x):
        return x
    return sum(factor * product(map(value_of, atoms)) for atoms, factor in terms_of(x).items())


def _leading_term(x: Extent) -> tuple[Monomial, int]:
    return max(terms_of(x).items(), key=lambda term: (len(term[0]), term[0][::-1]))


def _corners(function: Any, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


@_remembered
def _sum(a: Extent, b: Extent) -> Extent:
    return a if b == 0 else polynomial([*terms_of(a).items(), *terms_of(b).items()])


@_remembered
def _product(a: Extent, b: Extent) -> Extent:
    pairs = ((x, y) for x in terms_of(a).items() for y in terms_of(b).items())
    return polynomial((tuple(sorted(x[0] + y[0])), x[1] * y[1]) for x, y in pairs)


@_remembered
def _quotient(dividend: Extent, divisor: Extent) -> Extent:
    """The divisor must be positive in every run."""
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    whole, rest = _without_multiples(dividend, divisor)
    low, high = ends(divisor)
    reach = _corners(operator.floordiv, ends(rest), (max(low, 1), max(high, 1)))
    return whole + _call("floordiv", (rest, divisor), *reach)


@_remembered
def _remainder(dividend: Extent, divisor: Extent) -> Extent:
    _, rest = _without_multiples(dividend, divisor)
    if exact_quotient(rest, divisor) is not None:
        return 0
    if isinstance(rest, int) and isinstance(divisor, int):
        return rest % divisor
    return _call("mod", (rest, divisor), 0, ends(divisor)[1] - 1)


def _without_multiples(dividend: Extent, divisor: Extent) -> tuple[Extent, Extent]:
    """Return q and r, where dividend = q * divisor + r, and q has the terms that divide evenly."""
    if isinstance(divisor, Expression):
        return 0, dividend
    terms = terms_of(dividend).items()
    whole = polynomial((atoms, n // divisor) for atoms, n in terms if n % divisor == 0)
    return whole, dividend - whole * divisor


@_remembered
def _extreme(name: str, choices: Extents) -> Extent:
    """Keep a flat list of the choices that no other always beats, so that none nests deeply."""
    pick, sign = (min, -1) if name == "min" else (max, 1)

    def beats(a: Extent, b: Extent) -> bool:
        return ends(sign * (a - b))[0] >= 0

    kept: list[Extent] = []
    for x in (x for choice in choices for x in _arguments_of(name, choice)):
        if not any(beats(other, x) for other in kept):
            kept = [*(other for other in kept if not beats(x, other)), x]
    low, high = map(pick, zip(*map(ends, kept), strict=True))
    return kept[0] if len(kept) == 1 else _call(name, tuple(sorted(kept, key=str)), low, high)


def _arguments_of(function: str, x: Extent) -> Extents:
    """Take a call of this function apart. Anything else stands alone."""
    match list(terms_of(x).items()):
        case [((atom,), 1)] if atom.function == function:
            return atom.arguments
    return (x,)


def _call(function: str, arguments: Extents, low: int, high: int) -> Extent:
    text = f"{function}({', '.join(map(str, arguments))})"
    return low if low == high else Expression({(Atom(text, low, high, function, arguments),): 1})


FUNCTIONS: dict[str, Callable[..., Extent]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": least,
    "max": greatest,
    "with_room": with_room,
}
