"""Einsum, exact until the one rounding at the end."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.moves import Values
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.guards import at_most, cached_unless_open
from fixtensor.ops.facts import nans
from fixtensor.ops.facts.factors import MOST_INPUTS, Attributes, Channels, Factors
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.linalg.equations import Equation, labels_of, parse_equation
from fixtensor.ops.registry import REALS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import checked
from fixtensor.ops.support.recipes import like_result
from fixtensor.ops.support.weights import Weights, divided, without_divisors
from fixtensor.tensor.elements.base import AnyElement
from fixtensor.tensor.operands import element, rounded
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["einsum"]


class _Factor(NamedTuple):
    values: Exact
    labels: str
    """One for each axis, all different."""


def _without_repeats(x: Values, term: str, labels: str) -> Values:
    """One axis for each of `labels`. The term's others must have size 1."""
    for label in dict.fromkeys(term):
        while term.count(label) > 1:
            first, last = term.index(label), term.rindex(label)
            x = moves.diagonal(x, first, last)
            term = term[:first] + term[first + 1 : last] + term[last + 1 :] + label
    order = sorted(range(len(term)), key=lambda axis: labels.find(term[axis]))
    return moves.squeeze(moves.transpose(x, *order), range(len(term) - len(labels)))


_diagonals = once_per_constant(_without_repeats)


def _factor(values: Exact, term: str) -> _Factor:
    """Without its axes of size 1, an operand needs no broadcasting."""
    sizes = dict(zip(term, values.shape, strict=True))
    labels = "".join(label for label, size in sizes.items() if size != 1)
    return _Factor(_diagonals(values, term, labels), labels)


def _summed(factor: _Factor, needed: str) -> _Factor:
    axes = tuple(axis for axis, label in enumerate(factor.labels) if label not in needed)
    labels = "".join(label for label in factor.labels if label in needed)
    return _Factor(factor.values.sum(axes), labels) if axes else factor


@once_per_constant
def _grouped(values: Exact, labels: str, wanted: str, sizes: Shape, merged: Shape) -> Exact:
    """Put the axes in the order `wanted`, broadcast those that are missing, and merge them."""
    check_size(sizes)
    order = [labels.index(label) for label in wanted if label in labels]
    spread = tuple(slice(None) if label in labels else None for label in wanted)
    return moves.broadcast(moves.transpose(values, *order)[*spread, ...], sizes).reshape(*merged)


def _contracted(
    a: _Factor, b: _Factor, needed: str, equation: Equation, kind: AnyElement
) -> _Factor:
    """One batched matrix product, which sums over every label that is not needed later."""
    batch = rows = inner = columns = ""
    for label in dict.fromkeys(a.labels + b.labels):
        if label not in needed:
            inner += label
        elif label not in b.labels:
            rows += label
        elif label not in a.labels:
            columns += label
        else:
            batch += label

    def matrices(factor: _Factor, *groups: str) -> Exact:
        wanted = "".join(groups)
        merged = tuple(math.prod(equation.shape(group)) for group in groups)
        return _grouped(*factor, wanted, equation.shape(wanted), merged)

    labels = batch + rows + columns
    check_size(equation.shape(labels))
    left, right = matrices(a, batch, rows, inner), matrices(b, batch, inner, columns)
    arithmetic = current_arithmetic()
    has_sums = inner or arithmetic.products == "rounded"
    sums = kind.matrix_sums(left, right, arithmetic) if has_sums else left * right
    return _Factor(sums.reshape(*equation.shape(labels)), labels)


@functools.lru_cache(maxsize=256)
def _cheapest_order(terms: tuple[str, ...], shapes: tuple[Shape, ...], output: str) -> list[Shape]:
    """The positions of the factors to multiply at each step; their product joins the end."""
    if len(terms) <= 2:
        return [tuple(range(len(terms)))]
    from opt_einsum import contract_path

    sizes = [tuple(max(size, 1) for size in shape) for shape in shapes]
    return list(contract_path(f"{','.join(terms)}->{output}", *sizes, shapes=True)[0])


