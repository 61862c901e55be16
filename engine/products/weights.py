"""Constant matrices, packed once into the planes that the kernels read.

A matrix is the sum of its planes, each shifted left. A limb of b bits has a magnitude of at most
2^(b - 1), so a sum of products fits int32 while its weights' magnitudes add up to a little less
than 2^(32 - b). A dense plane is cut into runs that keep to that; a sparse one does so whole.

Terms come in segments, which lie together in the left operand. Each is padded to whole steps.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fixtensor.engine.products.instruction_sets import InstructionSet, largest_sum
from fixtensor.engine.products.slabs import lasting_array
from fixtensor.fixedpoint.shapes import Array, Shape

_WIDE_LIMB = 15
WHOLE_LIMB = 16  # of an operand that is claimed to need no cutting
_BLOCK = 8  # steps. Any weights allow a run this long, with the usual limbs.
_SHORTEST_USUAL_RUN = 48  # steps; with shorter ones, wide limbs lose what they gain
_PIECE = 1 << 17  # weights that stay in the cache for several passes
_STRIP = 1 << 21  # weights. Larger ones would each need fresh pages.
_SPARSE_SHARE = 1 / 8  # beyond this, a dense plane is faster


class Matrix(NamedTuple):
    """Integers whose magnitudes are below 2^bits, to be read a strip of columns at a time."""

    shape: Shape
    """The numbers of segments, terms and columns."""
    bits: int
    columns: Callable[[slice], Array]

    @classmethod
    def of(cls, values: Array, bits: int) -> "Matrix":
        return cls(values.shape, bits, lambda columns: values[..., columns])

    def strips(self, isa: InstructionSet) -> Iterator[tuple[slice, Array]]:
        """Yield some panels' numbers, with their columns."""
        segments, terms, columns = self.shape
        count = max(_STRIP // (segments * terms * isa.width), 1)
        for first in range(0, -(-columns // isa.width), count):
            strip = self.columns(slice(first * isa.width, (first + count) * isa.width))
            yield slice(first, first + count), strip


class Run(NamedTuple):
    segment: int
    first_step: int
    steps: int


class Dense(NamedTuple):
    panels: Array
    """Of shape (panels, steps, columns of a panel, terms of a step)."""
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


def largest_joined_sum(limb_bits: int) -> int:
    """As `largest_sum`, where two limbs are multiplied as one number."""
    return ((1 << 31) - 1) // ((1 << 2 * limb_bits - 1) + (1 << limb_bits - 1))


def packed(matrix: Matrix, isa: InstructionSet) -> Packed:
    """As 16 bits and a sparse remainder if that will do, and else as more dense planes."""
    count, spacing = 16 // isa.element_bits, isa.element_bits
    if matrix.bits < 31 and (result := _planes(matrix, count, spacing, isa, may_wrap=True)):
        return result
    count = 1 - (isa.element_bits - 2 - matrix.bits) // isa.limb_bits
    result = _planes(matrix, count, isa.limb_bits, isa, may_wrap=False)
    assert result
    return result


def _planes(
    matrix: Matrix, count: int, spacing: int, isa: InstructionSet, *, may_wrap: bool
) -> Packed | None:
    """None if the planes leave out too much."""
    panels = [lasting_array(_panel_shape(matrix.shape, isa), isa.element) for _ in range(count)]
    strip_sums, remainders = [], []
    for numbers, strip in matrix.strips(isa):
        if may_wrap and matrix.bits > 15 - isa.has_bytes:
            if not (left_out := _remainder(strip, isa)):
                return None
            remainders.append(left_out)
        parts = list(_cut(strip, count, spacing, isa))
        strip_sums.append([_block_sums(part, isa) for part in parts])
        for part, plane in zip(parts, panels, strict=True):
            panels_of(part, isa, plane[numbers])
    sums = [np.concatenate(each, axis=-1) for each in zip(*strip_sums, strict=True)]
    remainder = _side_by_side(remainders) if remainders else None

    def suits(limb_bits: int) -> bool:
        blocks = [block.max(axis=-1) for block in sums]
        largest = max(remainder.norm if remainder else 0, *(block.max() for block in blocks))
        usual = max(block.mean(axis=(0, 1)).max() for block in sums) * _SHORTEST_USUAL_RUN / _BLOCK
        return bool(max(largest, usual) <= largest_sum(limb_bits))

    limb_bits = _WIDE_LIMB if not isa.has_bytes and suits(_WIDE_LIMB) else isa.limb_bits
    steps = -(-matrix.shape[1] // isa.depth)
    planes = [
        Plane(
            Dense(panel, tuple(_runs(blocks, steps, isa.largest_run(limb_bits)))),
            number * spacing,
            int(blocks.sum(axis=(0, 1), dtype=np.int64).max()),
        )
        for number, (panel, blocks) in enumerate(zip(panels, sums, strict=True))
    ]
    upper = [plane for plane in (*planes[1:], remainder) if plane and plane.norm]
    return Packed((planes[0], *upper), limb_bits)


def packed_in_groups(matrix: Matrix, terms: int, isa: InstructionSet) -> Packed:
    """Pack int16 weights of a product whose sums of so many terms are claimed to fit int32."""
    segments, length, _ = matrix.shape
    panels = lasting_array(_panel_shape(matrix.shape, isa), isa.element)
    for numbers, strip in matrix.strips(isa):
        panels_of(strip, isa, panels[numbers])
    dense = Dense(panels, runs_between(segments, length, [terms], isa))
    return Packed((Plane(dense, 0, segments * length << 15),), WHOLE_LIMB)


def runs_between(
    segments: int, terms: int, periods: list[int], isa: InstructionSet
) -> tuple[Run, ...]:
    """Cut each segment at all multiples of some numbers of terms."""
    steps = -(-terms // isa.depth)
    cuts = {cut for period in periods for cut in range(0, steps, -(-period // isa.depth))}
    ends = list(itertools.pairwise(sorted({*cuts, steps})))
    return tuple(Run(i, start, stop - start) for i in range(segments) for start, stop in ends)


def unpacked(weights: Packed, shape: Shape, isa: InstructionSet) -> Array:
    """The matrix that was packed, as int64."""
    segments, terms, columns = shape
    matrix = np.zeros((segments * (terms + -terms % isa.depth), columns), np.int64)
    for plane, shift, _ in weights.planes:
        if isinstance(plane, Dense):
            rows = plane.panels.transpose(1, 3, 0, 2).reshape(len(matrix), -1)
            matrix += rows[:, :columns].astype(np.int64) << shift
        else:
            column = np.repeat(np.arange(len(plane.starts) - 1), np.diff(plane.starts))
            term, weight = plane.entries.T
            matrix[term, column] += weight.astype(np.int64) << shift
    return matrix.reshape(segments, -1, columns)[:, :terms]


def _remainder(matrix: Array, isa: InstructionSet) -> tuple[Sparse, int] | None:
    """What dense planes of 16 bits in all leave out, and its norm, if that is sparse."""
    least = -0x8080 if isa.has_bytes else -0x8000
    segments, length, count = matrix.shape
    is_by_columns = matrix.strides[1] < matrix.strides[2]
    ordered = matrix.reshape(-1, count).T if is_by_columns else matrix.reshape(-1, count)
    positions = _positions_outside(ordered.reshape(-1), least, least + 0xFFFF)
    if len(positions) > _SPARSE_SHARE * matrix.size:
        return None
    if is_by_columns:
        column, row = np.divmod(positions, segments * length)
    else:
        row, column = np.divmod(positions, count)
        order = np.argsort(column.astype(np.min_scalar_type(count)), kind="stable")  # by radix
        row, column = row[order], column[order]
    segment, term = np.divmod(row, length)
    high = (matrix[segment, term, column].astype(np.int64) - least) >> 16
    columns = -(-count // isa.width) * isa.width
    starts = np.searchsorted(column, np.arange(columns + 1)).astype(np.int32)
    norms = np.diff(np.concatenate([[0], np.abs(high).cumsum()])[starts])
    if norms.max() > largest_sum(isa.limb_bits):
        return None
    term = term + segment * (length + -length % isa.depth)
    entries = np.stack([term, high], axis=1).astype(np.int32)
    return Sparse(starts, entries), int(norms.max())


def _side_by_side(remainders: list[tuple[Sparse, int]]) -> Plane:
    strips, norms = zip(*remainders, strict=True)
    counts = np.concatenate([[0], *(np.diff(x.starts) for x in strips)])
    entries = np.concatenate([x.entries for x in strips])
    return Plane(Sparse(counts.cumsum(dtype=np.int32), entries), 16, max(norms))


def _positions_outside(values: Array, low: int, high: int) -> Array:
    runs = ((start, values[start : start + _PIECE]) for start in range(0, len(values), _PIECE))
    return np.concatenate([start + np.flatnonzero((x < low) | (x > high)) for start, x in runs])


def _cut(matrix: Array, count: int, spacing: int, isa: InstructionSet) -> Iterator[Array]:
    """Signed digits, lowest first. The last one wraps if there are too few."""
    rest = matrix
    for _ in range(count - 1):
        higher = (rest >> spacing) + (rest >> spacing - 1 & 1)
        yield (rest - (higher << spacing)).astype(isa.element)
        rest = higher
    yield rest.astype(isa.element, copy=False)


def _panel_shape(matrix: Shape, isa: InstructionSet) -> Shape:
    segments, terms, columns = matrix
    return -(-columns // isa.width), segments * -(-terms // isa.depth), isa.width, isa.depth


def panels_of(part: Array, isa: InstructionSet, out: Array | None = None) -> Array:
    panels = np.empty(_panel_shape(part.shape, isa), part.dtype) if out is None else out
    (_, terms, columns), width, depth = part.shape, isa.width, isa.depth
    if terms % depth or columns % width:
        part = np.pad(part, [(0, 0), (0, -terms % depth), (0, -columns % width)])
    steps = part.reshape(-1, depth, part.shape[2] // width, width)
    if steps.strides[1] == part.itemsize:  # a step's terms lie together, and move as one word
        word = f"V{depth * part.itemsize}"
        panels.view(word)[...] = steps.transpose(2, 0, 3, 1).view(word)
    else:
        for term in range(depth):  # NumPy is slow at short rows
            panels[..., term] = steps[:, term].transpose(1, 0, 2)
    return panels


def _block_sums(part: Array, isa: InstructionSet) -> Array:
    """The sums of magnitudes, of shape (segments, blocks, columns)."""
    size, unsigned = _BLOCK * isa.depth, f"u{part.itemsize}"
    blocks = (part[:, start : start + size] for start in range(0, part.shape[1], size))
    if part.strides[1] < part.strides[2]:  # NumPy is slow at summing short rows
        blocks = (np.ascontiguousarray(block) for block in blocks)
    return np.stack([np.abs(x).view(unsigned).sum(axis=1, dtype=np.int32) for x in blocks], axis=1)


def _runs(sums: Array, steps: int, limit: int) -> Iterator[Run]:
    for segment, blocks in enumerate(sums):
        start, so_far = 0, np.zeros(blocks.shape[1], np.int32)
        for number, block in enumerate(blocks):
            if (so_far := so_far + block).max() > limit:
                yield Run(segment, start, number * _BLOCK - start)
                start, so_far = number * _BLOCK, block
        yield Run(segment, start, steps - start)
