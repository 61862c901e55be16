"""The calls that a product makes for each tile of its sums."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.engine.products.codes import CodesEmitter, CodesSource, WideningEmitter
from fixtensor.engine.products.dense import DenseEmitter, OutliersEmitter
from fixtensor.engine.products.instruction_sets import INSTRUCTION_SETS, VECTORS, InstructionSet
from fixtensor.engine.products.kernels import FEW_ROWS, Emitter, Layout
from fixtensor.engine.products.remainders import FewRowsEmitter, ManyRowsEmitter
from fixtensor.engine.products.sources import ProductSource
from fixtensor.engine.products.weights import Run
from fixtensor.engine.tape.buffers import Buffer, Strided, offsets, words
from fixtensor.engine.tape.loop_nests import tile_of
from fixtensor.engine.tape.tasks import Call, Task, Tile, required_kernel
from fixtensor.fixedpoint.formulas.cpu.jit import Source, checked_kernel
from fixtensor.fixedpoint.formulas.cpu.targets import dot_products, tuned_target
from fixtensor.fixedpoint.formulas.cpu.threads import thread_count
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.sizes.expressions import (
    Extent,
    Extents,
    are_fixed,
    ceil_div,
    ends,
    product,
)

# A tile's weights stay in the second cache while its rows pass, and its sums until their epilogue.
_WEIGHT_BYTES, _STREAMED_BYTES, _TILE_SUMS = 600_000, 160_000, 12_288
_USUAL_ROWS = 48  # a whole number of tiles for either kernel
_ROWS_A_THREAD = 8 * _USUAL_ROWS  # make enough tiles for the threads to end together
_READING_ROWS = 6  # fetching the weights from memory takes as long as so many rows do

Runs = Sequence[Run] | int | None
"""Those of a constant; the steps in each, if it varies; or None if it is sparse."""


class Limbs(NamedTuple):
    planes: Sequence[Strided]
    """One for each limb. It has the rank of the sums, and leads to the start of each row."""
    segments: Extents
    """Each one's offset in a row."""
    terms: Extent
    """In a segment."""


class Factor(NamedTuple):
    """A plane of the right operand, as `weights.Plane`."""

    arrays: Sequence[Strided]
    """Words of shape (*batch, panels, steps, columns of a panel); or a sparse plane's starts and
    entries; or codes and their scales."""
    runs: Runs
    shift: int
    norm: int
    blocks: Sequence[Run] = ()
    """If it is codes: the runs, cut again wherever the scales change."""


class Term(NamedTuple):
    """A factor times a few limbs, added to some sums."""

    factor: Factor
    limbs: range
    shift: int
    sums: Strided


class _Pass(NamedTuple):
    """One kernel's part in a term."""

    source: Source
    runs: Runs
    arrays: Sequence[Strided]


def instruction_set() -> InstructionSet | None:
    """That of the micro-kernels here, if there are any that can be used."""
    isa = None if is_portable() else INSTRUCTION_SETS.get(dot_products(tuned_target()))
    is_sound = isa and checked_kernel(ProductSource(DenseEmitter, isa, 2), is_tuned_only=True)
    return isa if is_sound else None


