"""The calls that a product makes for each tile of its sums."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.compiler.cpu.jit import checked_kernel
from fixtensor.fixedpoint.compiler.cpu.targets import tuned_target, word_lanes
from fixtensor.fixedpoint.compiler.settings import is_portable
from fixtensor.fixedpoint.native.places import Buffer, Place
from fixtensor.fixedpoint.native.products.dense import DenseEmitter, OutliersEmitter, rows_together
from fixtensor.fixedpoint.native.products.kernels import PAIR, Emitter, Layout
from fixtensor.fixedpoint.native.products.remainders import FewRowsEmitter, ManyRowsEmitter
from fixtensor.fixedpoint.native.products.trials import ProductSource
from fixtensor.fixedpoint.native.products.weights import VECTORS, Run
from fixtensor.fixedpoint.native.sweeps import tile_of
from fixtensor.fixedpoint.native.tasks import Call, Placer, Task, required_kernel
from fixtensor.fixedpoint.shapes import Array, Shape

# A tile's weights stay in the second cache while its rows pass, and its sums until their epilogue.
_WEIGHT_BYTES, _STREAMED_BYTES, _TILE_SUMS = 600_000, 160_000, 12_288
_USUAL_ROWS = 48  # a whole number of tiles for either kernel
_READING_ROWS = 6  # fetching the weights from memory takes as long as so many rows do
_FEW_ROWS = 4  # fewer are not worth transposing

Runs = list[tuple[int, int]]  # as in a layout


class Limbs(NamedTuple):
    planes: Place
    rows: Array
    """Each row's offset in a plane, in the sums' shape but for their columns."""
    segments: Sequence[int]
    """Each one's offset in a row."""
    terms: int
    """In a segment."""


class Factor(NamedTuple):
    """A plane of the right operand, as `weights.Plane`."""

    arrays: Sequence[Place]
    """Words of shape (*batch, panels, pairs, columns of a panel), or starts and entries."""
    runs: Sequence[Run] | None
    """None if it is sparse."""
    shift: int
    norm: int


class Term(NamedTuple):
    """A factor times one limb or two, added to some sums."""

    factor: Factor
    limbs: range
    shift: int
    sums: Place


def vector_lanes() -> int:
    """How wide the micro-kernels are here; 0 if there are none that can be used."""
    lanes = 0 if is_portable() else word_lanes(tuned_target())
    return (
        lanes
        if lanes and checked_kernel(source_of(DenseEmitter, lanes, 2), is_tuned_only=True)
        else 0
    )


def source_of(emitter: type[Emitter], lanes: int, limbs: int) -> ProductSource:
    return ProductSource(emitter, lanes, limbs, is_native=lanes <= word_lanes(tuned_target()))


def product_task(limbs: Limbs, limb_bits: int, terms: Sequence[Term], lanes: int) -> Task:
    shape, order = terms[0].sums.shape, terms[0].sums.buffer.order
    columns, pairs = order[-1], -(-limbs.terms // 2)
    row_offsets = Place.of_constant(limbs.rows)
    private = functools.cache(_private_bytes)

    def across(place: Place, stride: int = 0, batch: Sequence[int] = ()) -> Place:
        """Its strides, as it moves with the tiles."""
        strides = [*batch, *[0] * (len(shape) - len(batch))]
        strides[columns] = stride
        return Place(place.buffer, place.offset, shape, tuple(strides))

    def kernel_for(
        factor: Factor, first: int, rows: int
    ) -> tuple[type[Emitter], Runs, list[Place]]:
        if factor.runs is not None:
            (panels,) = factor.arrays
            runs = [(limbs.segments[i] + PAIR * start, n) for i, start, n in factor.runs]
            return (
                OutliersEmitter if first >= 2 else DenseEmitter,
                runs,
                [across(panels, PAIR * panels.shape[-2], panels.strides[:-3])],
            )
        emitter = FewRowsEmitter if rows < _FEW_ROWS else ManyRowsEmitter
        starts, entries = factor.arrays
        memory = private(
            emitter.private_bytes(lanes, pairs * len(limbs.segments), entries.shape[0])
        )
        runs = [(offset, pairs) for offset in limbs.segments]
        return emitter, runs, [across(starts, 4), across(entries), memory]

    def calls(sizes: Shape, placed: Placer) -> list[Call]:
        rows, found = math.prod(sizes) // sizes[columns], []
        for number, (factor, taken, shift, target) in enumerate(terms):
            emitter, runs, arrays = kernel_for(factor, taken.start, rows)
            sums, is_first = placed(target), number == 0 or terms[number - 1].sums != target
            layout = Layout(
                rows,
                sizes[columns],
                limb_stride=limbs.planes.strides[0],
                sums_stride=next((sums.strides[i] for i in order[-2::-1] if sizes[i] > 1), 0),
                limb_bits=limb_bits,
                shift=shift,
                is_first=is_first,
                run_count=len(runs),
            )
            source = source_of(emitter, lanes, len(taken))
            operands = [across(limbs.planes.sliced((taken.start,))), row_offsets, sums, *arrays]
            kernel = required_kernel(source, is_tuned_only=True)
            found.append(Call(kernel, layout.encoded(runs), operands))
        return found

    arrays = [array for term in terms for array in term.factor.arrays]
    dense = {term.factor.arrays[0] for term in terms if term.factor.runs is not None}
    is_batched = any(any(panels.strides[:-3]) for panels in dense)
    column_bytes = PAIR * pairs * len(limbs.segments) * len(dense)
    tile = _tile(shape, order, is_batched, column_bytes, lanes)
    sums = list(dict.fromkeys(term.sums for term in terms))
    work = (math.prod(shape) + _READING_ROWS * shape[columns]) * column_bytes // 2
    return Task(shape, [limbs.planes, *arrays], sums, calls, work, tile=tile)


def _private_bytes(size: int) -> Place:
    return Buffer((size,), np.dtype(np.uint8)).for_tile((size,)).whole


def _tile(shape: Shape, order: Shape, is_batched: bool, column_bytes: int, lanes: int) -> Shape:
    """Its rows are consecutive in the sums, and share their weights."""
    *row_axes, columns = order
    row_axes, width = row_axes[-1:] if is_batched else row_axes, VECTORS * lanes
    rows = math.prod(shape[axis] for axis in row_axes)
    room = (_WEIGHT_BYTES if rows > rows_together(lanes) else _STREAMED_BYTES) // column_bytes
    room = max(min(room, _TILE_SUMS // min(rows, _USUAL_ROWS)) // width, 1)
    panels = -(-shape[columns] // width)
    across = min(-(-panels // -(-panels // room)) * width, shape[columns])

    row_shape = tuple(size if axis in row_axes else 1 for axis, size in enumerate(shape))
    most = max(_TILE_SUMS // max(across, width), 2 * _USUAL_ROWS)
    choices = {tile_of(row_shape, order, n) for n in (most, most - most % _USUAL_ROWS)}
    choices |= {tile_of(row_shape, order, most * eighths // 8) for eighths in (5, 6, 7)}

    def cost(tile: Shape) -> tuple[float, int]:
        """Rows beyond the last whole tile of a kernel take about twice as long."""
        count = math.prod(tile)
        return (count % rows_together(lanes) + (-count % lanes) / 3 + 1) / count, -count

    tile = min(choices, key=cost)
    return tuple(across if axis == columns else size for axis, size in enumerate(tile))
