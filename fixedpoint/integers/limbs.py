"""Cuts wide integers into limbs that NumPy and BLAS can handle exactly, and joins the results."""

from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import Ints, stored
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.shapes import DType


def limb_spacing(bits: int, count: int) -> int:
    """The spacing s at which `count` limbs of magnitude at most 2^(s - 1) cover `bits` bits."""
    return -(-(bits + 1) // count)


@formula
def split(value: Ints, count: int, spacing: int, storage: DType) -> tuple[Ints, ...]:
    """Signed limbs, lowest first. Each is a bit smaller than an unsigned one would be."""
    limbs, half = [], 1 << (spacing - 1)
    for _ in range(count - 1):
        rest = round_quotient(value, 1 << spacing, "half_up")
        limbs.append(assume_within(value - (rest << spacing), -half, half - 1))
        value = rest
    return tuple(stored(limb, storage) for limb in (*limbs, value))


@formula
def join(limbs: tuple[Ints, ...], shifts: tuple[int, ...]) -> Ints:
    columns: dict[int, Ints] = {}
    for limb, shift in zip(limbs, shifts, strict=True):
        columns[shift] = columns.get(shift, 0) + limb
    return sum(column << shift for shift, column in columns.items())
