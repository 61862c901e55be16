"""Constant matrices, packed once into the planes that the kernels read.

A matrix is the sum of its planes, each shifted left. A limb of b bits has a magnitude of at most
2^(b - 1), so a sum of products fits int32 while its weights' magnitudes add up to a little less
than 2^(32 - b). A dense plane is cut into runs that keep to that; a sparse one does so whole.

Terms come in segments, which lie together in the left operand. Each is padded to whole pairs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fixtensor.engine.tape.allocation import aligned_bytes
from fixtensor.fixedpoint.shapes import Array, Shape

VECTORS = 2  # across a panel
NARROW_LIMB, _WIDE_LIMB = 11, 15
WHOLE_LIMB = 16  # of an operand that is claimed to need no cutting
UNCARRIED_BITS = 10  # of the second limb's sum, between runs
_BLOCK = 8  # pairs. Any int16 weights allow a run this long, with narrow limbs.
_SHORTEST_USUAL_RUN = 48  # pairs; with shorter ones, wide limbs lose what they gain
_SPARSE_SHARE = 1 / 8  # beyond this, a dense plane is faster
_DENSE_SPACING = 11  # of weights that need several dense planes


class Run(NamedTuple):
    segment: int
    first_pair: int
    pairs: int


class Dense(NamedTuple):
    panels: Array
    """int16, of shape (panels, pairs, columns of a panel, 2)."""
    runs: tuple[Run, ...]


class Sparse(NamedTuple):
    starts: Array
    """int32: each column's first entry, and the last one's end."""
    entries: Array
    """int32: the number of a term, and its weight."""


class Plane(NamedTuple):
    weights: Dense | Sparse
    shift: int
    norm: int
    """The largest sum of a column's magnitudes."""


class Packed(NamedTuple):
    planes: tuple[Plane, ...]
    limb_bits: int


def largest_sum(limb_bits: int) -> int:
    """Of a run's weights. It leaves room for what a carry leaves of the earlier runs."""
    return (1 << 32 - limb_bits) - (2 << UNCARRIED_BITS)


def largest_joined_sum(limb_bits: int) -> int:
    """As `largest_sum`, where two limbs are multiplied as one number."""
    return ((1 << 31) - 1) // ((1 << 2 * limb_bits - 1) + (1 << limb_bits - 1))


