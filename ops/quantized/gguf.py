"""Weights in GGUF's packed blocks.

A decoder takes blocks of bytes, one a row, and returns terms to add up. A term is a float scale for
each block, or each part of one, and the integers that it multiplies.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.registry import INTEGERS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import int_list
from fixtensor.ops.support.recipes import zero_of
from fixtensor.tensor.operands import element, rounded
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["dequantize_packed"]

Terms: TypeAlias = list[tuple[Array, Array]]

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_TWICE_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel()


def _field(blocks: Array, start: int, dtype: str, count: int = 1) -> Array:
    return blocks[:, start : start + count * np.dtype(dtype).itemsize].copy().view(dtype)


def _half(blocks: Array, start: int = 0) -> Array:
    return _field(blocks, start, "<f2")


def _codes(blocks: Array, start: int, end: int, bits: int, run: int) -> Array:
    """Each run of bytes gives the lowest `bits` of them all, then the next lowest, and so on."""
    runs = blocks[:, start:end].reshape(len(blocks), -1, 1, run).astype(np.int32)
    planes = (runs >> np.arange(0, 8, bits, dtype=np.int32)[:, None]) & ((1 << bits) - 1)
    return planes.reshape(len(blocks), -1)


def _by_parts(factors: Array, codes: Array) -> Array:
    products: Array = factors.repeat(codes.shape[1] // factors.shape[1], axis=1) * codes
    return products


def _five_bits(blocks: Array, start: int) -> Array:
    high = _codes(blocks, start, start + 4, 1, 1)
    codes: Array = _codes(blocks, start + 4, start + 20, 4, 16) + 16 * high
    return codes


def _with_minimum(blocks: Array, codes: Array) -> Terms:
    return [(_half(blocks), codes), (_half(blocks, 2), np.ones_like(codes))]


def _with_minima(blocks: Array, start: int, scales: Array, minima: Array, codes: Array) -> Terms:
    return [
        (_half(blocks, start), _by_parts(scales, codes)),
        (_half(blocks, start + 2), _by_parts(minima, np.full_like(codes, -1))),
    ]


def _with_six_bit_scales(blocks: Array, codes: Array) -> Terms:
    first, second, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([first & 63, (rest & 15) + 16 * (first >> 6)])
    minima = np.hstack([second & 63, (rest >> 4) + 16 * (second >> 6)])
    return _with_minima(blocks, 0, scales, minima, codes)


def _q2_k(blocks: Array) -> Terms:
    factors = blocks[:, :16]
    return _with_minima(blocks, 80, factors & 15, factors >> 4, _codes(blocks, 16, 80, 2, 32))


def _q3_k(blocks: Array) -> Terms:
    scales = _codes(blocks, 96, 104, 4, 8) + 16 * _codes(blocks, 104, 108, 2, 4) - 32
    codes = _codes(blocks, 32, 96, 2, 32) + 4 * _codes(blocks, 0, 32, 1, 32) - 4
    return [(_half(blocks, 108), _by_parts(scales, codes))]


def _q5_k(blocks: Array) -> Terms:
    codes = _codes(blocks, 48, 176, 4, 32) + 16 * _codes(blocks, 16, 48, 1, 32)
    return _with_six_bit_scales(blocks, codes)


def _q6_k(blocks: Array) -> Terms:
    codes = _codes(blocks, 0, 128, 4, 64) + 16 * _codes(blocks, 128, 192, 2, 32) - 32
    return [(_half(blocks, 208), _by_parts(_field(blocks, 192, "i1", 16), codes))]


def _iq4_xs(blocks: Array) -> Terms:
    scales = _codes(blocks, 4, 8, 4, 1) + 16 * _codes(blocks, 2, 4, 2, 1) - 32
    return [(_half(blocks), _by_parts(scales, _NONLINEAR[_codes(blocks, 8, 136, 4, 16)]))]


def _tq1_0(blocks: Array) -> Terms:
    """A byte is a fraction of 256 whose leading digits in base 3 are codes."""
    runs = ((blocks[:, :32], 5), (blocks[:, 32:48], 5), (blocks[:, 48:52], 4))
    shifted = [run.astype(np.int32) * 3**digit for run, digits in runs for digit in range(digits)]
    return [(_half(blocks, 52), np.hstack(shifted) % 256 * 3 // 256 - 1)]


def _mxfp4(blocks: Array) -> Terms:
    halved_scales = np.ldexp(1.0, blocks[:, :1].astype(np.int32) - 128)
    return [(halved_scales, _TWICE_FLOAT4[_codes(blocks, 1, 17, 4, 16)])]


def _nvfp4(blocks: Array) -> Terms:
    """Four unsigned E4M3 scales, of which NaN counts as zero."""
    patterns = blocks[:, :4].astype(np.int32)
    exponents = patterns >> 3 & 15
    significands = np.where(patterns == 127, 0, (patterns & 7) + 8 * (exponents > 0))
    scales = np.ldexp(significands.astype(np.float64), np.where(exponents, exponents - 11, -10))
    return [(scales.repeat(16, axis=1), _TWICE_FLOAT4[_codes(blocks, 4, 36, 4, 8)])]


class _BlockFormat(NamedTuple):
    elements: int
    size: int
    decode: Callable[[Array], Terms]


_LAYOUTS = {
    "gguf:q1_0": _BlockFormat(128, 18, lambda b: [(_half(b), 2 * _codes(b, 2, 18, 1, 1) - 1)]),
    "gguf:q2_0": _BlockFormat(64, 18, lambda b: [(_half(b), _codes(b, 2, 18, 2, 1) - 1)]),
    "gguf:q4_0": _BlockFormat(32, 18, lambda b: [(_half(b), _codes(b, 2, 18, 4, 16) - 8)]),
    "gguf:q4_1": _BlockFormat(32, 20, lambda b: _with_minimum(b, _codes(b, 4, 20, 4, 16))),
    "gguf:q5_0": _BlockFormat(32, 22, lambda b: [(_half(b), _five_bits(b, 2) - 16)]),
    "gguf:q5_1": _BlockFormat(32, 24, lambda b: _with_minimum(b, _five_bits(b, 4))),
    "gguf:q8_0": _BlockFormat(32, 34, lambda b: [(_half(b), _field(b, 2, "i1", 32))]),
    "gguf:q8_1": _BlockFormat(32, 36, lambda b: [(_half(b), _field(b, 4, "i1", 32))]),
    "gguf:q2_k": _BlockFormat(256, 84, _q2_k),
    "gguf:q3_k": _BlockFormat(256, 110, _q3_k),
    "gguf:q4_k": _BlockFormat(
        256, 144, lambda b: _with_six_bit_scales(b, _codes(b, 16, 144, 4, 32))
    ),
    "gguf:q5_k": _BlockFormat(256, 176, _q5_k),
    "gguf:q6_k": _BlockFormat(256, 210, _q6_k),
    "gguf:q8_k": _BlockFormat(256, 292, lambda b: [(_field(b, 0, "<f4"), _field(b, 4, "i1", 256))]),
    "gguf:iq4_nl": _BlockFormat(
        32, 18, lambda b: [(_half(b), _NONLINEAR[_codes(b, 2, 18, 4, 16)])]
    ),
    "gguf:iq4_xs": _BlockFormat(256, 136, _iq4_xs),
    "gguf:tq1_0": _BlockFormat(256, 54, _tq1_0),
    "gguf:tq2_0": _BlockFormat(256, 66, lambda b: [(_half(b, 64), _codes(b, 0, 64, 2, 32) - 1)]),
    "gguf:mxfp4": _BlockFormat(32, 17, _mxfp4),
    "gguf:nvfp4": _BlockFormat(64, 36, _nvfp4),
}


@operator("DequantizePacked", ROUNDED_ONCE, INTEGERS, since=29)
def dequantize_packed(
    x: AnyTensor,
    *,
    format: str,
    output_dtype: int = 1,
    shape: Sequence[int],
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Decode GGUF blocks. The codebook formats iq1_*, iq2_* and iq3_* are not supported."""
    if format not in _LAYOUTS:
        raise UnsupportedError(f"cannot unpack {format!r}; use one of {', '.join(_LAYOUTS)}")
    if element(x).name != "uint8" or x.ndim != 1:
        raise InvalidTypeError(f"expected a vector of uint8, not {element(x).name} {x.shape}")
    layout, sizes = _LAYOUTS[format], int_list(shape, "shape")
    if not sizes or min(sizes) < 0 or sizes[-1] % layout.elements:
        raise InvalidValueError(f"shape {list(sizes)} must end in a multiple of {layout.elements}")
    if x.size != (size := math.prod(sizes) // layout.elements * layout.size):
        raise InvalidValueError(f"shape {list(sizes)} takes {size} bytes in {format}, not {x.size}")
    if not size:
        return x.astype(fixed).reshape(sizes)
    terms = layout.decode(x.raw.reshape(-1, layout.size))
    values = sum((Exact.of(scales) * Exact.of(codes) for scales, codes in terms), Exact(0))
    return rounded(values, zero_of(fixed)).reshape(sizes)
