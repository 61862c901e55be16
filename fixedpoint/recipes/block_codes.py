"""The 16-bit weights of a narrow product, as a function of codes of a few bits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Evicted
from fixtensor.fixedpoint.shapes import Array

_PIECE = 2**17  # codes; few enough to stay in the cache


class BlockCodes(NamedTuple):
    """A weight is (code - zero) multiplier / 2^bits, rounded with ties upward.

    Each array has a row for each output channel.
    """

    packed: Integers
    """Bytes of whole blocks, with the lowest bits first. They may still lie in their file."""
    zeros: Array
    """uint8, for each block."""
    multipliers: Array
    """int16, for each block."""
    bits: int
    block_size: int
    terms: int

    def pieces(self, multiple: int = 1) -> Iterator[tuple[slice, Array]]:
        """A multiple of so many channels at a time, and their codes by channel, block and term."""
        count = max(_PIECE // (self.terms * multiple), 1) * multiple
        for start in range(0, len(self.zeros), count):
            packed = self.packed[(channels := slice(start, start + count))].array
            fields = [packed >> i & (1 << self.bits) - 1 for i in range(0, 8, self.bits)]
            codes = np.stack(fields, -1) if self.bits < 8 else packed
            yield channels, codes.reshape(len(packed), -1, self.block_size)

    def weights_by_piece(self) -> Iterator[Array]:
        """As int16, by channel and term."""
        for channels, codes in self.pieces():
            weights = np.subtract(codes, self.zeros[channels, :, None], dtype=np.int32)
            weights *= self.multipliers[channels, :, None]
            weights += 1 << self.bits - 1
            weights >>= self.bits
            yield weights.astype(np.int16).reshape(len(codes), -1)[:, : self.terms]

    def matrix(self) -> Array:
        return np.concatenate(list(self.weights_by_piece())).T


class CodedMatrix(Integers):
    """Those weights, by term and channel. Kernels that know the codes need never form them."""

    __slots__ = ("codes",)

    def __init__(self, codes: BlockCodes) -> None:
        self._array = Evicted((codes.terms, len(codes.zeros)), np.dtype(np.int16), codes.matrix)
        self.codes, self.bits, self.memo = codes, 15, None
