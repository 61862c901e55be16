"""Regions of interest and boxes, as object detectors use them."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import Rounding, current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum
from fixtensor.fixedpoint.integers.sorting import first_in_order, word_keys
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.rationals.interpolation import Taps, neighbours, sampled, weighted_sum
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.ops.facts.samples import KERNEL, sample
from fixtensor.ops.registry import EXACT, FIXED, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.vision import SUPPRESSION
from fixtensor.ops.support.arguments import IntList, one_int, one_of, per_axis
from fixtensor.ops.support.images import check_shapes, gathered_rows, index_array, spatial_sizes
from fixtensor.tensor.operands import (
    element,
    exact,
    fixed_format_of,
    mantissas,
    parameter,
    rounded,
)
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = ["max_roi_pool", "non_max_suppression", "roi_align"]

_BOXES_A_BLOCK = 128
_Rule = tuple[int, int, Rounding]  # the arguments of `_suppresses` after the boxes


def _pooled_shape(x: AnyTensor, rois: AnyTensor, columns: int, bins: Shape) -> Shape:
    element(x, rois)
    fixed_format_of(x)
    if len(spatial_sizes(x)) != 2 or 0 in x.shape[2:]:
        raise InvalidValueError(f"expected images (batch, channels, height, width), not {x.shape}")
    check_shapes((len(rois), columns), rois=rois)
    check_size((max(len(rois), 1), max(x.shape[1], 1), *bins))
    return len(rois), x.shape[1], *bins


@operator("MaxRoiPool", EXACT, FIXED)
def max_roi_pool(
    x: AnyTensor, rois: AnyTensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1
) -> AnyTensor:
    """The maximum in each bin of each region (image, x1, y1, x2, y2); zero in an empty bin."""
    bins = per_axis(pooled_shape, "pooled_shape", 2, 1)
    shape = _pooled_shape(x, rois, 5, bins)
    images = index_array(rois[:, 0].astype(np.int64), "image numbers", shape[:1], len(x))
    corners = (exact(rois)[:, 1:, None] * parameter(spatial_scale, x)).mantissas(0, "half_away")

    def edges(first: Integers, last: Integers, count: int, size: int) -> Array:
        extent, steps = maximum(last - first + 1, 1), Integers.of(np.arange(count))
        ends = first + steps * extent // count, first - (-1 - steps) * extent // count
        return np.stack([clamp(end, 0, size).stored_as(np.dtype(np.intp)) for end in ends], -1)

    def maxima(values: AnyTensor, spans: Array) -> AnyTensor:
        """Pool the middle axis, and move it to the end."""
        empty = moves.zeros(values, *values.shape[::2])
        return moves.stack([values[:, a:b].max(1) if a < b else empty for a, b in spans], -1)

    rows = edges(corners[:, 1], corners[:, 3], bins[0], x.shape[2])
    columns = edges(corners[:, 0], corners[:, 2], bins[1], x.shape[3])
    regions = zip(images, rows, columns, strict=True)
    pooled = [maxima(maxima(x[image], down), across) for image, down, across in regions]
    return moves.stack(pooled, 0) if pooled else moves.zeros(x, *shape)


def _region_taps(start: Exact, extent: Exact, samples: int, size: int) -> Taps:
    """Evenly spread samples. Those more than a pixel outside the image are zero."""
    check_size((*start.shape, samples))
    centres = Exact.of(2 * np.arange(samples) + 1) / (2 * samples)
    positions = start[:, None] + extent[:, None] * centres
    pixels, weights = neighbours(positions.maximum(0).minimum(size - 1), size, "border")
    return Taps(pixels, choose((positions < -1) | (positions > size), 0, weights))


@formula
def _largest_term(values: tuple[Exact, ...], weights: tuple[Exact, ...]) -> Exact:
    return functools.reduce(Exact.maximum, map(Exact.__mul__, values, weights))


@operator("RoiAlign", ROUNDED_ONCE, FIXED, since=16)
@sample(KERNEL, np.array([[0, 0, 2, 2]], np.float32), np.array([0]), sampling_ratio=2)
def roi_align(
    x: AnyTensor,
    rois: AnyTensor,
    batch_indices: AnyTensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> AnyTensor:
    """Pool bilinear samples in each bin of each region (x1, y1, x2, y2).

    As in ONNX's own tests, "max" picks the largest of the samples' weighted corner pixels.
    """
    one_of(mode, "mode", ("avg", "max"))
    transformation, known = coordinate_transformation_mode, ("half_pixel", "output_half_pixel")
    is_shifted = one_of(transformation, "coordinate_transformation_mode", known) == "half_pixel"
    bins = per_axis((output_height, output_width), "output_height and output_width", 2, 1)
    shape = _pooled_shape(x, rois, 4, bins)
    images = index_array(batch_indices, "batch_indices", shape[:1], len(x))
    corners = exact(rois) * parameter(spatial_scale, x) - (0.5 if is_shifted else 0)
    starts, extents = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    extents = extents if is_shifted else extents.maximum(1)
    adaptive = -(-extents / Exact.of(np.array(bins))).mantissas(0, "floor").objects()
    counts = [(sampling_ratio,) * 2 if sampling_ratio > 0 else tuple(row) for row in adaptive]

    def pooled(members: Array, down: int, across: int) -> AnyTensor:
        """The regions that have down x across samples in a bin."""
        if min(down, across) < 1:
            return moves.zeros(x, len(members), *shape[1:])
        (rows, row_weights), (columns, column_weights) = (
            _region_taps(starts[members, i], extents[members, i], bins[i] * count, x.shape[2 + i])
            for i, count in enumerate((down, across))
        )
        axes = (
            Taps(rows[..., None], row_weights[..., None]),
            Taps(columns[:, :, None], column_weights[:, :, None]),
        )
        which = images[members, None, None]
        samples = sampled(planes, which, axes, _largest_term if mode == "max" else weighted_sum)
        binned = samples.reshape(shape[1], len(members), bins[0], down, bins[1], across)
        values = binned.extreme("max", (3, 5)) if mode == "max" else binned.sum((3, 5))
        values = moves.move_axis(values, 0, 1)
        return rounded(values if mode == "max" else values / (down * across), x)

    planes = exact(x)
    order = sorted(range(len(rois)), key=counts.__getitem__)
    groups = [(np.array(list(g)), key) for key, g in itertools.groupby(order, counts.__getitem__)]
    parts = [(members, pooled(members, *count)) for members, count in groups]
    return gathered_rows(parts, shape, x)


@operator("RoiAlign", ROUNDED_ONCE, FIXED, since=10)
def _roi_align_10(
    x: AnyTensor, rois: AnyTensor, batch_indices: AnyTensor, **attributes: Any
) -> AnyTensor:
    return roi_align(
        x, rois, batch_indices, coordinate_transformation_mode="output_half_pixel", **attributes
    )


@formula
def _suppresses(
    box: tuple[Exact, ...],
    others: tuple[Exact, ...],
    limit: int,
    frac_bits: int,
    rounding: Rounding,
) -> Ints:
    """Whether intersection / union rounds to above `limit`, for (top, left, bottom, right)."""
    height, width = (
        (box[i + 2].minimum(others[i + 2]) - box[i].maximum(others[i])).maximum(0) for i in (0, 1)
    )
    first, second = ((edge[2] - edge[0]) * (edge[3] - edge[1]) for edge in (box, others))
    common = height * width
    union = choose(common > 0, first + second - common, 1)
    return (common / union).mantissas(frac_bits, rounding) > limit


def _box_edges(boxes: Exact, is_centred: bool) -> Exact:
    """The tops, lefts, bottoms and rights, along a new first axis."""
    numbers = moves.dense(moves.move_axis(boxes, -1, 0))
    first, second = numbers[:2], numbers[2:]
    if is_centred:
        return moves.concatenated([first - second / 2, first + second / 2])
    return moves.concatenated([first.minimum(second), first.maximum(second)])


@operator("NonMaxSuppression", SUPPRESSION, FIXED, since=10)
def non_max_suppression(
    boxes: AnyTensor,
    scores: AnyTensor,
    max_output_boxes_per_class: IntList | None = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: int = 0,
) -> AnyTensor:
    """Rows (image, class, box) of the best boxes that do not overlap better ones too much.

    Of equal scores, the first box is the better.
    """
    element(boxes, scores, iou_threshold, score_threshold)
    frac_bits = fixed_format_of(boxes).frac_bits
    if scores.ndim != 3:
        raise InvalidValueError(f"scores must be (batch, classes, boxes), not {scores.shape}")
    check_shapes((len(scores), scores.shape[2], 4), boxes=boxes)
    most = one_int(_given(max_output_boxes_per_class, 0), "max_output_boxes_per_class")
    threshold = Tensor(_given(iou_threshold, 0), boxes.dtype).item()
    if not 0 <= threshold <= 1:
        raise InvalidValueError(f"iou_threshold must lie in [0, 1], not {threshold}")
    rule = threshold.raw, frac_bits, current_arithmetic().conversion
    is_candidate = (scores == scores).raw  # all but NaN
    if _given(score_threshold, None) is not None:
        is_candidate = (scores > Tensor(score_threshold, scores.dtype).item()).raw
    edges = _box_edges(exact(boxes), bool(center_point_box))
    ranking = first_in_order(-word_keys(mantissas(scores)), scores.shape[2], axis=2)
    selected = [np.empty((0, 3), np.int64)]
    for image, label in itertools.product(*map(range, scores.shape[:2])):
        ranked = ranking[image, label]
        kept = _survivors(edges[:, image], ranked[is_candidate[image, label][ranked]], most, rule)
        selected.append(rows := np.full((len(kept), 3), (image, label, 0)))
        rows[:, 2] = kept
    return Tensor(np.concatenate(selected))


def _survivors(edges: Exact, ranked: Array, most: int, rule: _Rule) -> Array:
    """Keep each box in turn unless one that is kept suppresses it. Compare a block at a time."""
    kept = ranked[:0]
    for start in range(0, len(ranked), _BOXES_A_BLOCK):
        if len(kept) >= most:
            break
        block = ranked[start : start + _BOXES_A_BLOCK]
        picked = moves.gathered(edges, np.concatenate([kept, block]), 1)
        earlier = tuple(picked[i, :, None] for i in range(4))
        others = tuple(picked[i, len(kept) :] for i in range(4))
        suppresses = _suppresses(earlier, others, *rule).array
        (gone,), places = _as_bits(suppresses[: len(kept)].any(axis=0, keepdims=True)), []
        for place, row in enumerate(_as_bits(suppresses[len(kept) :])):
            if not gone >> place & 1:
                places.append(place)
                gone |= row
        kept = np.concatenate([kept, block[places]])[:most]
    return kept


def _as_bits(truths: Array) -> list[int]:
    """Each row as one integer, lowest bit first."""
    packed = np.packbits(truths, axis=1, bitorder="little")
    return [
        int.from_bytes(row, "little") for row in packed.view(f"V{packed.shape[1]}")[:, 0].tolist()
    ]


def _given(value: Any, default: Any) -> Any:
    """An optional scalar input, which may also be left out by being empty."""
    return default if value is None or 0 in getattr(value, "shape", ()) else value
