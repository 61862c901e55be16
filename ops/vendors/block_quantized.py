"""ONNX Runtime's weights of few bits, with a scale and a zero point for each block of them."""

import math

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import Arithmetic, current_arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import (
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.linalg.matmul import gemm
from fixtensor.ops.quantized.linear import Scale, exact_codes, exact_scales, real_value
from fixtensor.ops.registry import FIXED, INTEGERS, MICROSOFT_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.vendors import BLOCK_QUANTIZED_PRODUCT
from fixtensor.ops.support.arguments import integer_values
from fixtensor.ops.support.coded_weights import coded_weights
from fixtensor.ops.support.images import check_shapes
from fixtensor.ops.support.recipes import format_among, zero_of
from fixtensor.ops.support.weights import NarrowWeights, is_large
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import computed, element, exact, integers, mantissas
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap


def _check_blocks(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8) or block_size < 16 or block_size.bit_count() != 1:
        raise InvalidValueError(
            f"bits must be 2, 4 or 8 and block_size a power of two from 16 on, not {bits} and "
            f"{block_size}"
        )


def _is_bytes(values: object) -> bool:
    return isinstance(values, Tensor) and element(values).name == "uint8"


def _unpacked(packed: Exact, bits: int) -> Exact:
    """The codes in the bytes along the last axis, lowest bits first."""
    if bits == 8:
        return packed
    codes = [(packed.numerator >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    *outer, count = packed.shape
    return Exact(moves.reshape(moves.stack(codes, -1), *outer, count * len(codes)))


def _as_rows(values: Exact, name: str, shape: Shape) -> Exact:
    """Files hold these flat, as rows, or with an axis for the blocks."""
    if math.prod(values.shape) != math.prod(shape):
        raise InvalidValueError(f"{name} of shape {values.shape} cannot fill shape {shape}")
    return values.reshape(*shape)


def _zero_points(zeros: tuple[Exact, bool] | None, width: int, blocks: int, bits: int) -> Exact:
    """By column and block. `zeros` comes with whether it is packed."""
    if zeros is None:
        return Exact(1 << (bits - 1))
    zero_bits = bits if zeros[1] else 8
    given = _as_rows(zeros[0], "zero_points", (width, -(-blocks * zero_bits // 8)))
    return _unpacked(given, zero_bits)[:, :blocks]


@once_per_constant
def _narrow_weights(
    packed: Exact,
    scales: Exact,
    zeros: tuple[Exact, bool] | None,
    shape: Shape,
    bits: int,
    block_size: int,
    arithmetic: Arithmetic,
) -> NarrowWeights | None:
    (depth, width), blocks = shape, -(-shape[0] // block_size)
    codes = _as_rows(packed, "B", (width, blocks * block_size * bits // 8)).numerator
    zero = _zero_points(zeros, width, blocks, bits).numerator
    zero = np.broadcast_to(np.uint8(zero.array if zeros else zero), (width, blocks))
    scales = _as_rows(scales, "scales", (width, blocks))
    with using(arithmetic):
        return coded_weights(codes, zero, scales, bits, block_size, depth)


@once_per_constant
def _weights(
    packed: Exact,
    scales: Exact,
    zeros: tuple[Exact, bool] | None,
    groups: Integers | None,
    shape: Shape,
    bits: int,
    block_size: int,
    fixed: type[Fixed],
    arithmetic: Arithmetic,
) -> Integers:
    """The mantissas of the whole matrix."""
    (depth, width), blocks = shape, -(-shape[0] // block_size)
    if groups is None:
        groups = Integers.of(np.arange(depth) // block_size)
    elif groups.shape not in ((depth,), (blocks * block_size,)):
        raise InvalidValueError(f"g_idx must have {depth} entries, not shape {groups.shape}")
    groups = groups[:depth]
    forbid(
        (groups < 0) | (groups >= blocks),
        lambda _: InvalidIndexError(f"each of g_idx must lie in [0, {blocks})"),
    )

    def spread(by_block: Exact) -> Exact:
        return moves.gathered(moves.transpose(by_block, 1, 0), groups)

    zero = _zero_points(zeros, width, blocks, bits)
    zero = spread(zero) if zeros else zero
    codes = _unpacked(_as_rows(packed, "B", (width, blocks * block_size * bits // 8)), bits)
    columns = moves.dense(moves.transpose(codes[:, :depth], 1, 0))
    with using(arithmetic):
        scale = spread(_as_rows(exact_scales(fixed, scales)[0], "scales", (width, blocks)))
        return mantissas(computed(real_value, columns, zero, scale, like=zero_of(fixed)))


@operator(
    "MatMulNBits",
    BLOCK_QUANTIZED_PRODUCT,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    parameters=("scales", "zero_points"),
)
def matmul_n_bits(
    a: AnyTensor,
    b: AnyTensor,
    scales: Scale,
    zero_points: Scale | None = None,
    g_idx: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> AnyTensor:
    """a times a K by N matrix, whose columns b packs in blocks. `accuracy_level` is ignored."""
    _check_blocks(bits, block_size)
    if weight_prepacked:
        raise UnsupportedError("B is laid out for a GPU; quantise without weight_prepacked")
    if not _is_bytes(b):
        raise InvalidTypeError(f"B must be packed into uint8, not {element(b).name}")
    if a.shape[-1:] != (K,) or N < 0:
        raise InvalidValueError(f"A of shape {a.shape} does not fit a matrix of {K} by {N}")
    fixed = format_among(a)
    check_size((K, N))
    if not b.size:  # an optional projection that is left out
        return gemm(a[..., :0], moves.zeros(a, 0, N), bias)
    zeros = None if zero_points is None else (exact(zero_points), _is_bytes(zero_points))
    groups = None if g_idx is None else integer_values(g_idx, "g_idx")
    layout, arithmetic = ((K, N), bits, block_size), current_arithmetic()
    has_codes_alone = groups is None and (zeros is None or zeros[1])
    if arithmetic.products == "narrow" and has_codes_alone and is_large((K, N)):
        weights = _narrow_weights(exact(b), exact(scales), zeros, *layout, arithmetic)
        if weights is not None:
            return gemm(a, weights, bias)
    matrix = _weights(exact(b), exact(scales), zeros, groups, *layout, fixed, arithmetic)
    return gemm(a, wrap(element(a), matrix), bias)


@operator(
    "GatherBlockQuantized", ROUNDED_ONCE, INTEGERS, domain=MICROSOFT_DOMAIN, parameters=("scales",)
)
def gather_block_quantized(
    data: AnyTensor,
    indices: AnyTensor,
    scales: Scale,
    zero_points: AnyTensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Gather, then DequantizeLinear in blocks. An index out of range gives zeros."""
    _check_blocks(bits, block_size)
    fixed, is_packed = format_among(scales, default=fixed), _is_bytes(data)
    element(data, zero_points)
    taken, blocked = (normalized_axis(axis, data.ndim) for axis in (gather_axis, quantize_axis))
    packing = bits if is_packed else 8
    if packing < 8 and not taken < blocked == data.ndim - 1:
        raise InvalidValueError("packed data have blocks on the last axis, and gather another")
    length, size = data.shape[blocked] * 8 // packing, data.shape[taken]
    blocks, scale = -(-length // block_size), exact_scales(fixed, scales)[0]
    before, after = data.shape[:blocked], data.shape[blocked + 1 :]
    check_shapes((*before, blocks, *after), scales=scale)
    check_shapes((*before, -(-blocks * packing // 8), *after), zero_points=zero_points)
    check_size((*data.shape[:taken], *indices.shape, *data.shape[taken + 1 :], 8 // packing))
    if not size:
        raise InvalidIndexError(f"data of shape {data.shape} have nothing to gather")

    picks = integer_values(indices, "indices")
    is_inside = (picks >= -size) & (picks < size)
    picks = where(is_inside, where(picks < 0, picks + size, picks), 0)

    def spread(by_block: Exact, packing: int = 8) -> Exact:
        if taken == blocked:
            return moves.gathered(by_block, picks // block_size, taken)
        chosen = _unpacked(moves.gathered(by_block, picks, taken), packing)
        axis = blocked if blocked < taken else blocked - data.ndim
        return moves.gathered(chosen, np.arange(length) // block_size, axis)

    codes = _unpacked(moves.gathered(exact_codes(data), picks, taken), packing)
    zero = Exact(is_packed << (bits - 1))
    if zero_points is not None:
        zero = spread(Exact(integers(zero_points)), packing)
    is_inside = moves.reshape(is_inside, *indices.shape, *[1] * (data.ndim - 1 - taken))
    scale = choose(is_inside, spread(scale), 0)
    return computed(real_value, codes, zero, scale, like=zero_of(fixed))
