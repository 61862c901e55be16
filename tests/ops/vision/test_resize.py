import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import (
    Case,
    Parameter,
    Row,
    integers,
    onnx_runtime,
    reals,
    shapes,
    sizes,
    table,
)
from support.oracle import HALF

TRANSFORMATIONS = [
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
]
NEAREST_MODES = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
GROWING, SHRINKING = [2, 1.3, 1.5, 7 / 3], [0.5, 0.7, 0.6, 0.9]


def floats32(values):
    return Parameter(np.array(values, np.float32))


def resize_case(draw, x, axes, scales, **attributes):
    """The axes change in size, since ONNX Runtime copies a tensor whose shape stays."""
    transformation = draw(st.sampled_from(TRANSFORMATIONS))
    roi = None
    if transformation == "tf_crop_and_resize":
        ends = [[0, 0.25, -0.25]] * len(axes) + [[1, 0.625, 1.5]] * len(axes)
        roi = floats32([draw(st.sampled_from(options)) for options in ends])
        attributes["extrapolation_value"] = 7.5
    attributes |= {"axes": axes, "coordinate_transformation_mode": transformation}
    if draw(st.booleans()):
        return Case(x, roi, floats32([draw(st.sampled_from(scales)) for _ in axes]), **attributes)
    lengths = [draw(sizes(1, 12).filter(x.shape[axis].__ne__)) for axis in axes]
    policy = draw(st.sampled_from(["stretch", "not_smaller", "not_larger"]))
    return Case(x, roi, None, np.array(lengths), keep_aspect_ratio_policy=policy, **attributes)


def nearest_case(draw):
    x = draw(reals((2, draw(sizes(4, 40)), draw(sizes(4, 12)))))
    # ONNX Runtime skips a negative axis when it keeps the aspect ratio.
    axes, mode = draw(st.sampled_from([[1], [2], [2, 1]])), draw(st.sampled_from(NEAREST_MODES))
    return resize_case(draw, x, axes, GROWING + SHRINKING, nearest_mode=mode)


def filter_case(draw, scales=(*GROWING, *SHRINKING)):
    x = draw(reals((2, draw(sizes(4, 6)), draw(sizes(4, 6)))))
    return resize_case(
        draw,
        x,
        draw(st.sampled_from([[1], [-1], [2, 1]])),
        scales,
        mode=draw(st.sampled_from(["linear", "cubic"])),
        cubic_coeff_a=draw(st.sampled_from([-0.75, -0.5, -0.6])),
        antialias=draw(sizes(0, 1)),
        exclude_outside=draw(sizes(0, 1)),
    )


def old_case(draw, scales=GROWING, values=reals, modes=("nearest", "linear")):
    x = draw(values(shapes(2, 2, 4, 9)))[None, None]
    chosen = floats32([1, 1, *(draw(st.sampled_from(scales)) for _ in range(2))])
    return Case(x, chosen, mode=draw(st.sampled_from(modes)))


def attribute_case(draw):
    case = old_case(draw)
    return Case(case.inputs[0], scales=case.inputs[1].array.tolist(), **case.attributes)


def byte_case(draw):
    return old_case(draw, values=lambda shape: integers(shape, dtype=np.uint8), modes=["nearest"])


def position(transformation, i, size, length, scale, start, end):
    share = Fraction(i, length - 1) if length > 1 else None
    centred = (i + HALF) / scale - HALF
    return {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (size - length / scale) / 2,
        "pytorch_half_pixel": centred if length > 1 else 0,
        "align_corners": (share or 0) * (size - 1),
        "asymmetric": i / scale,
        "tf_crop_and_resize": (start + (HALF if share is None else share) * (end - start))
        * (size - 1),
    }[transformation]


def filter_weight(d, mode, a):
    if mode == "linear":
        return max(1 - d, 0)
    if d <= 1:
        return (a + 2) * d**3 - (a + 3) * d**2 + 1
    return a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a if d < 2 else 0


def interpolated(x, roi, scales, lengths=None, *, axes, keep_aspect_ratio_policy=None, **options):
    old = [x.shape[axis] for axis in axes]
    if scales is not None:
        lengths = [
            int(np.float32(float(s)) * np.float32(n)) for s, n in zip(scales, old, strict=True)
        ]
    else:
        scales = [Fraction(int(new), n) for new, n in zip(lengths, old, strict=True)]
        if pick := {"not_larger": min, "not_smaller": max}.get(keep_aspect_ratio_policy):
            scales = [pick(scales)] * len(axes)
            lengths = [int(np.float32(float(scales[0])) * np.float32(n) + 0.5) for n in old]
    transformation = options["coordinate_transformation_mode"]
    outside = np.zeros([1] * x.ndim, bool)
    for k, axis in enumerate(axes):
        size, length, scale = old[k], int(lengths[k]), scales[k]
        crop = (0, 1) if roi is None else roi[k :: len(axes)]
        squeeze = min(scale, 1) if options["antialias"] else 1
        at = [position(transformation, i, size, length, scale, *crop) for i in range(length)]
        matrix = np.zeros((length, size), object)
        is_outside = np.array([roi is not None and not 0 <= p <= size - 1 for p in at])
        for row, p in zip(matrix, np.where(is_outside, 0, np.array(at, object)), strict=True):
            reach = math.ceil(2 / squeeze) + 3
            for j in range(size) if options["exclude_outside"] else range(-reach, size + reach):
                d = abs(Fraction(p) - j) * squeeze
                row[min(max(j, 0), size - 1)] += filter_weight(
                    d, options["mode"], options["cubic_coeff_a"]
                )
            row /= Fraction(row.sum())
        x = (x.swapaxes(axis, -1) @ matrix.T).swapaxes(axis, -1)
        outside = (outside.swapaxes(axis, -1) | is_outside).swapaxes(axis, -1)
    return np.where(outside, options.get("extrapolation_value", 0), x)


