"""Operators that reshape, join, cut and pad."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from fixtensor.tensor.operands import mantissas
from support.operators import (
    Case,
    Row,
    axes_of,
    broadcastable,
    elements,
    ints,
    onnx_runtime,
    reals,
    run,
    shapes,
    sizes,
    some_axes,
    table,
)
from support.oracle import to_bits

FLAGS = st.integers(0, 1)


def shape(draw):
    start, end = (draw(st.none() | st.integers(-5, 5)) for _ in range(2))
    return Case(draw(elements()), start=start, end=end)


def reshape(draw):
    x = draw(elements(shapes(min_side=1)))
    new = list(draw(st.permutations([*x.shape, 1])))
    new = [0 if x.shape[i : i + 1] == (n,) and draw(FLAGS) else n for i, n in enumerate(new)]
    if draw(FLAGS):
        new[draw(axes_of(len(new)))] = -1
    return Case(x, ints(new))


def flatten(draw):
    x = draw(elements())
    return Case(x, axis=draw(st.integers(-x.ndim, x.ndim)))


def squeeze(draw):
    x = draw(elements(shapes(1, 4, max_side=2)))
    axes = [axis for axis in draw(some_axes(x.ndim)) if x.shape[axis] == 1]
    return Case(x, ints(axes) if axes else None)


def squeeze_no_axes(draw):
    return Case(draw(elements(shapes(1, 4, max_side=2))), ints([]))


def unsqueeze(draw):
    x, count = draw(elements()), draw(sizes(1, 2))
    return Case(x, ints(draw(some_axes(x.ndim + count, count, count))))


def transpose(draw):
    x = draw(elements(shapes(1, 4)))
    return Case(x, perm=draw(st.none() | st.permutations(range(x.ndim))))


def expand(draw):
    own, other = draw(broadcastable())
    return Case(draw(elements(own)), ints(other))


def tile(draw):
    x = draw(elements())
    return Case(x, ints([draw(sizes(0, 2)) for _ in x.shape]))


def blocks(is_deep):
    def case(draw):
        block, (n, c, h, w) = draw(sizes(1, 3)), draw(shapes(4, 4, 1, 2))
        shape = (n, c * block**2, h, w) if is_deep else (n, c, h * block, w * block)
        return Case(
            draw(elements(shape)), blocksize=block, mode=draw(st.sampled_from(["DCR", "CRD"]))
        )

    return case


def concat(draw):
    shape = list(draw(shapes(1)))
    axis, parts = draw(axes_of(len(shape))), []
    for _ in range(draw(sizes())):
        shape[axis], limit = draw(sizes(0, 2)), draw(st.sampled_from([0.1, 500]))
        parts.append(draw(reals(tuple(shape), -limit, limit)))
    return Case(*parts, axis=axis)


def split(draw):
    lengths, shape = draw(st.lists(sizes(0, 3), min_size=1, max_size=3)), list(draw(shapes(1)))
    axis = draw(axes_of(len(shape)))
    shape[axis] = sum(lengths)
    return Case(draw(elements(tuple(shape))), ints(lengths), axis=axis, outputs=len(lengths))


def split_evenly(draw):
    count = draw(sizes(1, 3))
    x = draw(elements((2, draw(sizes(5, 9)))))
    return Case(x, axis=-1, num_outputs=count, outputs=count)


def slices(draw):
    x = draw(reals(shapes(1, min_side=1)))
    axes = draw(some_axes(x.ndim, 1))
    starts, ends = ([draw(st.integers(-6, 6) | st.just(-(2**63))) for _ in axes] for _ in range(2))
    steps = [draw(st.sampled_from([1, -1, 2, -3])) for _ in axes]
    return Case(x, ints(starts), ints(ends), ints(axes), ints(steps))


def pad(draw):
    x = draw(elements(shapes(1, min_side=1)))
    mode, axes = (
        draw(st.sampled_from(["constant", "edge", "reflect", "wrap"])),
        draw(some_axes(x.ndim)),
    )
    before, after = [], []
    for axis in axes:
        crop = draw(sizes(0, x.shape[axis] - 1))
        amounts = sizes(0, x.shape[axis] - crop - 1 if mode == "reflect" else 6)
        pair = draw(st.permutations([-crop or draw(amounts), draw(amounts)]))
        before.append(pair[0])
        after.append(pair[1])
    value = np.asarray(x.flat[0]) if mode == "constant" and draw(FLAGS) else None
    return Case(x, ints(before + after), value, ints(axes), mode=mode)


def pad_by_attributes(draw):
    x = draw(reals(shapes(1)))
    return Case(x, pads=[draw(sizes(0, 2)) for _ in 2 * x.shape], value=draw(st.floats(-4, 4)))


def padded_by_attributes(x, pads, value, fmt, arithmetic):
    widths, value = (
        np.reshape(pads, (2, -1)).T,
        to_bits(value, fmt.frac_bits, arithmetic.conversion),
    )
    y = np.full(x.shape + widths.sum(1), value)
    y[*map(slice, widths[:, 0], widths[:, 0] + x.shape)] = x
    return y


def center_crop_pad(draw):
    x = draw(reals(shapes(1, min_side=1)))
    axes = draw(some_axes(x.ndim, 1))
    return Case(x, ints([draw(sizes(1, 7)) for _ in axes]), axes=axes)


def trilu(draw):
    k = draw(st.none() | st.integers(-5, 5).map(ints))
    return Case(draw(elements(shapes(2, 3))), k, upper=draw(FLAGS))


def as_attribute(cases, *names):
    """The form of older opsets, in which the inputs after the first were attributes."""

    def case(draw):
        new = cases(draw)
        moved = {
            n: x.tolist() for n, x in zip(names, new.inputs[1:], strict=False) if x is not None
        }
        return Case(new.inputs[0], outputs=new.outputs, **new.attributes, **moved)

    return case


test_rows = table(
    Row("Shape", shape, units=0, oracle=lambda x, start=0, end=None: ints(x.shape[start:end])),
    Row("Size", lambda draw: Case(draw(elements())), units=0),
    Row("Reshape", reshape, units=0),
    Row("Flatten", flatten, units=0, oracle=onnx_runtime),
    Row("Squeeze", squeeze, units=0),
    Row("Squeeze", as_attribute(squeeze, "axes"), units=0, opset=11, oracle=onnx_runtime),
    Row("Squeeze", squeeze_no_axes, units=0, oracle=onnx_runtime, label="empty"),
    Row("Unsqueeze", unsqueeze, units=0),
    Row("Unsqueeze", as_attribute(unsqueeze, "axes"), units=0, opset=11, oracle=onnx_runtime),
    Row("Transpose", transpose, units=0),
    Row("Expand", expand, units=0),
    Row("Tile", tile, units=0),
    Row("DepthToSpace", blocks(is_deep=True), units=0),
    Row("SpaceToDepth", blocks(is_deep=False), units=0),
    Row("Concat", concat, units=0),
    Row("Split", split, units=0),
    Row("Split", split_evenly, units=0, label="evenly"),
    Row("Split", as_attribute(split, "split"), units=0, opset=11),
    Row("Slice", slices, units=0, oracle=onnx_runtime),
    Row("Slice", as_attribute(slices, "starts", "ends", "axes"), units=0, opset=9),
    Row("Pad", pad, units=0),
    Row("Pad", pad_by_attributes, units=0.5, opset=7, bits=padded_by_attributes),
    Row("CenterCropPad", center_crop_pad, units=0),
    Row("Trilu", trilu, units=0),
)


@pytest.mark.parametrize(
    ("pads", "mode", "expected"),
    [
        ([-1, 2], "reflect", [1, 2, 3, 2, 1]),
        ([-1, 2], "wrap", [1, 2, 3, 1, 2]),
        ([2, -3], "edge", [0, 0, 0]),
        ([-5, 3], "constant", [0, 0]),
        ([-2, -2], "reflect", []),
    ],
)
def test_negative_pads_crop_first(pads, mode, expected):
    assert ops.pad(ft.Tensor([0, 1, 2, 3], ft.FP64x64), pads, mode=mode).tolist() == expected


def test_padding_keeps_infinity_and_takes_a_mask():
    case = Case(np.array([math.inf, 1]), pads=[1, 0], value=-3.4e38)
    (padded,) = run(Row("Pad", None, units=0, opset=7), case, ft.FP16x16)
    assert padded.numpy().tolist() == [-math.inf, math.inf, 1]


def test_strings_are_padded_with_empty_ones():
    assert ops.pad(ft.Tensor(["a"]), [1, 1]).tolist() == ["", "a", ""]


def test_a_size_is_inferred_in_an_empty_batch():
    x = ft.Tensor(np.zeros((0, 3, 4)), ft.FP16x16)
    assert ops.reshape(x, [0, -1, 2]).shape == (0, 6, 2)
    assert ops.reshape(x, [3, 0], allowzero=1).shape == (3, 0)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: ops.reshape(x, [-1]),
        lambda x: ops.squeeze(ops.unsqueeze(x, [0, -1])),
        lambda x: ops.transpose(x),
        lambda x: ops.expand(x, [5, 1, 1]),
        lambda x: ops.slice(x, [1], [-9], [1], [-1]),
        lambda x: ops.split(x, num_outputs=2)[1],
        lambda x: ops.gather(x, 1),
        lambda x: ops.pad(x, [-1, 0, 0, 0]),
        lambda x: ops.einsum("ii->i", x),
    ],
)
def test_moves_that_need_no_copy_make_none(move):
    x = ft.Tensor([[1, 2], [3, 4]], ft.FP64x64)
    assert np.shares_memory(mantissas(move(x)).array, mantissas(x).array)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.reshape(x, [-2, 2]), "cannot reshape"),
        (lambda x: ops.reshape(x, x), "shape must be integers"),
        (lambda x: ops.squeeze(x, [0]), "size not equal to one"),
        (lambda x: ops.unsqueeze(x, [0, -3]), "name an axis twice"),
        (lambda x: ops.expand(x, [2**40, 1]), "above the limit"),
        (lambda x: ops.tile(x, [2**40]), "above the limit"),
        (lambda x: ops.tile(x, [1, 1]), "repeats must be 1 integers"),
        (lambda x: ops.space_to_depth(x.reshape(1, 1, 1, 4), 2), "do not tile"),
        (lambda x: ops.depth_to_space(x.reshape(1, 2, 1, 2), 2), "do not fill"),
        (lambda x: ops.concat(x, x.astype(np.int64), axis=0), "cannot mix"),
        (lambda x: ops.split(x, [1, 2]), "cannot split an axis of size 4"),
        (lambda x: ops.split(x, outputs=3), "cannot split an axis of size 4"),
        (lambda x: ops.split(x, [2, 2], num_outputs=2), "give either"),
        (lambda x: ops.slice(x, [0], [1, 2]), "equally long"),
        (lambda x: ops.slice(x, [0], [1], [0], [0]), "step cannot be zero"),
        (lambda x: ops.pad(x, [1]), "need 2 pads"),
        (lambda x: ops.pad(x, [-3, -2]), "crop more than"),
        (lambda x: ops.pad(x, [-5, 3], mode="edge"), "crop more than"),
        (lambda x: ops.pad(x, [-4, 1], mode="wrap"), "too few"),
        (lambda x: ops.pad(x, [-1, 3], mode="reflect"), "keeps 3 element.s., too few"),
        (lambda x: ops.pad(x, [0, 2**40]), "above the limit"),
        (lambda x: ops.pad(x, [1, 1], mode="mirror"), "mode cannot be 'mirror'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call(ft.Tensor([0, 1, 2, 3], ft.FP16x16))