def product_task(limbs: Limbs, limb_bits: int, terms: Sequence[Term], isa: InstructionSet) -> Task:
    shape, order = terms[0].sums.shape, terms[0].sums.buffer.order
    (*row_axes, columns), steps = order, ceil_div(limbs.terms, isa.depth)
    dense = {term.factor.arrays[0] for term in terms if term.factor.runs is not None}
    column_bytes = isa.step_bytes * steps * len(limbs.segments) * len(dense)
    scratch = functools.cache(_scratch)

    def moving(view: Strided, by_column: Extent = 0, others: Extents = ()) -> Strided:
        """Give an operand the strides with which it follows the tiles."""
        strides = [*others, *[0] * (len(shape) - len(others))]
        strides[columns] = by_column
        return view._replace(shape=shape, strides=tuple(strides))

    def following(panels: Strided) -> Strided:
        return moving(panels, panels.storage.itemsize * panels.shape[-2], panels.strides[:-3])

    def passes(factor: Factor, taken: range, rows: int, width: int) -> list[_Pass]:
        """For a tile of at most so many rows and columns."""
        emitter: type[Emitter]
        if factor.runs is None:
            emitter = FewRowsEmitter if rows < FEW_ROWS else ManyRowsEmitter
            starts, entries = factor.arrays
            counts = ends(isa.depth * steps * len(limbs.segments))[1], ends(entries.shape[0])[1]
            private = scratch(emitter.private_bytes(isa.lanes, *counts))
            own = [moving(starts, 4), moving(entries), private]
            return [_Pass(ProductSource(emitter, isa, len(taken)), None, own)]
        emitter = OutliersEmitter if taken.start >= isa.limbs else DenseEmitter
        source, own = ProductSource(emitter, isa, len(taken)), list(map(following, factor.arrays))
        if not factor.blocks:
            return [_Pass(source, factor.runs, own)]
        bits = 8 * own[0].storage.itemsize // VECTORS
        if rows < FEW_ROWS:
            return [_Pass(CodesSource(CodesEmitter, isa, bits), factor.blocks, own)]
        panels = scratch(ends(ceil_div(width, isa.width) * isa.width * column_bytes)[1])
        widening = _Pass(CodesSource(WideningEmitter, isa, bits), factor.blocks, [*own, panels])
        return [widening, _Pass(source, factor.runs, [panels])]

    def calls(tile: Tile) -> list[Call]:
        planes, found = [tile.placed(plane) for plane in limbs.planes], []
        rows = [(tile.largest[axis], planes[0].strides[axis]) for axis in row_axes]
        row_offsets = Strided.of_table(
            offsets, tuple(x for row in rows if row[0] != 1 for x in row)
        )
        most = ends(product(size for size, _ in rows))[1], ends(tile.largest[columns])[1]
        for number, (factor, taken, shift, target) in enumerate(terms):
            sums = tile.placed(target)
            layout = Layout(
                rows=product(tile.sizes[axis] for axis in row_axes),
                columns=tile.sizes[columns],
                sums_stride=next(
                    (sums.strides[i] for i in row_axes[::-1] if tile.sizes[i] != 1), 0
                ),
                limb_bits=limb_bits,
                shift=shift,
                is_first=int(number == 0 or terms[number - 1].sums != target),
                run_count=0,
                row_bytes=limbs.terms * isa.element.itemsize if isinstance(factor.runs, int) else 0,
            )
            left = [moving(planes[i], 0, planes[i].strides) for i in taken]
            for source, runs, own in passes(factor, taken, *most):
                kernel = required_kernel(source, is_tuned_only=True)
                table, count = _table_of(runs, limbs, isa)
                operands = [*left, row_offsets, table, sums, *own]
                found.append(Call(kernel, layout._replace(run_count=count), operands))
        return found

    arrays = [array for term in terms for array in term.factor.arrays]
    sums = list(dict.fromkeys(term.sums for term in terms))
    work = (
        (product(shape) + _READING_ROWS * shape[columns])
        * (column_bytes // 4)
        * len(terms[0].limbs)
    )
    task = Task(shape, limbs.planes, sums, calls, work, lookups=arrays)
    varies, size = isinstance(terms[0].factor.runs, int), column_bytes * shape[columns]
    together = isa.rows_together(len(terms[0].limbs))
    if varies and not (isinstance(size, int) and size > _WEIGHT_BYTES):
        return task._replace(whole_axes=frozenset([columns]), rows_together=together)
    is_batched = any(stride != 0 for panels in dense for stride in panels.strides[:-3])
    tile = _tile(shape, order, is_batched, ends(column_bytes)[1], isa, together)
    return task._replace(reads=[], lookups=[*limbs.planes, *arrays], tile=tile)


def _table_of(runs: Runs, limbs: Limbs, isa: InstructionSet) -> tuple[Strided, Extent]:
    """Return the table of some runs, and how many there are."""
    steps, size = ceil_div(limbs.terms, isa.depth), isa.step_bytes
    if isinstance(runs, int):
        return Strided.of_table(_even_runs, (steps, runs, size)), ceil_div(steps, runs)
    rows: list[Extents] = [(offset, steps) for offset in limbs.segments]
    if runs is not None:
        rows = [(limbs.segments[i] + size * start, count) for i, start, count in runs]
    return Strided.of_table(words, tuple(word for row in rows for word in row)), len(rows)


def _even_runs(steps: int, longest: int, step_bytes: int) -> Array:
    runs = [(step_bytes * start, min(longest, steps - start)) for start in range(0, steps, longest)]
    return words(*[word for run in runs for word in run])


def _scratch(size: int) -> Strided:
    return Buffer((size,), np.dtype(np.uint8)).for_tile((size,)).whole


def _tile(
    shape: Extents,
    order: Shape,
    is_batched: bool,
    column_bytes: int,
    isa: InstructionSet,
    together: int,
) -> Extents:
    """Choose a tile whose rows are consecutive in the sums, and share their weights."""
    *row_axes, columns = order
    row_axes, width = row_axes[-1:] if is_batched else row_axes, isa.width
    fewest_rows, rows = ends(product(shape[axis] for axis in row_axes))
    all_columns = ends(shape[columns])[1]
    room = (_WEIGHT_BYTES if rows > together else _STREAMED_BYTES) // column_bytes
    room = max(min(room, _TILE_SUMS // min(rows, _USUAL_ROWS)) // width, 1)
    panels = -(-all_columns // width)
    strips, threads = -(-panels // room), thread_count()
    if fewest_rows < threads * _ROWS_A_THREAD:  # so each thread has as many strips of its own
        strips += -strips % threads
    across = min(-(-panels // strips) * width, all_columns)

    def cost(tile: Shape) -> tuple[float, int]:
        """Rows beyond the last whole tile of a kernel take about twice as long."""
        count = math.prod(tile)
        return (count % together + (-count % isa.lanes) / 3 + 1) / count, -count

    row_shape = tuple(size if axis in row_axes else 1 for axis, size in enumerate(shape))
    most = max(_TILE_SUMS // max(across, width), 2 * _USUAL_ROWS)
    counts = most - most % _USUAL_ROWS, most, *(most * eighths // 8 for eighths in (5, 6, 7))
    tile, *others = (tile_of(row_shape, order, count) for count in counts)
    if are_fixed(tile):
        tile = min([tile, *filter(are_fixed, others)], key=cost)
    return tuple(across if axis == columns else size for axis, size in enumerate(tile))
