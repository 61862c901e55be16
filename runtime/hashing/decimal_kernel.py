"""Spells integers in decimal, eight digits to a word. A digest is mostly this work."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fixtensor.fixedpoint.formulas.cpu.jit import Kernel, PlainSource, checked_kernel
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.formulas.storage import capacity
from fixtensor.fixedpoint.shapes import Array, DType

# Each step halves every lane of a word: a divisor, its reciprocal and that one's shift, the mask of
# the quotients, and the new lanes' width. Each reciprocal is exact below its divisor's square.
_HALVINGS = [
    (10000, 109951163, 40, 0x3FFF, 32),
    (100, 10486, 20, 0x7F_0000007F, 16),
    (10, 103, 10, 0x000F_000F_000F_000F, 8),
]
_BLOCK = 256  # integers, whose digits are found in vectors before they are written one by one
_Length = ctypes.c_int64 * 1


def spelled(integers: Array) -> Array | None:
    """Return the bytes. None if an integer has over 16 digits, or there is no kernel to be had."""
    for words in (1, 2):
        source, kernel = _kernel(integers.dtype, words, is_portable())
        if kernel and (text := source.spelled(kernel.call, integers)) is not None:
            return text
    return None


@cache
def _kernel(storage: DType, words: int, build: bool) -> tuple["DecimalSource", Kernel | None]:
    return (source := DecimalSource(storage, words)), checked_kernel(source)


@dataclass(frozen=True)
class DecimalSource(PlainSource):
    """Writes `,"-12"` for each integer, and reports the length; or 0 if a magnitude has more than
    so many words of digits."""

    storage: DType
    words: int
    array_count = 2

    def assembly(self, name: str) -> str:
        code, width = Builder.for_kernel(name, self.array_count), 64 * self.words
        code.allow_wide_vectors()
        (integers, text), (count,) = code.arrays(2), code.fields(1)
        end, wide = code.variable(WORD(0)), code.resize(WORD(0), width).type
        block, largest = code.local_memory(8 * self.words * _BLOCK), code.variable(WORD(0))

        def integer(index: Value) -> Value:
            address = code.element(integers, index, self.storage.itemsize)
            return code.resize(code.read(address, self.storage, 64, is_small=False), 64)

        def append(characters: Value, kept: Value) -> None:
            """All are stored, and what follows overwrites those that are not kept."""
            code.store(characters, code.offset(text, start := code.load(end)), align=1)
            code.store(code.add(start, kept), end)

        with code.steps(WORD(0), count, _BLOCK) as start:
            size = code.extreme("<", code.sub(count, start), WORD(_BLOCK))
            with code.loop(size) as index:
                rest = code.magnitude(integer(code.add(start, index)))
                code.store(code.intrinsic("llvm.umax.i64", WORD, code.load(largest), rest), largest)
                digits = code.element(block, index, 8 * self.words)
                for place in range(self.words - 1, 0, -1):
                    lowest = _digits(code, code.urem(rest, WORD(10**8)))
                    code.store(lowest, code.element(digits, WORD(place), 8))
                    rest = code.udiv(rest, WORD(10**8))
                code.store(_digits(code, rest), digits)
            is_too_long = code.icmp_unsigned(">=", code.load(largest), WORD(10 ** (8 * self.words)))
            with code.if_then(is_too_long):
                code.ret_void()
            with code.loop(size) as index:
                digits = code.load(code.element(block, index, 8 * self.words), typ=wide, align=8)
                first = code.cttz(code.or_(digits, wide(1 << width - 8)), code.is_nonzero(WORD(1)))
                zeros = code.and_(first, wide(-8))
                characters = code.or_(digits, wide(int.from_bytes(b"0" * (width // 8))))
                sign = code.lshr(integer(code.add(start, index)), WORD(63))
                append(WORD(int.from_bytes(b',"-', "little")), code.add(WORD(2), sign))
                kept = code.lshr(code.sub(wide(width), zeros), wide(3))
                append(code.lshr(characters, zeros), code.resize(kept, 64))
                append(WORD(ord('"')), WORD(1))
        code.store(code.load(end), code.function.args[1])
        code.ret_void()
        return str(code.module)

    def spelled(self, call: Callable[..., None], integers: Array) -> Array | None:
        """There is at least one, and they lie together."""
        text, length = np.empty(len(integers) * (4 + 8 * self.words) + 8, np.uint8), _Length()
        call(encoded([len(integers)]), length, integers, text)
        return text[: length[0]] if length[0] else None

    def difference(self, call: Callable[..., None]) -> str:
        """Every four digits, in every place of a word; and both ends of every length."""
        (least, most), limit = capacity(self.storage), 10 ** (8 * self.words)
        ends = [10**n - 1 + step for n in range(8 * self.words + 1) for step in (0, 1)][:-1]
        spread = np.arange(10000) * sum(10000**n for n in range(2 * self.words))
        wanted = np.concatenate([ends, np.negative(ends), spread, spread // 10000 * 10000 + 9999])
        integers = wanted[abs(wanted) <= most].astype(self.storage)
        text = self.spelled(call, integers)
        if text is None or text.tobytes() != b"".join(b',"%d"' % x for x in integers.tolist()):
            return "an integer is misspelled"
        for x in (least, -limit, limit, most) if limit <= most else ():
            if (
                self.spelled(call, np.array([*[0] * _BLOCK, x, *[0] * 99], self.storage))
                is not None
            ):
                return "a long integer is cut short"
        return ""


def _digits(code: Builder, number: Value) -> Value:
    """The eight digits of a number below 10^8, a byte each, with the highest in the lowest byte."""
    lanes = number
    for divisor, reciprocal, shift, mask, width in _HALVINGS:
        quotients = code.and_(code.lshr(code.mul(lanes, WORD(reciprocal)), WORD(shift)), WORD(mask))
        remainders = code.sub(lanes, code.mul(quotients, WORD(divisor)))
        lanes = code.or_(quotients, code.shl(remainders, WORD(width)))
    return lanes
