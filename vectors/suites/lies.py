"""The false values that a prover could give one element of a hint, for each kind of hint.

Each breaks one of the constraints that pin such a hint down, and keeps the others.
"""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

Parts: TypeAlias = Mapping[str, int]
FalseParts: TypeAlias = Mapping[str, int | Fraction]


class Lie(NamedTuple):
    flag: str
    words: str
    """They tell it from the other lies about the same element."""
    parts: FalseParts
    """Those that are false."""
    margin: int | Fraction = 0
    """Of the runs in which it can be told, the one with the least margin tests a bound best."""


def about_division(true: Parts) -> Iterator[Lie]:
    n, d, q, r = (true[part] for part in ("numerator", "divisor", "quotient", "remainder"))
    is_tie = 2 * abs(r) == d  # where a circuit has a rule on the quotient too
    yield Lie("lone-quotient", "has q + 1 and the true r", {"quotient": q + 1}, is_tie)
    other = {"numerator": n + d, "quotient": q + 1}
    yield Lie("wrong-numerator", "divides n + d", other, is_tie or n <= 0)
    if n:
        side = "positive" if n > 0 else "negative"
        for step, pair in ((1, "(q + 1, r - d)"), (-1, "(q - 1, r + d)")):
            shifted = {"quotient": q + step, "remainder": r - step * d}
            is_other_tie = 2 * abs(r - step * d) == d  # which no bound on |r| can stop
            words = f"has the pair {pair} for a {side} {'tie' if is_other_tie else 'n'}"
            yield Lie("shifted-quotient", words, shifted, Fraction(abs(r - step * d), d))
    if r:
        # Every rounding that allows a remainder allows a smaller one of its sign.
        step = 1 if r > 0 else -1
        yield Lie("lone-remainder", "has another r and the true q", {"remainder": r - step})
        inverted: FalseParts = {"quotient": q + Fraction(step, d), "remainder": r - step}
        yield Lie("field-quotient", "has another r, and q = (n - r) / d in the field", inverted)


def about_sign(difference: int) -> Iterator[Lie]:
    def lie(flag: str, words: str, is_negative: int, is_zero: int = 0) -> Lie:
        return Lie(flag, words, {"is_negative": is_negative, "is_zero": is_zero}, abs(difference))

    if difference > 0:
        yield lie("flipped-sign", "is positive, but called negative", 1)
        yield lie("flipped-sign", "is positive, but called zero", 0, 1)
        yield lie("non-binary-sign", "is positive, and has is_negative = -1", -1)
    elif difference < 0:
        yield lie("flipped-sign", "is negative, but called positive", 0)
        yield lie("flipped-sign", "is negative, but called zero", 0, 1)
        yield lie("non-binary-sign", "is negative, and has is_negative = 2", 2)
    else:
        yield lie("flipped-sign", "is zero, but called positive", 0)
        yield lie("flipped-sign", "is zero, but called negative", 1)


def about_root(true: Parts) -> Iterator[Lie]:
    square, root = true["square"], true["root"]
    yield Lie("wrong-root", "has root + 1 and the true remainder", {"root": root + 1})
    for other, words in ((root + 1, "root + 1"), (root - 1, "root - 1"), (-root, "-root")):
        if root:
            remainder = square - other * other
            yield Lie(
                "wrong-root",
                f"has {words}, and the remainder that fits",
                {"root": other, "remainder": remainder},
                Fraction(abs(remainder), root),
            )
    larger = {"square": square + 2 * root + 1, "root": root + 1}
    yield Lie("wrong-root", "has the root of a larger square", larger)


def about_lookup(true: Parts, rows: Sequence[Parts]) -> Iterator[Lie]:
    """`rows` are true ones of the same table."""
    output = true["output"]
    for step in (1, -1):
        yield Lie("wrong-row", f"has an output that is off by {step:+}", {"output": output + step})
    if output:
        yield Lie("wrong-row", "has its output negated", {"output": -output})
    if row := next((row for row in rows if row["output"] != output), None):
        yield Lie("wrong-row", "is the true row of another input", row)


def about_extreme(
    true: Parts, terms: Mapping[int, int], term_count: int, direction: int
) -> Iterator[Lie]:
    """`terms` are by index, with no padding. `direction` is 1 for a maximum, -1 for a minimum."""
    value, index = true["value"], true["index"]
    yield Lie("wrong-extreme", "has a value beyond all terms", {"value": value + direction})
    if index:
        yield Lie("wrong-extreme", "has the index before the true one", {"index": index - 1})
    if value * direction < 0:  # a selector that no index switches on gives zero
        yield Lie("wrong-extreme", "selects no term", {"value": 0, "index": term_count})
    if others := [i for i in terms if i != index]:
        second = max(others, key=lambda i: terms[i] * direction)
        gap = abs(value - terms[second])
        words = f"overlooks term {index}" + (", for a later one that equals it" * (not gap))
        yield Lie("wrong-extreme", words, {"value": terms[second], "index": second}, gap)
