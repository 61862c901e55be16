"""Exact sums over a sliding window, and the reverse: adding taps back into an image."""

from bisect import bisect, bisect_left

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
    pixel q * stride + r is a sum over blocks of taps: of block j's tap at r, in step q - j.
    """
    (batch, channels), rank = taps.shape[:2], len(sizes)
    steps = taps.shape[2 + rank :]
    strides = [x if count > 1 else 1 for x, count in zip(window.strides, steps, strict=True)]
    kept = [slice(pad, pad + size) for size, (pad, _) in zip(sizes, window.pads, strict=True)]
    counts = [-(-pixels.stop // stride) for pixels, stride in zip(kept, strides, strict=True)]
    lasts = [(window.kernel[i] - 1) * window.dilations[i] // strides[i] for i in range(rank)]
    widths = [(lasts[i], max(counts[i] - steps[i], 0)) for i in range(rank)]
    sums = moves.pad(taps.numerator, widths)

    for axis, (stride, dilation) in enumerate(zip(strides, window.dilations, strict=True)):
        index, terms = [slice(None)] * len(sums.shape), []
        blocks = [tap * dilation // stride for tap in range(window.kernel[axis])]
        for block in dict.fromkeys(blocks):
            index[2 + axis] = slice(first := bisect_left(blocks, block), bisect(blocks, block))
            index[2 + rank + axis] = slice(start := lasts[axis] - block, start + counts[axis])
            places = range(first * dilation % stride, stride, dilation)
            terms.append(_placed(sums[*index], 2 + axis, places))
        while len(terms) > 1:
            terms = [*terms[_MOST_TERMS:], _total(*terms[:_MOST_TERMS])]
        (sums,) = terms

    in_turn = (x for axis in range(2, 2 + rank) for x in (rank + axis, axis))
    merged = (count * stride for count, stride in zip(counts, strides, strict=True))
    # If this copies, channels then lie innermost, as a convolution reads them.
    pixels = moves.reshape(moves.transpose(sums, 0, *in_turn, 1), batch, *merged, channels)
    return Exact(moves.move_axis(pixels[:, *kept], -1, 1), taps.denominator)


def _placed(values: Integers, axis: int, places: range) -> Integers:
    """Lengthen an axis to `places.stop`. Its elements go to the first places, among zeros."""
    before, (count, *after) = values.shape[:axis], values.shape[axis:]
    if count > 1 and places.step > 1:
        rows = moves.pad_end(
            moves.reshape(values, *before, count, 1, *after), axis + 1, places.step
        )
        spaced = moves.reshape(rows, *before, count * places.step, *after)
        values = spaced[*[slice(None)] * axis, : (count - 1) * places.step + 1]
    widths = places.start, places.stop - places.start - values.shape[axis]
    return moves.pad(values, [widths, *[(0, 0)] * len(after)])


@formula
def _total(first: Ints, *others: Ints) -> Ints:
    return sum(others, first)