def linear_case(draw):
    return old_case(draw, GROWING + SHRINKING, modes=["linear"])


def old_interpolated(x, scales, mode):
    plain = {"antialias": 0, "exclude_outside": 0, "cubic_coeff_a": None}
    plain |= {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    return interpolated(x, None, scales[2:], axes=[2, 3], **plain)


test_rows = table(
    Row("Resize", nearest_case, units=0, oracle=onnx_runtime, label="nearest"),
    # The reference takes sizes from scales in float64, so these scales are exact in both.
    Row(
        "Resize",
        lambda draw: filter_case(draw, [2, 1.25, 0.5, 0.75]),
        units=0.5,
        noise=1e-5,
        bits=interpolated,
        bit_cases=filter_case,
        compiled=True,
    ),
    Row(
        "Resize",
        lambda draw: old_case(draw, GROWING + SHRINKING),
        units=0.5,
        opset=10,
        oracle=onnx_runtime,
        bits=old_interpolated,
        bit_cases=linear_case,
    ),
    Row(
        "Upsample",
        old_case,
        units=0.5,
        opset=9,
        oracle=onnx_runtime,
        bits=old_interpolated,
        bit_cases=lambda draw: old_case(draw, modes=["linear"]),
    ),
    Row("Upsample", attribute_case, units=0.5, opset=7, oracle=onnx_runtime),
    Row("Upsample", byte_case, units=0, opset=9, oracle=onnx_runtime, label="uint8"),
)

X = ft.Tensor(np.arange(30), ft.FP16x16)


@pytest.mark.parametrize(("scale", "length"), [(1 / 3, 10), (1.3, 39), (0.01, 0)])
def test_sizes_follow_float32(scale, length):
    for given in (scale, float(np.float32(scale))):
        assert ops.resize(X, scales=[given]).shape == (length,)


@pytest.mark.parametrize(
    ("size", "scale", "mode", "index", "pixel"),
    [(107, 1.3, "round_prefer_floor", 19, 14), (14, 135 / 14, "round_prefer_ceil", 67, 7)],
)
def test_a_position_next_to_a_half_is_a_tie_as_in_onnx_runtime(size, scale, mode, index, pixel):
    assert ops.resize(ft.Tensor(np.arange(size)), scales=[scale], nearest_mode=mode)[index] == pixel


def test_half_pixel_for_nearest_neighbours_has_no_shift_back():
    options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    assert ops.resize(X, sizes=[3], **options).tolist() == [5, 15, 25]


def test_nearest_moves_infinity():
    x = ft.Tensor([-math.inf, 1], ft.FP16x16)
    assert ops.resize(x, scales=[2]).numpy().tolist() == [-math.inf, -math.inf, 1, 1]


def test_integers_are_interpolated_exactly_and_truncated():
    y = ops.upsample(ft.Tensor([255, 250], np.uint8), [2], mode="linear")
    assert y.identical(ft.Tensor([255, 252, 250, 250], np.uint8))


def test_cubic_overshoot_overflows_only_where_it_is_kept():
    x = ft.Tensor([0, 65000, 65000, 0], ft.FP16x16)
    with pytest.raises(OverflowError):
        ops.resize(x, scales=[2], mode="cubic")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 1}
    y = ops.resize(x[None][[0, 0]], [2, 0, 3, 1], sizes=[2, 8], mode="cubic", **crop)
    assert y.tolist() == [[1] * 8] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either scales or sizes"),
        ({"scales": [2], "sizes": [3]}, "either scales or sizes"),
        ({"scales": [0]}, "scales must lie in"),
        ({"scales": [math.inf]}, "finite"),
        ({"scales": [2, 2]}, "scales must be 1 numbers"),
        ({"scales": [1e12]}, "above the limit"),
        ({"sizes": [-1]}, "cannot be resized"),
        ({"sizes": [2, 2]}, "cannot be resized"),
        ({"sizes": [2, 2], "axes": [0, -1]}, "twice"),
        ({"sizes": [2], "mode": "area"}, "choose one of nearest, linear, cubic"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ops.resize(X, **arguments)
