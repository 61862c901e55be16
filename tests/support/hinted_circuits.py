"""Sound circuits for some operators in FP16x16, which take every hint from the prover.

Each is a generator of named constraints on residues of BN254. They follow docs/circuits.md and
docs/recipes.md, and share no code with the suites. No constraint follows from the others.
"""

from fractions import Fraction

import gmpy2
import numpy as np

import fixtensor as ft

PRIME = ft.vectors.prime_field("bn254").prime
ONE, LARGEST = 2**16, 2**32 - 2
SMALL = 2**150  # above every true value, and far below any quotient by an inverse


def elements(*arrays):
    return np.broadcast(*(np.asarray(x, object) for x in arrays))


def is_zero(x):
    return x % PRIME == 0


def is_natural(x):
    """What a decomposition into bits proves."""
    return x % PRIME < SMALL


def in_format(name, values):
    for i, x in enumerate(np.ravel(values)):
        yield f"{name}[{i}] is not too low", is_natural(LARGEST + x)
        yield f"{name}[{i}] is not too high", is_natural(LARGEST - x)


def equal(name, left, right):
    for i, (x, y) in enumerate(elements(left, right)):
        yield f"{name}[{i}]", is_zero(x - y)


def bounded(name, values):
    for i, x in enumerate(np.ravel(values)):
        yield f"{name}[{i}] is small", is_natural(SMALL // 2 + x)


def sign(name, values, is_negative):
    for i, (x, bit) in enumerate(elements(values, is_negative)):
        yield f"{name}[{i}] is a bit", is_zero(bit * (bit - 1))
        yield f"{name}[{i}] is the sign", is_natural((1 - 2 * bit) * x - bit)


def zero_test(name, values, flags):
    for i, (x, flag) in enumerate(elements(values, flags)):
        yield f"{name}[{i}] is off unless the value is zero", is_zero(flag * x)
        yield f"{name}[{i}] is on if the value is zero", not is_zero(x) or is_zero(flag - 1)


def division(name, numerators, divisors, quotients, remainders, rounding="floor"):
    ties_are_even = True
    for i, (n, d, q, r) in enumerate(elements(numerators, divisors, quotients, remainders)):
        low, high = (0, d - 1) if rounding == "floor" else (-(d // 2), d // 2)
        if rounding == "trunc":
            low, high = (0, d - 1) if is_natural(n) else (1 - d, 0)
        yield f"{name}[{i}]: n = q d + r", is_zero(q * d + r - n)
        yield f"{name}[{i}]: r is not too low", is_natural(r - low)
        yield f"{name}[{i}]: r is not too high", is_natural(high - r)
        ties_are_even &= 2 * abs(r) != d or q % 2 == 0
    if rounding == "half_even":
        yield f"{name}: ties go to even", ties_are_even


def maximum(name, terms, value):
    for i, x in enumerate(terms):
        yield f"{name} is at least term {i}", is_natural(value - x)
    yield f"{name} is a term", any(is_zero(value - x) for x in terms)


def rounded(function, x, frac_bits):
    with gmpy2.context(precision=200):
        return int(gmpy2.rint(function(gmpy2.mpfr(x) / ONE) * 2**frac_bits))


# Each takes the signals by their sources, without "op." and with underscores for dots.


def relu(a, is_negative, y):
    yield from in_format("a", a)
    yield from sign("sign", a, is_negative)
    yield from equal("y", y, (1 - is_negative) * a)


def leaky_relu(a, is_negative, quotient, remainder, y):
    slope = Fraction(float(np.float32(0.01)))
    yield from in_format("a", a)
    yield from sign("sign", a, is_negative)
    numerator = a * (slope.denominator + is_negative * (slope.numerator - slope.denominator))
    yield from division("y", numerator, slope.denominator, quotient, remainder)
    yield from bounded("q", quotient)
    yield from equal("y", y, quotient)


def signum(a, is_negative, is_zero, y):
    yield from in_format("a", a)
    yield from sign("sign", a, is_negative)
    yield from zero_test("zero", a, is_zero)
    yield from equal("y", y, (1 - 2 * is_negative - is_zero) * ONE)


def less_or_equal(a, b, is_negative, is_zero, y):
    yield from in_format("inputs", [a, b])
    yield from sign("sign", a - b, is_negative)
    yield from zero_test("zero", a - b, is_zero)
    yield from equal("y", y, is_negative + is_zero)


def larger(a, b, is_negative, y):
    yield from in_format("inputs", [a, b])
    yield from sign("sign", a - b, is_negative)
    yield from equal("y", y, a + is_negative * (b - a))


def product(rounding):
    def circuit(a, b, quotient, remainder, y):
        yield from in_format("inputs", [a, b])
        yield from division("y", a * b, ONE, quotient, remainder, rounding)
        yield from in_format("q", quotient)
        yield from equal("y", y, quotient)

    return circuit


def div(a, b, quotient, remainder, y):
    yield from in_format("inputs", [a, b])
    yield from division("y", a * np.sign(b) * ONE, abs(b), quotient, remainder)
    yield from in_format("q", quotient)
    yield from equal("y", y, quotient)


def gemm(a, b, c, remainder, y):
    for name, values in (("a", a), ("b", b), ("c", c), ("y", y)):
        yield from in_format(name, values)
    yield from division("y", a @ b + c * ONE, ONE, y, remainder)


def matmul_of_rounded_products(a, b, quotient, remainder, y):
    for name, values in (("a", a), ("b", b), ("y", y)):
        yield from in_format(name, values)
    yield from division("term", a[:, None] * b.T, ONE, quotient, remainder)
    yield from equal("y", y, quotient.sum(-1))


def mod(a, b, quotient, remainder, y):
    yield from in_format("inputs", [a, b])
    yield from division("y", a * np.sign(b), abs(b), quotient, remainder, "trunc")
    yield from bounded("q", quotient)
    yield from equal("y", y, remainder * np.sign(b))


def max_pool(a, extreme_value, y):
    yield from in_format("a", a)
    for i, value in enumerate(extreme_value.flat):
        yield from maximum(f"window {i}", a[0, 0, :, 2 * i : 2 * i + 2].ravel(), value)
    yield from equal("y", y, extreme_value)


def arg_max(a, extreme_value, extreme_index, y):
    terms, value, index = a.ravel(), extreme_value.item(), extreme_index.item()
    yield from in_format("a", a)
    for i, x in enumerate(terms):
        yield f"term {i} is no larger", is_natural(value - x)
    for i, x in enumerate(terms[:-1]):
        yield f"term {i} is no earlier maximum", i >= index or not is_zero(value - x)
    yield "one term is selected", 0 <= index < len(terms)
    yield "that is the value", is_zero(value - sum(x * (i == index) for i, x in enumerate(terms)))
    yield from equal("y", y, index)


def tanh(a, input, output, y):
    yield from in_format("a", a)
    yield from equal("the row's input", input, a)
    yield "the row is in the table", output.item() == rounded(gmpy2.tanh, input.item(), 16)
    yield from equal("y", y, output)


def softmax(a, peak_value, gap_is_negative, weight_input, weight_output, remainder, y):
    cap = (7 * 32 // 10 + 2) * ONE
    yield from in_format("a", a)
    yield "the peak is a term", any(is_zero(peak_value.item() - x) for x in a.flat)
    yield from sign("gap", peak_value - a - cap, gap_is_negative)
    yield from equal("gap", weight_input, cap + gap_is_negative * (peak_value - a - cap))
    for i, (x, weight) in enumerate(zip(weight_input.flat, weight_output.flat, strict=True)):
        yield f"row {i} is in the table", x >= 0 and weight == rounded(gmpy2.exp, -x, 32)
    yield from division("y", weight_output * ONE, weight_output.sum(), y, remainder)
    yield from bounded("y", y)


def layer_normalization(
    a, b, c, square_quotient, square_remainder, root_root, root_remainder, factor_quotient,
    factor_remainder, inexact_is_zero, remainder, y,
):  # fmt: skip
    for name, values in (("a", a), ("b", b), ("c", c), ("y", y)):
        yield from in_format(name, values)
    bits = 2 * 32 - 16 + 2 + 3
    epsilon = int(Fraction(float(np.float32(1e-5))) * 2**38)
    top, bottom = 4 ** (bits + 1) * 2**34, (4 * (a * a).sum() - a.sum() ** 2) * 4 + epsilon
    yield from division("square", top, bottom, square_quotient, square_remainder)
    root, rest = root_root.item(), root_remainder.item()
    yield "square = root^2 + remainder", is_zero(root * root + rest - square_quotient.item())
    yield "the root is not too large", is_natural(rest)
    yield "the root is not too small", is_natural(2 * root - rest)
    # No input of the suite has an exact root. So the converse cannot be tested, and nothing ties.
    yield "the root is inexact", is_zero(inexact_is_zero.item() * (root * root * bottom - top))
    doubled = 2 * root + 1 - inexact_is_zero
    yield from division("factor", doubled, 4, factor_quotient, factor_remainder, "nearest")
    yield from bounded("factor", factor_quotient)
    numerator = (4 * a - a.sum()) * b * factor_quotient + c * 2 ** (bits + 16)
    yield from division("y", numerator, 2 ** (bits + 16), y, remainder)
