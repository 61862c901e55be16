"""Rounding half to even takes other steps where its numbers are short, and gives the same."""

from fractions import Fraction

import pytest

from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.rounding import round_quotient


@pytest.mark.parametrize("engine", ["interpreted", "compiled"])
@pytest.mark.parametrize("bits", [30, 31, 62, 63, 126, 127])
@pytest.mark.parametrize("divisor", [2, 1 << 16])
def test_ties_go_to_even_up_to_the_limits_of_a_word(engine, bits, divisor):
    offsets = [halves * divisor // 2 + near for halves in range(6) for near in (-1, 0, 1)]
    sizes = [size for offset in offsets for size in (offset, (1 << bits) - abs(offset))]
    numerators = [sign * size for size in sizes if size < 1 << bits for sign in (1, -1)]
    with forced_engine(engine):
        found = round_quotient(Integers.of(numerators), divisor, "half_even")
    assert found.objects().tolist() == [round(Fraction(x, divisor)) for x in numerators]


@pytest.mark.parametrize("bits", [31, 48, 49])
@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("divisor", [3, 98, 3**14 * 2, 2**30 - 1])
def test_quotients_on_and_beside_ties(compiled, bits, as_array, divisor):
    """The reciprocal of 49 is rounded so that products with it miss ties."""
    last = 2 * ((1 << bits) - 2) // divisor
    halves = [*range(4), *range(last - 3, last + 1)]
    numerators = [
        s * (n * divisor // 2 + near) for n in halves for near in (-1, 0, 1) for s in (1, -1)
    ]
    divisors = abs(Integers.of([divisor] * len(numerators))) if as_array else divisor
    found = round_quotient(Integers.of(numerators), divisors, "half_even")
    assert found.objects().tolist() == [round(Fraction(x, divisor)) for x in numerators]
