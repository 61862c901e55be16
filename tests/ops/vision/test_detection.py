import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, integers, onnx_runtime, reals, shapes, sizes, table
from support.oracle import HALF, ROUND, to_bits


def features(draw):
    return draw(reals((2, draw(sizes(1, 2)), *draw(shapes(2, 2, 1, 6)))))


def regions(draw):
    corners = draw(reals((draw(sizes(1, 3)), 2), -3, 5))
    return np.hstack([corners, corners + draw(reals(corners.shape, 0, 6))])


def align_case(draw, transformations=("half_pixel", "output_half_pixel")):
    rois = regions(draw)
    return Case(
        features(draw),
        rois,
        draw(integers((len(rois),), 0, 1)),
        coordinate_transformation_mode=draw(st.sampled_from(transformations)),
        mode=draw(st.sampled_from(["avg", "max"])),
        output_height=draw(sizes(1, 2)),
        output_width=draw(sizes(1, 3)),
        sampling_ratio=draw(sizes(0, 2)),
        spatial_scale=draw(st.sampled_from([1.0, 0.5])),
    )


def old_align_case(draw):
    case = align_case(draw, [None])
    # Odd steps keep samples off the image's margin, where float32 could fall on either side.
    case.inputs[1][...] += 1 / 97
    return case


def pool_case(draw):
    rois = regions(draw)
    # With 1, 2 or 4 bins, float32 finds their edges exactly.
    bins = [2 ** draw(sizes(0, 2)) for _ in range(2)]
    rois = np.hstack([draw(integers((len(rois), 1), 0, 1)), rois])
    scale = draw(st.sampled_from([1.0, 0.5]))
    return Case(features(draw), rois, pooled_shape=bins, spatial_scale=scale)


def suppression_case(draw):
    batch, classes, count = draw(sizes(1, 2)), draw(sizes(1, 2)), draw(sizes(1, 12))
    # Whole coordinates keep every overlap far from the thresholds, or exactly on them.
    boxes = draw(integers((batch, count, 4), 0, 5)).astype(float)
    return Case(
        boxes,
        draw(reals((batch, classes, count), 0, 1)),
        np.array([draw(st.sampled_from([20, 2, 0]))]),
        np.array([draw(st.sampled_from([0.25, 0.5, 0, 1]))], float),
        draw(st.sampled_from([None, np.array([0.5])])),
        center_point_box=draw(sizes(0, 1)),
    )


def bin_samples(low, high, bins, size, ratio, is_shifted):
    """For each bin, for each of its samples, two pixels and their weights."""
    start, extent = (low - HALF, high - low) if is_shifted else (low, max(high - low, Fraction(1)))
    count = ratio or math.ceil(extent / bins)

    def pixels(at):
        is_near = -1 <= at <= size
        first, share = divmod(min(max(at, 0), size - 1), 1)
        return (first, (1 - share) * is_near), (min(first + 1, size - 1), share * is_near)

    return [
        [pixels(start + extent / bins * (i + (j + HALF) / count)) for j in range(count)]
        for i in range(bins)
    ]


def aligned(x, rois, images, *, mode, output_height, output_width, sampling_ratio, **options):
    y = np.zeros((len(rois), x.shape[1], output_height, output_width), object)
    sampling = sampling_ratio, options["coordinate_transformation_mode"] == "half_pixel"
    for roi, channel, i, j in np.ndindex(y.shape):
        left, top, right, bottom = rois[roi] * options["spatial_scale"]
        rows = bin_samples(top, bottom, output_height, x.shape[2], *sampling)[i]
        columns = bin_samples(left, right, output_width, x.shape[3], *sampling)[j]
        taps = itertools.product(itertools.chain(*rows), itertools.chain(*columns))
        if terms := [x[images[roi], channel, r, c] * u * v for (r, u), (c, v) in taps]:
            y[roi, channel, i, j] = max(terms) if mode == "max" else sum(terms) * 4 / len(terms)
    return y


def aligned_unshifted(*inputs, **options):
    return aligned(*inputs, coordinate_transformation_mode="output_half_pixel", **options)


def overlapping_case(draw):
    """Close boxes, so that in a tiny format many overlaps round to the threshold."""
    corners = np.array([0, 0, 3, 3]) + draw(reals((2, 8, 4), -1.5, 1.5))
    scores, threshold = draw(reals((2, 2, 8), 0, 1)), draw(reals((1,), 0.2, 0.8))
    least = draw(st.none() | reals((1,), 0, 0.5))
    return Case(
        corners, scores, np.array([6]), threshold, least, center_point_box=draw(sizes(0, 1))
    )


