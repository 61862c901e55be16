"""The hash Poseidon over BN254, with circomlib's parameters.

Grassi, Khovratovich, Rechberger, Roy and Schofnegger describe it in "Poseidon: A New Hash Function
for Zero-Knowledge Proof Systems" (2021), and how its constants come from a Grain LFSR.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from fixtensor.proofs.fields import FIELDS

FIELD = FIELDS["bn254"]
FULL_ROUNDS = 8
# For 1, 2, ... inputs.
_PARTIAL_ROUNDS = 56, 57, 56, 60, 60, 63, 64, 63, 60, 66, 60, 65, 70, 60, 64, 68
MOST_INPUTS = len(_PARTIAL_ROUNDS)

_REGISTER_BITS, _TAPS = 80, (0, 13, 23, 38, 51, 62)
_BITS_A_STEP = 16  # fewer than lie above the last tap, so none of them depends on another
_WARM_UP_BITS = 160


class Permutation(NamedTuple):
    width: int
    """Of the state: a zero, and then the inputs."""
    partial_rounds: int
    constants: tuple[int, ...]
    """One for each round and each element of the state."""
    matrix: tuple[int, ...]
    """Row by row."""

    @property
    def fifth_powers(self) -> int:
        return FULL_ROUNDS * self.width + self.partial_rounds


def poseidon(inputs: Sequence[int]) -> int:
    """Hash from 1 to 16 elements of the field."""
    prime, state = FIELD.prime, [0, *inputs]
    width, partial_rounds, constants, matrix = permutation(len(inputs))
    rows = [matrix[start : start + width] for start in range(0, len(matrix), width)]
    for number in range(FULL_ROUNDS + partial_rounds):
        state = [x + constants[number * width + i] for i, x in enumerate(state)]
        raised = 1 if 0 <= number - FULL_ROUNDS // 2 < partial_rounds else width
        state[:raised] = (pow(x, 5, prime) for x in state[:raised])
        state = [sum(m * x for m, x in zip(row, state, strict=True)) % prime for row in rows]
    return state[0]


@functools.cache
def permutation(inputs: int) -> Permutation:
    """Draw the constants, passing over those beyond the field, and then a Cauchy matrix."""
    prime, width, partial_rounds = FIELD.prime, inputs + 1, _PARTIAL_ROUNDS[inputs - 1]
    size = prime.bit_length()
    # A prime field, an S-box that is a power, the four sizes, and ones.
    seed = f"01{0:04b}{size:012b}{width:012b}{FULL_ROUNDS:010b}{partial_rounds:010b}"
    bits = _grain(seed.ljust(_REGISTER_BITS, "1"))
    numbers = iter(lambda: int("".join(islice(bits, size)), 2), None)
    count = (FULL_ROUNDS + partial_rounds) * width
    constants = tuple(islice((x for x in numbers if x < prime), count))
    xs, ys = list(islice(numbers, width)), list(islice(numbers, width))
    matrix = tuple(pow(x + y, -1, prime) for x in xs for y in ys)
    return Permutation(width, partial_rounds, constants, matrix)


def _grain(seed: str) -> Iterator[str]:
    """Of each pair of the register's bits, give the second if the first is 1."""
    bits = islice(_shifted_in(int(seed[::-1], 2)), _WARM_UP_BITS, None)
    return (second for first, second in zip(bits, bits, strict=True) if first == "1")


def _shifted_in(register: int) -> Iterator[str]:
    """The oldest bit of the register is its lowest."""
    while True:
        new = functools.reduce(int.__xor__, (register >> tap for tap in _TAPS))
        new &= (1 << _BITS_A_STEP) - 1
        register = register >> _BITS_A_STEP | new << _REGISTER_BITS - _BITS_A_STEP
        yield from f"{new:0{_BITS_A_STEP}b}"[::-1]
