"""Division and square roots for compiled kernels: a float guess, then an integer correction.

An estimate is the float result rounded to a whole number. Each operand reaches float64 with a
relative error below 3 * 2^-53, and the float steps add at most 2 * 2^-53. So an estimate of at most
2^48 is less than 4/5 from the truth, even if a numerator's dropped bits move it by 2^-8.
"""

from fixtensor.fixedpoint.formulas.floats import Float
from fixtensor.fixedpoint.formulas.formula import Lowerings
from fixtensor.fixedpoint.formulas.symbol import Symbol, at_least, exponent_of, lift, narrow, select

SHORT_NUMERATOR_BITS = _DIGIT_BITS = 48
_LOW_BITS = 30  # times a 32-bit mantissa, with room for an offset


def _nearest_quotient(numerator: Symbol, divisor: Symbol, shift: int, bits: int) -> Symbol:
    """Estimate a numerator over a divisor and over 2^shift."""
    factor = Float.of(divisor).reciprocal() * Float.power_of_two(lift(-shift))
    return (Float.of(numerator) * factor).nearest(min(bits, _DIGIT_BITS))


def _leading(value: Symbol, idle_bits: int) -> tuple[Symbol, int]:
    """Take a value's top word and its place, if only idle bits lie below. A word converts fast."""
    cut = value.bits - 62
    return (value >> cut, cut) if value.width > 64 and cut <= idle_bits else (value, 0)


def _division(numerator: Symbol, divisor: Symbol) -> tuple[Symbol, Symbol]:
    """A short quotient needs no correction. The floor of n / d is the integer nearest to
    (2n + 1 - d) / 2d. That lies 1 / 2d from any tie, which is more than two roundings move it."""
    if max(numerator.bits, divisor.bits) > SHORT_NUMERATOR_BITS:
        return _long_division(numerator, divisor)
    bits = (max(-numerator.low, numerator.high) // divisor.low).bit_length()
    doubled = Float.of(numerator) * 2.0 + Float.of(1 - divisor)
    quotient = (doubled * (Float.of(divisor).reciprocal() * 0.5)).nearest(bits)
    return quotient, narrow(numerator - quotient * divisor, 0, divisor.high - 1)


def nearest_in_floats(numerator: Symbol, divisor: Symbol) -> Symbol:
    """Round a quotient of short integers half to even, as a float division leaves it.

    That gives a tie exactly. Any other quotient lies 1 / 2d or more from a tie, and moves by at
    most 2^-53 n / d.
    """
    return (Float.of(numerator) / Float.of(divisor)).nearest(numerator.bits)


def _long_division(numerator: Symbol, divisor: Symbol) -> tuple[Symbol, Symbol]:
    """In signed 48-bit digits; each leaves |remainder| < divisor << shift."""
    octave = divisor.low.bit_length() - 1
    bottom, bottom_cut = _leading(divisor, octave - 53)
    quotient_bits = (max(-numerator.low, numerator.high) // divisor.low).bit_length()
    quotient, remainder = lift(0), numerator
    for shift in reversed(range(0, max(quotient_bits, 1), _DIGIT_BITS)):
        top, top_cut = _leading(remainder, octave + shift - 8)
        digit = _nearest_quotient(top, bottom, shift + bottom_cut - top_cut, quotient_bits - shift)
        quotient += digit << shift
        limit = divisor.high << shift
        remainder = narrow(remainder - (digit * divisor << shift), -limit, limit)
    is_over = remainder < 0
    return quotient - is_over, remainder + select(is_over, divisor, 0)


def _square_root(square: Symbol) -> Symbol:
    root_bits = (square.bits + 1) // 2
    if root_bits <= _DIGIT_BITS:
        root = Float.of(square).root().nearest(root_bits)
    else:
        # Start just above the root with 45 good bits; each Newton step doubles them.
        dropped = at_least(square.bit_length() - (2 * _DIGIT_BITS - 1), 0) >> 1
        leading = narrow(square >> 2 * dropped, 0, (1 << 2 * _DIGIT_BITS) - 1)
        root = (_square_root(leading) + 1) << dropped
        good_bits = _DIGIT_BITS - 3
        while good_bits <= root_bits:
            root = narrow(root, 0, 2 << root_bits)
            root = (root + narrow(square // root, 0, 2 << root_bits)) >> 1
            good_bits *= 2
    return root - (root * root > square)


def cheaper_ratio(numerator: Symbol, divisor: Symbol | int) -> tuple[Symbol, Symbol | int]:
    """A ratio that rounds alike. Shifts that differ, as those of channels do, are evened out if a
    word has room, since one shift to the left costs less than a rounding's varying masks."""
    if isinstance(divisor, int):
        return _narrower_ratio(numerator, divisor)
    exponent = exponent_of(divisor)
    if isinstance(exponent, Symbol) and exponent.high > 0 and numerator.width == 64:
        top = numerator << exponent.high - exponent
        if top.bits < 63 and exponent.high < 63:
            return top, 1 << exponent.high
    return numerator, divisor


def _narrower_ratio(numerator: Symbol, divisor: int) -> tuple[Symbol, int]:
    """A ratio that rounds as a * b + c over a power of two does, within one word if that can be.

    The wider factor is cut in two, and the bits below two guard bits fold into the last one. Real
    networks need it: a nearly dead channel has a gain in the hundreds.
    """
    cut = min(_LOW_BITS, divisor.bit_length() - 3)
    is_line = numerator.op == "add" and numerator.args[0].op == "mul"
    if numerator.width > 64 and is_line and divisor.bit_count() == 1 and cut > 0:
        product, offset = numerator.args
        short, long = sorted(product.args, key=lambda factor: factor.bits)
        high, low = divmod(long, 1 << cut)
        carry, rest = divmod(lower := short * low + offset, 1 << cut)
        upper = short * high + carry
        if max(lower.width, upper.width, long.width) <= 64:
            return upper | (rest != 0), divisor >> cut
    return numerator, divisor


LOWERINGS: Lowerings = {
    "floordiv": lambda *operands: _division(*operands)[0],
    "remainder": lambda *operands: _division(*operands)[1],
    "isqrt": _square_root,
}
