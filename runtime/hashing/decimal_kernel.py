"""Spells integers in decimal, eight digits to a word. A digest is mostly this work."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fixtensor.fixedpoint.formulas.cpu.jit import Kernel, PlainSource, checked_kernel
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.shapes import Array

# Each step halves every lane of a word: a divisor, its reciprocal and that one's shift, the mask of
# the quotients, and the new lanes' width. The reciprocals are exact below 10,000 and below 100.
_HALVINGS = [(100, 10486, 20, 0x7F_0000007F, 16), (10, 103, 10, 0x000F_000F_000F_000F, 8)]


def spelled(integers: Array, most_digits: int) -> str | None:
    """None if there is no kernel to be had."""
    source = DecimalSource(words=-(-most_digits // 8))
    kernel = _kernel(source, is_portable())
    return source.spelled(kernel.call, integers) if kernel else None


@cache
def _kernel(source: "DecimalSource", build: bool) -> Kernel | None:
    return checked_kernel(source)


@dataclass(frozen=True)
class DecimalSource(PlainSource):
    """Writes `,"-12"` for each int64, whose magnitude has at most so many words of digits."""

    words: int
    array_count = 3

    def assembly(self, name: str) -> str:
        code, width = Builder.for_kernel(name, self.array_count), 64 * self.words
        (integers, text, length), (count,) = code.arrays(3), code.fields(1)
        end, wide = code.variable(WORD(0)), code.resize(WORD(0), width).type

        def append(characters: Value, kept: Value) -> None:
            """All are stored, and what follows overwrites those that are not kept."""
            code.store(characters, code.offset(text, start := code.load(end)), align=1)
            code.store(code.add(start, kept), end)

        with code.loop(count) as index:
            rest, digits = code.magnitude(value := code.word(integers, index)), wide(0)
            for place in range(self.words):
                word = code.resize(_digits(code, code.urem(rest, WORD(10**8))), width)
                digits = code.or_(code.shl(digits, wide(64)), word) if place else word
                rest = code.udiv(rest, WORD(10**8))
            first = code.cttz(code.or_(digits, wide(1 << width - 8)), code.is_nonzero(WORD(0)))
            zeros = code.and_(first, wide(-8))
            characters = code.or_(digits, wide(int.from_bytes(b"0" * (width // 8))))
            append(
                WORD(int.from_bytes(b',"-', "little")),
                code.sub(WORD(2), code.ashr(value, WORD(63))),
            )
            kept = code.lshr(code.sub(wide(width), zeros), wide(3))
            append(code.lshr(characters, zeros), code.resize(kept, 64))
            append(WORD(ord('"')), WORD(1))
        code.store(code.load(end), length)
        code.ret_void()
        return str(code.module)

    def spelled(self, call: Callable[..., None], integers: Array) -> str:
        """There is at least one, and they lie together."""
        text = np.empty(len(integers) * (4 + 8 * self.words) + 8, np.uint8)
        call(encoded([len(integers)]), None, integers, text, length := np.zeros(1, np.int64))
        return str(text[: length[0]].data, "ascii", "replace")

    def difference(self, call: Callable[..., None]) -> str:
        """Every four digits, in every place of a word; and both ends of every length."""
        ends = [10**n - 1 + step for n in range(8 * self.words + 1) for step in (0, 1)][:-1]
        spread = np.arange(10000) * sum(10000**n for n in range(2 * self.words))
        integers = np.concatenate([ends, np.negative(ends), spread], dtype=np.int64)
        expected = "".join(f',"{x}"' for x in integers.tolist())
        return "" if self.spelled(call, integers) == expected else "an integer is misspelled"


def _digits(code: Builder, number: Value) -> Value:
    """The eight digits of a number below 10^8, a byte each, with the highest in the lowest byte."""

    def halved(lanes: Value, quotients: Value, divisor: int, width: int) -> Value:
        remainders = code.sub(lanes, code.mul(quotients, WORD(divisor)))
        return code.or_(quotients, code.shl(remainders, WORD(width)))

    lanes = halved(number, code.udiv(number, WORD(10000)), 10000, 32)
    for divisor, reciprocal, shift, mask, width in _HALVINGS:
        quotients = code.and_(code.lshr(code.mul(lanes, WORD(reciprocal)), WORD(shift)), WORD(mask))
        lanes = halved(lanes, quotients, divisor, width)
    return lanes
