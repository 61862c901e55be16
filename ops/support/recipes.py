"""What recipes of many steps share: their working precision, and the format of their result."""

from functools import cache
from typing import Any, cast

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula, fitted, unbounded
from fixtensor.fixedpoint.mantissas.infinities import forbid_infinity, split_infinities
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs, named
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.rationals.roots import over_root
from fixtensor.fixedpoint.recipes.softmax import EXTRA_BITS
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import computed, element, fixed_format_of, mantissas
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

# A state that feeds on itself can double its length at every step, so it needs some end.
_MOST_STATE_BITS = 256


def working_bits(fixed: type[Fixed]) -> int:
    return fixed.frac_bits + EXTRA_BITS


def is_fixed(value: AnyTensor) -> bool:
    return isinstance(element(value), FixedElement)


def format_among(first: Any, *others: Any, default: type[Fixed] | None = None) -> type[Fixed]:
    """The format that the fixed-point tensors among these share. With no default, all must be."""
    tensors = [value for value in (first, *others) if isinstance(value, Tensor)]
    if default is None:
        fixed_format_of(first)
    elif not (tensors := [tensor for tensor in tensors if is_fixed(tensor)]):
        return default
    shared: type[Fixed] = element(*tensors).dtype
    return shared


@cache
def zero_of(fixed: type[Fixed]) -> AnyTensor:
    """A tensor to stand as `like`, where no input has the result's format."""
    return Tensor(0, fixed)


def like_result(fixed: type[Fixed] | None, *operands: Any) -> AnyTensor:
    """A tensor to stand as `like`. With `fixed`, fixed-point operands may be in any formats."""
    first, *others = [x for x in operands if not isinstance(x, Exact | None)] or operands
    tensors = [x for x in (first, *others) if isinstance(x, Tensor)]
    if fixed is None or not isinstance(first, Tensor) or not all(map(is_fixed, tensors)):
        element(first, *others)
        return cast(AnyTensor, first)
    return zero_of(fixed)


def masked_values(x: AnyTensor) -> tuple[Exact, Integers | None]:
    """The values, zero for minus infinity, and which are finite; None if all are."""
    fmt = fixed_format_of(x)
    finite, signs = split_infinities(mantissas(x), fmt, current_arithmetic())
    if isinstance(signs, int):
        return Exact(finite, fmt.one), None
    forbid_infinity(signs > 0, "weigh infinity")
    return Exact(finite, fmt.one), _is_finite(signs)


@formula
def _is_finite(infinity_signs: Ints) -> Ints:
    return named("finite", infinity_signs == 0)


def over_norm(formula: ExactFormula, *operands: Any, like: AnyTensor) -> AnyTensor:
    """As `computed`, for elements over their vector's norm. A proof is told their bound."""
    if not is_recorded_for_proofs(*operands):
        return computed(formula, *operands, like=like)
    fmt, arithmetic = fixed_format_of(like), current_arithmetic()
    results = unbounded(formula, operands, fmt.frac_bits, arithmetic.rounding)
    why = "no element's magnitude exceeds its vector's norm"
    return wrap(
        element(like), fitted(assume_within(results, -fmt.one, fmt.one, why), fmt, arithmetic)
    )


def over_length(x: Exact, squares: Exact, like: AnyTensor) -> AnyTensor:
    """Divide elements by the root of their vector's sum of squares, unless that is zero."""
    is_recorded = x.numerator.recorder is not None
    return over_norm(_over_length, x, squares, like.dtype.frac_bits, is_recorded, like=like)


def _over_length(x: Exact, squares: Exact, frac_bits: int, is_recorded: bool) -> Exact:
    # A kernel needs to know the sign to have a filter, but stored traces have a hint that tests it.
    squares = squares if is_recorded else abs(squares)
    return over_root(x, choose(squares == 0, 1, squares), frac_bits)


def zeros(*shape: int) -> Exact:
    return Exact(Integers(np.zeros(shape, np.int32), 0))


def carried(state: Exact, bits: int) -> Exact:
    """A recurrence's state, rounded for the next step."""
    state = state.quantized(bits)
    if is_recorded_for_proofs(state):
        limit = (1 << (bits + _MOST_STATE_BITS)) - 1
        held = state.numerator.recorder.checked(state.numerator, -limit, limit, RangeError)
        return Exact(held, state.denominator)
    if state.numerator.bits > bits + _MOST_STATE_BITS:
        raise RangeError(
            f"the recurrent state grows beyond 2^{_MOST_STATE_BITS}, and overflows every format; "
            "scale the weights or the data"
        )
    return state
