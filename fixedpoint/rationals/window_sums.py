"""Exact sums over a sliding window, and the reverse: adding taps back into an image."""

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.reductions import reduced
from fixtensor.fixedpoint.rationals.array import Exact
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.window import Window

_MOST_TERMS = 16  # of one formula


def window_sums(values: Exact, window: Window) -> Exact:
    return Exact(reduced("sum", values.numerator, window), values.denominator)


def overlap_added(taps: Exact, window: Window, sizes: Shape) -> Exact:
    """The adjoint of `Window.taps`: from (batch, channels, *kernel, *steps) to images of `sizes`.

    Only the window's leading pads count; `sizes` decides where an image ends. Along each axis,
    pixel q * stride + r is a sum over blocks of `stride` taps: of tap r of block j, at step q - j.
    """
    sums, rank, (batch, channels) = taps.numerator, len(sizes), taps.shape[:2]
    kept = [slice(pad, pad + size) for size, (pad, _) in zip(sizes, window.pads, strict=True)]
    counts = [-(-x.stop // stride) for x, stride in zip(kept, window.strides, strict=True)]
    all_blocks, tap_widths, step_widths = [], [], []
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True)):
        blocks = sorted({tap * dilation // stride for tap in range(window.kernel[axis])})
        sums = _spaced(sums, 2 + axis, dilation)
        all_blocks.append(blocks)
        tap_widths.append((0, max((blocks[-1] + 1) * stride - sums.shape[2 + axis], 0)))
        step_widths.append((blocks[-1], max(counts[axis] - sums.shape[2 + rank + axis], 0)))
    sums = moves.pad(sums, tap_widths + step_widths)

    for axis, (blocks, stride) in enumerate(zip(all_blocks, window.strides, strict=True)):
        index, terms = [slice(None)] * len(sums.shape), []
        for block in blocks:
            index[2 + axis] = slice(block * stride, (block + 1) * stride)
            index[2 + rank + axis] = slice(first := blocks[-1] - block, first + counts[axis])
            terms.append(sums[*index])
        while len(terms) > 1:
            terms = [*terms[_MOST_TERMS:], _total(*terms[:_MOST_TERMS])]
        (sums,) = terms

    in_turn = (x for axis in range(2, 2 + rank) for x in (rank + axis, axis))
    merged = (count * stride for count, stride in zip(counts, window.strides, strict=True))
    # If this copies, channels then lie innermost, as a convolution reads them.
    pixels = moves.reshape(moves.transpose(sums, 0, *in_turn, 1), batch, *merged, channels)
    return Exact(moves.move_axis(pixels[:, *kept], -1, 1), taps.denominator)


def _spaced(values: Integers, axis: int, spacing: int) -> Integers:
    """Put zeros after each element along an axis, so that they lie so far apart."""
    before, (size, *after) = values.shape[:axis], values.shape[axis:]
    if spacing == 1:
        return values
    rows = moves.pad_end(moves.reshape(values, *before, size, 1, *after), axis + 1, spacing)
    return moves.reshape(rows, *before, size * spacing, *after)


@formula
def _total(first: Ints, *others: Ints) -> Ints:
    return sum(others, first)
