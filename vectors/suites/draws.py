"""Seeded integers that depend on SHAKE-256 alone, so that no library's release can change them."""

import hashlib


class Draws:
    """Draw n is SHAKE-256 of the text "SEED/n", read as a big-endian integer."""

    def __init__(self, seed: str) -> None:
        self._seed, self._count = seed, 0

    def below(self, limit: int) -> int:
        # Eight spare bytes put the bias of the reduction below 2^-64.
        stream = hashlib.shake_256(f"{self._seed}/{self._count}".encode())
        self._count += 1
        return int.from_bytes(stream.digest(limit.bit_length() // 8 + 9), "big") % limit

    def within(self, magnitude: int) -> int:
        return self.below(2 * magnitude + 1) - magnitude
