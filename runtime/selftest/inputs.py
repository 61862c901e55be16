"""Inputs that are the same on every machine: SHAKE-256's bytes, shaped by exact steps alone."""

import hashlib
import math

import numpy as np

from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS
from fixtensor.fixedpoint.shapes import Array, Shape


class Inputs:
    def __init__(self, seed: str) -> None:
        self._seed, self._draws = seed, 0

    def below(self, limit: int, shape: Shape) -> Array:
        """Natural numbers: int64 if the limit allows, and otherwise Python ints."""
        self._draws += 1
        count = limit.bit_length() // 63 + 1
        stream = hashlib.shake_256(f"{self._seed} {self._draws}".encode())
        data = stream.digest(8 * count * math.prod(shape))
        words = np.frombuffer(data, "<i8").reshape(count, *shape) & (2**63 - 1)
        joined = sum(word.astype(object) << 63 * i for i, word in enumerate(words[1:], 1))
        return np.asarray((words[0] + joined) % limit)

    def integers(self, bits: int, shape: Shape) -> Array:
        """Of both signs and every length up to `bits`. A third end in zeros, which makes ties."""
        magnitudes = self.below(1 << bits, shape)
        dropped, zeros = (self.below(3 * bits, shape) for _ in range(2))
        dropped, zeros = np.where(dropped <= bits, dropped, 0), np.where(zeros < bits, zeros, 0)
        return np.asarray((magnitudes >> zeros << zeros >> dropped) * self.signs(shape))

    def extremes(self, bits: int, shape: Shape) -> Array:
        """Just below 2^bits, and of one sign in each row, so that sums of products never cancel."""
        magnitudes = (1 << bits) - 1 - self.below(1 << bits // 2, shape)
        return np.asarray(magnitudes * self.signs((*shape[:-1], 1)))

    def floats(self, exponent: int, shape: Shape, bits: int = FLOAT_BITS) -> Array:
        """Magnitudes below 2^exponent, with `bits` bits at most."""
        return self.integers(bits, shape) * math.ldexp(1, exponent - bits)

    def signs(self, shape: Shape) -> Array:
        return np.where(self.below(2, shape), -1, 1)
