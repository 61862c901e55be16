"""Small unsigned codes packed into words, lowest bit first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.scalar import FP16x16
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.registry import EXACT, INTEGERS, operator
from fixtensor.ops.support.arguments import IntList, dtype_of, one_int
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = ["pack", "unpack"]

_WORDS: dict[str, np.dtype[Any]] = {"uint8": np.dtype("<u1"), "uint32": np.dtype("<u4")}


@dataclass(frozen=True)
class _Grouping:
    """`size` codes are the digits, lowest first, of one number in base `radix`."""

    radix: int
    size: int

    @property
    def width(self) -> int:
        return int(self.radix**self.size - 1).bit_length()

    @property
    def powers(self) -> Array:
        return self.radix ** np.arange(self.size, dtype=np.int64)

    def groups(self, count: int) -> int:
        return -(-count // self.size)

    def words(self, count: int, word: np.dtype[Any]) -> int:
        return -(-self.groups(count) * self.width // (8 * word.itemsize))


def _grouping(bits: int | None, radix: int | None, size: int | None) -> _Grouping:
    if bits is not None and 1 <= bits <= 8 and radix is None and size is None:
        return _Grouping(1 << bits, 1)
    if (
        bits is None
        and radix
        and size
        and 2 <= radix <= 256
        and 0 < size < 63
        and radix**size < 2**63
    ):
        return _Grouping(radix, size)
    raise InvalidValueError(
        "give either bits from 1 to 8, or a radix from 2 to 256 and a group_size with "
        "radix^group_size below 2^63"
    )


def _word(name: str) -> np.dtype[Any]:
    if name not in _WORDS:
        raise InvalidTypeError(f"packed words are uint8 or uint32, not {name}")
    return _WORDS[name]


def _zero_filled(rows: Array, length: int) -> Array:
    zeros = np.zeros((*rows.shape[:-1], length - rows.shape[-1]), rows.dtype)
    return np.concatenate([rows, zeros], axis=-1)


def _to_bits(numbers: Array, width: int) -> Array:
    """The lowest `width` bits of each little-endian number, run together along the last axis."""
    octets = np.ascontiguousarray(numbers).reshape(-1, 1).view(np.uint8)
    bits = np.unpackbits(octets, axis=-1, count=width, bitorder="little")
    return bits.reshape(*numbers.shape[:-1], numbers.shape[-1] * width)


def _from_bits(bits: Array, count: int, width: int, word: np.dtype[Any]) -> Array:
    """The inverse of `_to_bits`."""
    fields = bits.reshape(-1, width)
    octets = _zero_filled(np.packbits(fields, axis=-1, bitorder="little"), word.itemsize)
    return octets.view(word).reshape(*bits.shape[:-1], count).astype(word.newbyteorder("="))


@operator("Pack", EXACT, INTEGERS, since=29)
def pack(
    x: AnyTensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: Any = np.uint8,
    radix: int | None = None,
) -> AnyTensor:
    """Pack uint8 codes of `bits` bits, or groups of digits in base `radix`, along an axis."""
    grouping = _grouping(bits, radix, group_size)
    word = _word(element_of(dtype_of(output_type, FP16x16)).name)
    if element(x).name != "uint8":
        raise element(x).lacks("Pack")
    codes = np.moveaxis(x.raw, normalized_axis(axis, x.ndim), -1)
    if (largest := int(codes.max(initial=0))) >= grouping.radix:
        raise InvalidValueError(
            f"the code {largest} does not fit; all must be below {grouping.radix}"
        )
    *outer, count = codes.shape
    groups, words = grouping.groups(count), grouping.words(count, word)
    digits = _zero_filled(codes, groups * grouping.size).reshape(*outer, groups, grouping.size)
    stream = _to_bits((digits @ grouping.powers).astype("<i8"), grouping.width)
    word_bits = 8 * word.itemsize
    packed = _from_bits(_zero_filled(stream, words * word_bits), words, word_bits, word)
    return Tensor(np.moveaxis(packed, -1, axis))


@operator("Unpack", EXACT, INTEGERS, since=29)
def unpack(
    x: AnyTensor,
    count: IntList,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> AnyTensor:
    """The `count` uint8 codes that `pack` put along an axis."""
    grouping, word = _grouping(bits, radix, group_size), _word(element(x).name)
    packed, length = np.moveaxis(x.raw, normalized_axis(axis, x.ndim), -1), one_int(count, "count")
    *outer, words = packed.shape
    if length < 0 or words != grouping.words(length, word):
        raise InvalidValueError(f"{words} words are not the packing of {length} codes")
    groups = grouping.groups(length)
    stream = _to_bits(packed.astype(word), 8 * word.itemsize)[..., : groups * grouping.width]
    numbers = _from_bits(stream, groups, grouping.width, np.dtype("<i8"))
    if (largest := int(numbers.max(initial=0))) >= grouping.radix**grouping.size:
        raise InvalidValueError(f"{largest} is no group of {grouping.size} digits in base {radix}")
    digits = (numbers[..., None] // grouping.powers % grouping.radix).astype(np.uint8)
    codes = digits.reshape(*outer, groups * grouping.size)[..., :length]
    return Tensor(np.moveaxis(codes, -1, axis))
