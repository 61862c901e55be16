"""The processors' dot products, as records from which the micro-kernels are written.

An instruction multiplies four bytes of one row, or eight of each of two rows, by as many columns as
fill a vector of int32 sums. Weights are packed, and runs are counted, in steps of one or two such.
"""

from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.shapes import DType

VECTORS = 2  # of sums, across a panel
UNCARRIED_BITS = 10  # of the highest limb's sum, between runs
_BYTE_RUN = 1 << 10  # terms


class InstructionSet(NamedTuple):
    name: str
    lanes: int
    """The int32 sums in a vector."""
    accumulators: int
    """The vector registers that may hold sums; operands need the others."""
    element_bits: int
    depth: int
    """The terms of a step."""
    rows: int
    """Those that one instruction takes."""
    products_a_double: int
    """So many of a limb and a plane still take less time than one in float64."""
    intrinsic: str
    """LLVM's name for the instruction. Without one, plain instructions do the same anywhere."""
    rounded_high_product: str = ""
    """Likewise for (a b + 2^14) >> 15 in lanes of int16."""

    @property
    def emulated(self) -> "InstructionSet":
        return self._replace(intrinsic="", rounded_high_product="")

    @property
    def element(self) -> DType:
        return np.dtype(f"int{self.element_bits}")

    @property
    def step_bytes(self) -> int:
        """Of one row, or one column."""
        return self.depth * self.element_bits // 8

    @property
    def parts(self) -> int:
        """The instructions of a step. Two share one load, which spares a narrow decoder."""
        return self.step_bytes // (4 * self.rows)

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return VECTORS * self.lanes

    @property
    def has_bytes(self) -> bool:
        """Sums of products of bytes grow so slowly that they need no carries."""
        return self.element_bits == 8

    @property
    def limb_bits(self) -> int:
        """Of limbs that suit any weights."""
        return 8 if self.has_bytes else 11

    @property
    def limbs(self) -> int:
        """How many hold most activations, and go into one call."""
        return 3 if self.has_bytes else 2

    @property
    def runs_together(self) -> int:
        """How many runs may add up in int32. A carry is below 2^(32 - UNCARRIED_BITS)."""
        return (1 << 17) // _BYTE_RUN - 1 if self.has_bytes else 1 << UNCARRIED_BITS - 1

    def rows_together(self, limbs: int) -> int:
        return self.accumulators // VECTORS // limbs

    def largest_run(self, limb_bits: int) -> int:
        """Of the sum of a run's magnitudes, in a column of weights."""
        return _BYTE_RUN << 7 if self.has_bytes else largest_sum(limb_bits)

    def limb_count(self, largest: int, limb_bits: int) -> int:
        """Limbs of b bits lie in [-2^(b - 1), 2^(b - 1)), but the highest may be 2^(b - 1)."""
        count = -(-(largest.bit_length() + 1) // limb_bits)
        is_too_high = self.has_bytes and largest > 127 * ((1 << 8 * count) // 255)
        return count + is_too_high


def largest_sum(limb_bits: int) -> int:
    """Of weights whose products with a limb fit int32, beside what a carry leaves there."""
    return (1 << 32 - limb_bits) - (2 << UNCARRIED_BITS)


# Arm's 16-bit form, SMLAL, is left out: benchmarks/arm_estimates.py finds it slower than bytes.
_ALL = [
    InstructionSet(
        "AVX2",
        lanes=8,
        accumulators=12,
        element_bits=16,
        depth=2,
        rows=1,
        products_a_double=2,
        intrinsic="llvm.x86.avx2.pmadd.wd",
        rounded_high_product="llvm.x86.avx2.pmul.hr.sw",
    ),
    InstructionSet(
        "AVX-512",
        lanes=16,
        accumulators=24,
        element_bits=16,
        depth=2,
        rows=1,
        products_a_double=4,
        intrinsic="llvm.x86.avx512.pmaddw.d.512",
        rounded_high_product="llvm.x86.avx512.pmul.hr.sw.512",
    ),
    InstructionSet(
        "NEON DotProd",
        lanes=4,
        accumulators=24,
        element_bits=8,
        depth=8,
        rows=1,
        products_a_double=4,
        intrinsic="llvm.aarch64.neon.sdot.v4i32.v16i8",
    ),
    InstructionSet(
        "NEON I8MM",
        lanes=4,
        accumulators=24,
        element_bits=8,
        depth=8,
        rows=2,
        products_a_double=8,
        intrinsic="llvm.aarch64.neon.smmla.v4i32.v16i8",
    ),
]
INSTRUCTION_SETS = {each.name: each for each in _ALL}
