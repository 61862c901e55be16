"""Reads Einsum's equations, and fits them to the shapes of their operands."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.shapes import Shape

_ELLIPSIS = "..."
_FIRST_HIDDEN_LABEL = 0x100  # the axes of an ellipsis get labels that no equation can hold


@dataclass(frozen=True)
class Equation:
    """Each term has one label for each axis."""

    terms: tuple[str, ...]
    output: str
    sizes: Mapping[str, int]
    """After broadcasting."""

    def shape(self, labels: str) -> Shape:
        return tuple(self.sizes[label] for label in labels)


def parse_equation(text: str, shapes: tuple[Shape, ...]) -> Equation:
    left, arrow, output = text.replace(" ", "").partition("->")
    terms = left.split(",")
    if "->" in output:
        raise InvalidValueError("there are two arrows; write one, before the output")
    if "," in output:
        raise InvalidValueError("the output has a comma, but there can be only one output")
    for term in (*terms, output):
        if term.count(_ELLIPSIS) > 1:
            raise InvalidValueError(f"the term {term!r} has two ellipses, but may have only one")
        if stray := re.search("[^a-zA-Z]", term.replace(_ELLIPSIS, "")):
            raise InvalidValueError(
                f"{stray[0]!r} is not a label; use letters, and ... for the rest"
            )
    if len(terms) != len(shapes):
        raise InvalidValueError(f"it names {len(terms)} operand(s), but got {len(shapes)}")

    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        output = _ELLIPSIS + "".join(sorted(label for label, n in counts.items() if n == 1))
    for label in filter(str.isalpha, output):
        if label not in left:
            raise InvalidValueError(f"the output has the label {label!r}, which no operand has")
        if output.count(label) > 1:
            raise InvalidValueError(f"the output has the label {label!r} twice")

    hidden = "".join(chr(_FIRST_HIDDEN_LABEL + i) for i in range(_ellipsis_rank(terms, shapes)))
    spelled = tuple(term.replace(_ELLIPSIS, hidden) for term in terms)
    return Equation(spelled, output.replace(_ELLIPSIS, hidden), _sizes(spelled, shapes))


def labels_of(text: str, position: int, rank: int) -> tuple[str, str]:
    """The labels of one operand and of the output, if only that operand's rank is known."""
    terms = text.replace(" ", "").partition("->")[0].split(",")
    named = [len(term.replace(_ELLIPSIS, "")) for term in terms]
    hidden = rank - named[position]
    ranks = (count + hidden * (_ELLIPSIS in x) for x, count in zip(terms, named, strict=True))
    equation = parse_equation(text, tuple((1,) * each for each in ranks))
    if len(equation.terms[position]) != rank:
        raise InvalidValueError(f"the term {terms[position]!r} does not fit a rank of {rank}")
    return equation.terms[position], equation.output


def _ellipsis_rank(terms: list[str], shapes: tuple[Shape, ...]) -> int:
    ranks = set()
    for term, shape in zip(terms, shapes, strict=True):
        spare = len(shape) - len(term.replace(_ELLIPSIS, ""))
        if spare < 0 or (spare and _ELLIPSIS not in term):
            raise InvalidValueError(
                f"the term {term!r} does not fit an operand of rank {len(shape)}"
            )
        if _ELLIPSIS in term:
            ranks.add(spare)
    if len(ranks) > 1:
        raise InvalidValueError(
            f"its ellipses stand for {min(ranks)} and {max(ranks)} axes, but must be of equal rank"
        )
    return max(ranks, default=0)


def _sizes(terms: tuple[str, ...], shapes: tuple[Shape, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            # Size 1 broadcasts between operands, but not along a diagonal.
            first, known = shape[term.index(label)], sizes.get(label, 1)
            if size != first or (size != known and 1 not in (size, known)):
                name = f"the label {label!r}" if label.isascii() else "an axis of the ellipsis"
                other = first if size != first else known
                raise InvalidValueError(f"{name} has the unequal sizes {other} and {size}")
            sizes[label] = known if size == 1 else size
    return sizes