def packed(matrix: Array, bits: int, lanes: int) -> Packed:
    """Pack integers of shape (segments, terms, columns), whose magnitudes are below 2^bits."""
    width = VECTORS * lanes
    low = matrix.astype(np.int16, copy=False)
    remainder = _remainder(matrix, low, width) if 15 < bits < 31 else None
    is_enough = bits <= 15 or remainder is not None
    parts = [low] if is_enough else _cut(matrix, bits)
    panels = [_panels(part, width) for part in parts]
    sums = [_block_sums(panel, len(matrix)) for panel in panels]

    def suits(limb_bits: int) -> bool:
        blocks = [block.max(axis=-1) for block in sums]
        largest = max(remainder.norm if remainder else 0, *(block.max() for block in blocks))
        usual = max(block.mean(axis=(0, 1)).max() for block in sums) * _SHORTEST_USUAL_RUN / _BLOCK
        return bool(max(largest, usual) <= largest_sum(limb_bits))

    limb_bits = _WIDE_LIMB if suits(_WIDE_LIMB) else NARROW_LIMB
    pairs = -(-matrix.shape[1] // 2)
    planes = [
        Plane(
            Dense(panel, tuple(_runs(blocks, pairs, largest_sum(limb_bits)))),
            number * _DENSE_SPACING,
            int(blocks.sum(axis=(0, 1), dtype=np.int64).max()),
        )
        for number, (panel, blocks) in enumerate(zip(panels, sums, strict=True))
    ]
    upper = [plane for plane in (*planes[1:], remainder) if plane and plane.norm]
    return Packed((planes[0], *upper), limb_bits)


def packed_in_groups(matrix: Array, terms: int, lanes: int) -> Packed:
    """Pack int16 weights of a product whose sums of so many terms are claimed to fit int32."""
    segments, length, _ = matrix.shape
    pairs, longest = -(-length // 2), -(-terms // 2)
    runs = tuple(
        Run(segment, start, min(longest, pairs - start))
        for segment in range(segments)
        for start in range(0, pairs, longest)
    )
    dense = Dense(_panels(matrix, VECTORS * lanes), runs)
    return Packed((Plane(dense, 0, segments * length << 15),), WHOLE_LIMB)


def unpacked(weights: Packed, shape: Shape) -> Array:
    """The matrix that was packed, as int64."""
    segments, terms, columns = shape
    matrix = np.zeros((segments * (terms + terms % 2), columns), np.int64)
    for plane, shift, _ in weights.planes:
        if isinstance(plane, Dense):
            rows = plane.panels.transpose(1, 3, 0, 2).reshape(len(matrix), -1)
            matrix += rows[:, :columns].astype(np.int64) << shift
        else:
            column = np.repeat(np.arange(len(plane.starts) - 1), np.diff(plane.starts))
            term, weight = plane.entries.T
            matrix[term, column] += weight.astype(np.int64) << shift
    return matrix.reshape(segments, -1, columns)[:, :terms]


def _remainder(matrix: Array, low: Array, width: int) -> Plane | None:
    """What the low 16 bits leave out, if that is sparse."""
    positions = np.flatnonzero(low != matrix)
    if len(positions) > _SPARSE_SHARE * matrix.size:
        return None
    row, column = np.divmod(positions, matrix.shape[2])
    order = np.argsort(
        column.astype(np.min_scalar_type(matrix.shape[2])), kind="stable"
    )  # by radix
    (segment, term), column = np.divmod(row[order], matrix.shape[1]), column[order]
    high = (matrix[segment, term, column].astype(np.int64) + (1 << 15)) >> 16
    columns = -(-matrix.shape[2] // width) * width
    starts = np.searchsorted(column, np.arange(columns + 1)).astype(np.int32)
    norms = np.diff(np.concatenate([[0], np.abs(high).cumsum()])[starts])
    if norms.max() > largest_sum(NARROW_LIMB):
        return None
    term = term + segment * (matrix.shape[1] + matrix.shape[1] % 2)
    entries = np.stack([term, high], axis=1).astype(np.int32)
    return Plane(Sparse(starts, entries), 16, int(norms.max()))


def _cut(matrix: Array, bits: int) -> list[Array]:
    parts, rest = [], matrix.astype(np.int64)
    for _ in range(-(-(bits - 14) // _DENSE_SPACING)):
        higher = (rest + (1 << (_DENSE_SPACING - 1))) >> _DENSE_SPACING
        parts.append((rest - (higher << _DENSE_SPACING)).astype(np.int16))
        rest = higher
    return [*parts, rest.astype(np.int16)]


def _panels(part: Array, width: int) -> Array:
    _, terms, columns = part.shape
    if terms % 2 or columns % width:
        part = np.pad(part, [(0, 0), (0, terms % 2), (0, -columns % width)])
    pairs = part.reshape(-1, 2, part.shape[2] // width, width)
    panels = aligned_bytes(part.nbytes).view(np.int16).reshape(pairs.shape[2], len(pairs), width, 2)
    for half in range(2):  # NumPy is slow at rows of two
        panels[..., half] = pairs[:, half].transpose(1, 0, 2)
    return panels


def _block_sums(panels: Array, segments: int) -> Array:
    """The sums of magnitudes, of shape (segments, blocks, columns)."""
    count, pairs, width, _ = panels.shape
    by_segment = panels.reshape(count, segments, pairs // segments, 2 * width)
    blocks = []
    for start in range(0, pairs // segments, _BLOCK):
        magnitudes = np.abs(by_segment[:, :, start : start + _BLOCK]).view(np.uint16)
        halves = magnitudes.sum(axis=2, dtype=np.int32)
        blocks.append((halves[..., 0::2] + halves[..., 1::2]).transpose(1, 0, 2))
    return np.stack(blocks, axis=1).reshape(segments, len(blocks), count * width)


def _runs(sums: Array, pairs: int, limit: int) -> Iterator[Run]:
    for segment, blocks in enumerate(sums):
        start, so_far = 0, np.zeros(blocks.shape[1], np.int32)
        for number, block in enumerate(blocks):
            if (so_far := so_far + block).max() > limit:
                yield Run(segment, start, number * _BLOCK - start)
                start, so_far = number * _BLOCK, block
        yield Run(segment, start, pairs - start)
