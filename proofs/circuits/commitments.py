"""A commitment to tensors: its value, and the statements that compute it in a circuit.

Each element, less the low end of its range, takes as many bits as that range needs. Elements fill
words of 253 bits in order, from the lowest bit, and none is split. The hash starts as the salt,
and becomes Poseidon(hash, words...) for each 15 words in turn.

The circuit confines each element to its range, so no two lists of elements have the same words.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.circuits.builder import ZERO, Builder, bit_lengths
from fixtensor.proofs.circuits.poseidon import FIELD, MOST_INPUTS, poseidon
from fixtensor.proofs.circuits.statements import Hashing, Linear

WORD_BITS = FIELD.prime.bit_length() - 1
_WORDS_A_HASH = MOST_INPUTS - 1


class Packing:
    """Where the elements of some tensors lie in words, given the ends of each element's range."""

    def __init__(self, ranges: Sequence[tuple[Array, Array]]) -> None:
        self.lows = [low for low, _ in ranges]
        self.starts = [0]
        """The first element of each word, and then the number of elements."""
        self.shifts = list[int]()
        used = 0
        for width in bit_lengths(_flat([high - low for low, high in ranges])).tolist():
            if used + width > WORD_BITS:
                self.starts.append(len(self.shifts))
                used = 0
            self.shifts.append(used)
            used += width
        self.starts.append(len(self.shifts))

    def words(self, tensors: Sequence[Array]) -> list[int]:
        fields = (_flat(tensors) - _flat(self.lows)) << np.array(self.shifts, object)
        return [sum(fields[start:end]) for start, end in pairwise(self.starts)]


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.asarray(array, object).ravel() for array in arrays])


def commitment_to(tensors: Sequence[Array], packing: Packing, salt: int) -> int:
    words, digest = packing.words(tensors), salt
    for start in range(0, len(words), _WORDS_A_HASH):
        digest = poseidon([digest, *words[start : start + _WORDS_A_HASH]])
    return digest


def committed(make: Builder, tensors: Sequence[Linear], packing: Packing, salt: Linear) -> Linear:
    """Add the statements of a commitment, and return its wire."""
    words = _packed(make, tensors, packing)
    whole, rest = divmod(words.shape[0], _WORDS_A_HASH)
    make.label = "hashes"
    make.comment = "Each hash takes the one before it and the next words. The salt comes first."
    hashes = make.fresh((1 + whole + bool(rest),))
    make.assign(_slice(hashes, 0, 1), salt)
    for first, count, size in (0, whole, _WORDS_A_HASH), (whole, 1, rest):
        if count and size:
            start = first * _WORDS_A_HASH
            taken = (_slice(words, start + i, count, size) for i in range(size))
            reads = _slice(hashes, first, count), *taken
            hashing = Hashing(reads, (_slice(hashes, first + 1, count),), "")
            make.blocks[-1].statements.append(hashing)
    make.label = "commitment"
    return make.stored(hashes.moved(lambda positions: positions[..., -1]))


def _packed(make: Builder, tensors: Sequence[Linear], packing: Packing) -> Linear:
    """Zeros make all words' sums equally long."""
    starts, size = np.array(packing.starts), len(packing.shifts)
    counts = np.diff(starts)[:, None]
    columns = np.arange(counts.max())
    is_padding = columns >= counts
    positions = np.where(is_padding, size + columns - counts, starts[:-1, None] + columns)
    shifts = np.array([*packing.shifts, *[0] * len(columns)], object)[positions]
    shifts = np.where(is_padding, shifts[0], shifts)  # any will do, and these repeat

    make.label, make.comment = "offsets", "How far each element lies above its range's low end."
    pairs = zip(tensors, packing.lows, strict=True)
    parts = [(x - Linear.constant(low, "low")).moved(np.ravel) for x, low in pairs]
    offsets = make.joined([*parts, ZERO.spread((int(positions.max()) + 1 - size,))], 0)
    make.label = "words"
    make.comment = (
        "The box keeps each offset within its own bits of a word, and each word below "
        f"2^{WORD_BITS}. So the words determine the elements."
    )
    factors = Linear.constant(1 << shifts, "places")
    return make.total(offsets.moved(lambda flat: flat[positions]), factors, 1)


def _slice(vector: Linear, start: int, count: int, step: int = 1) -> Linear:
    return vector.moved(lambda positions: positions[start::step][:count])