def overlap(a, b, is_centred):
    def sides(box):
        ends = (box[:2] - box[2:] / 2, box[:2] + box[2:] / 2) if is_centred else (box[:2], box[2:])
        return np.minimum(*ends), np.maximum(*ends)

    (a_low, a_high), (b_low, b_high) = sides(a), sides(b)
    common = np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0).prod()
    return common and common / ((a_high - a_low).prod() + (b_high - b_low).prod() - common)


def selected(boxes, scores, most, threshold, least, center_point_box, fmt, arithmetic):
    def suppresses(a, b):
        share = overlap(a, b, center_point_box)
        return to_bits(share, fmt.frac_bits, arithmetic.conversion) > threshold[0]

    rows = []
    for image, kind in np.ndindex(scores.shape[:2]):
        kept, line = [], scores[image, kind]
        for i in np.argsort(-line, kind="stable"):
            is_hidden = any(suppresses(boxes[image, j], boxes[image, i]) for j in kept)
            if not is_hidden and (least is None or line[i] > least[0]):
                kept.append(i)
        rows += [(image, kind, i) for i in kept[: most[0]]]
    return np.array(rows, np.int64).reshape(-1, 3)


test_rows = table(
    Row(
        "RoiAlign", old_align_case, units=0.5, opset=10, oracle=onnx_runtime, bits=aligned_unshifted
    ),
    Row("RoiAlign", align_case, units=0.5, bits=aligned, compiled=True),
    Row("MaxRoiPool", pool_case, units=0, opset=7, oracle=onnx_runtime),
    Row(
        "NonMaxSuppression",
        suppression_case,
        units=0,
        bits=selected,
        bit_cases=overlapping_case,
        choices={"conversion": tuple(ROUND)},
    ),
)


def tensor(values):
    return ft.Tensor(values, ft.FP16x16)


X, BOXES, SCORES = (
    tensor(np.ones((1, 1, 2, 2))),
    tensor([[[0, 0, 2, 2], [1, 1, 3, 3]]]),
    tensor([[[1, 2]]]),
)


def test_an_overlap_equal_to_the_threshold_is_kept_however_it_rounds():
    assert ops.non_max_suppression(BOXES, SCORES, 5, 1 / 7).tolist() == [[0, 0, 1], [0, 0, 0]]
    assert ops.non_max_suppression(BOXES, SCORES, 5, 1 / 7 - 2**-16).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("most", [70, 1000])
def test_many_boxes_are_suppressed_by_all_that_are_kept(most):
    """Boxes of width 3 along a line overlap by more than a third only if they are neighbours."""
    places = np.random.default_rng(0).permutation(300).tolist()
    boxes = ft.Tensor([[[0, x, 1, x + 3] for x in places]], ft.FP16x16)
    kept = []
    for box, x in enumerate(places):
        if all(abs(x - places[other]) > 1 for other in kept):
            kept.append(box)
    scores = ft.Tensor([[range(300, 0, -1)]], ft.FP16x16)
    got = ops.non_max_suppression(boxes, scores, [most], 1 / 3)
    assert got.tolist() == [[0, 0, box] for box in kept[:most]]


def test_no_regions_give_an_empty_result():
    none = tensor(np.zeros((0, 5)))
    assert ops.max_roi_pool(X, none, pooled_shape=[2, 3]).shape == (0, 1, 2, 3)
    assert ops.roi_align(X, none[:, 1:], ft.Tensor(np.zeros(0, int))).shape == (0, 1, 1, 1)
    assert ops.non_max_suppression(BOXES[:, :0], SCORES[..., :0], 3).shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ops.roi_align(X, BOXES[0], ft.Tensor([0, 1])),
            r"batch_indices must lie in \[0, 1\)",
        ),
        (lambda: ops.roi_align(X, BOXES[0] * 20000, ft.Tensor([0, 0])), "above the limit"),
        (lambda: ops.roi_align(X[0], BOXES[0], ft.Tensor([0, 0])), "height, width"),
        (lambda: ops.max_roi_pool(X, BOXES[0], pooled_shape=[1, 1]), "rois must have the shape"),
        (lambda: ops.non_max_suppression(BOXES, SCORES, 1, 2), "iou_threshold must lie in"),
        (lambda: ops.non_max_suppression(BOXES, SCORES[..., :1]), "boxes must have the shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call()
