"""Decimals in bulk, to mantissas and from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Rounding, is_to_nearest
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.rationals.floats import parsed_floats
from fixtensor.fixedpoint.shapes import Array

_MOST_HALVES = 2.0**52  # every whole number up to here is a float


def filtered(
    numbers: list[Any], frac_bits: int, rounding: Rounding, least: float
) -> tuple[Array, Array]:
    """Round numbers or their texts by way of floats. Give the mantissas, and which are in doubt.

    Python finds the nearest float, which never carries a number across another float. So one that
    does not land on a boundary of the rounding lies on the side of it where it lands. Numbers below
    `least` are left in doubt too. It needs the default float mode.
    """
    floats = parsed_floats(numbers)
    is_usual = (np.abs(floats) < _MOST_HALVES / (2 << frac_bits)) & (floats >= least)
    if not is_usual.any():
        return np.zeros(len(numbers), np.int64), ~is_usual
    halves = np.where(is_usual, floats, 0) * 2.0 ** (frac_bits + 1)
    below = np.floor(halves).astype(np.int64)
    is_on_boundary = (below == halves) & (below & 1 == is_to_nearest(rounding))
    mantissas = round_quotient(Integers.of(2 * below + 1), 4, rounding)
    return mantissas.stored_as(np.dtype(np.int64)), is_on_boundary | ~is_usual


def special_values(fmt: Format) -> dict[int, float]:
    return {fmt.infinity: np.inf, -fmt.infinity: -np.inf, fmt.nan: np.nan}


def exact_decimals(mantissas: Iterable[int], fmt: Format) -> list[str]:
    """Spell each value in full, with at least one digit after the point."""
    bits, mask, specials = fmt.frac_bits, fmt.one - 1, special_values(fmt)
    fives = 5**bits  # n / 2^bits is n 5^bits / 10^bits
    return [
        str(specials[x])
        if x in specials
        else f"{'-' if x < 0 else ''}{abs(x) >> bits}."
        f"{str((abs(x) & mask) * fives).zfill(bits).rstrip('0') or '0'}"
        for x in mantissas
    ]


def shortest_decimal(mantissa: int, fmt: Format) -> str:
    """Find the shortest decimal whose nearest mantissa is this one."""
    if (special := special_values(fmt).get(mantissa)) is not None:
        return str(special)
    for places in range(fmt.frac_bits + 1):
        scaled = abs(mantissa) * 10**places
        digits = round_quotient(scaled, fmt.one, "half_even")
        if 2 * abs(digits * fmt.one - scaled) < 10**places:
            break
    whole, fraction = divmod(digits, 10**places)
    return f"{'-' if mantissa < 0 else ''}{whole}.{fraction:0{places}}"