def _exact_sums(
    factors: list[_Factor], output: str, equation: Equation, kind: AnyElement
) -> _Factor:
    terms = tuple(factor.labels for factor in factors)
    shapes = tuple(tuple(map(at_most, equation.shape(term))) for term in terms)
    for step in _cheapest_order(terms, shapes, output):
        result, *pending = [factors[i] for i in sorted(step)]
        factors = [factor for i, factor in enumerate(factors) if i not in step]
        while pending:
            other = pending.pop()
            needed = output + "".join(factor.labels for factor in factors + pending)
            result, other = (
                _summed(result, needed + other.labels),
                _summed(other, needed + result.labels),
            )
            result = _contracted(result, other, needed, equation, kind)
        factors.append(result)
    return factors[0]


def _sums_of_rounded_products(
    factors: list[_Factor], output: str, equation: Equation, kind: AnyElement
) -> _Factor:
    """Where rounding makes the order matter: from left to right, and no sum before the last."""
    result, *others = factors
    for count, other in enumerate(others, 1):
        needed = output if count == len(others) else result.labels + other.labels
        result = _contracted(result, other, needed, equation, kind)
    return result


@cached_unless_open
def _equation(text: str, shapes: tuple[Shape, ...]) -> Equation:
    with located(f"equation {text!r}"):
        return parse_equation(text, shapes)


def _channels(position: int, shape: Shape, attributes: Attributes) -> Channels | None:
    try:
        term, output = labels_of(attributes["equation"], position, len(shape))
    except (InvalidValueError, LookupError):  # the operator will say what is wrong
        return None
    summed = [axis for axis, label in enumerate(term) if label not in output]
    outputs = tuple(axis for axis, label in enumerate(term) if label in output)
    return Channels(outputs, summed[0]) if summed else None


def _along_output(divisor: Integers, term: str, output: str) -> Integers:
    """The divisors of weights' channels, in an array that broadcasts to the result."""
    values, labels = _factor(Exact(divisor), term)
    ordered = _diagonals(values, labels, "".join(x for x in output if x in labels))
    sizes = dict(zip(labels, values.shape, strict=True))
    spread: Integers = ordered.reshape(*(sizes.get(label, 1) for label in output)).numerator
    return spread


@operator(
    "Einsum",
    ROUNDED_ONCE,
    REALS,
    since=12,
    nans=nans.sums_of_products,
    factors=Factors(range(MOST_INPUTS), _channels),
)
@sample((1, 3), (3, 2), equation="ij,jk->ik", has_sums=True)
def einsum(*operands: Any, equation: str | None = None) -> AnyTensor:
    """Sums of products in Einstein's notation, as in `einsum("ij,jk->ik", a, b)`."""
    if equation is None:
        if not operands or not isinstance(operands[0], str):
            raise InvalidValueError('give the equation first, as in einsum("ij,jk->ik", a, b)')
        return _einsum(operands[0], operands[1:])
    return _einsum(equation, operands)


def _einsum(text: str, operands: Sequence[AnyTensor | Exact]) -> AnyTensor:
    shapes = tuple((x if isinstance(x, Exact) else checked(x)).shape for x in operands)
    equation = _equation(text, shapes)
    kind = element(first := like_result(None, *operands))
    if len(operands) == 1 and set(equation.terms[0]) == set(equation.output):
        return _without_repeats(first, equation.terms[0], equation.output)
    labelled = list(zip(operands, equation.terms, strict=True))
    factors = [_factor(without_divisors(x), term) for x, term in labelled]
    output = "".join(label for label in equation.output if equation.sizes[label] != 1)
    add_up = (
        _sums_of_rounded_products if current_arithmetic().products == "rounded" else _exact_sums
    )
    sums = _summed(add_up(factors, output, equation, kind), output)
    ordered = _diagonals(*sums, output).reshape(*equation.shape(equation.output))
    for x, term in labelled:
        if isinstance(x, Weights):
            ordered = divided(ordered, _along_output(x.divisor, term, equation.output))
    return rounded(ordered, first)
