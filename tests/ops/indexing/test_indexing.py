"""Operators that gather, scatter and sort."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops, testing
from support.operators import (
    Case,
    Row,
    axes_of,
    booleans,
    elements,
    integers,
    ints,
    onnx_runtime,
    reals,
    shapes,
    sizes,
    table,
)

FLAGS = st.integers(0, 1)
FILLED = shapes(1, min_side=1)
FOLDS = {
    "none": lambda group: group[-1],
    "add": sum,
    "mul": math.prod,
    "max": max,
    "min": min,
    "mean": lambda group: sum(group) / len(group),
}


def along(draw, values):
    x = draw(values)
    return x, draw(axes_of(x.ndim))


def gather(draw):
    x, axis = along(draw, elements(FILLED))
    return Case(x, draw(integers(shapes(0, 2), -x.shape[axis], x.shape[axis] - 1)), axis=axis)


def element_indices(draw, x, axis):
    shape = [draw(sizes(1, size)) for size in x.shape]
    shape[axis] = draw(sizes(1, 4))
    dtype = draw(st.sampled_from([np.int32, np.int64]))
    return draw(integers(tuple(shape), -x.shape[axis], x.shape[axis] - 1, dtype))


def gather_elements(draw):
    x, axis = along(draw, elements(FILLED))
    return Case(x, element_indices(draw, x, axis), axis=axis)


def index_tuples(draw, shape, batch_dims=0):
    outer = (*shape[:batch_dims], *draw(shapes(0, 2, 1, 2)))
    indexed = shape[batch_dims : draw(sizes(batch_dims + 1, len(shape)))]
    return np.stack([draw(integers(outer, -size, size - 1)) for size in indexed], -1)


def gather_nd(draw):
    x = draw(elements(FILLED))
    batch_dims = draw(sizes(0, x.ndim - 1))
    return Case(x, index_tuples(draw, x.shape, batch_dims), batch_dims=batch_dims)


def scatter_elements(reductions):
    def case(draw):
        x, axis = along(draw, reals(FILLED))
        indices = element_indices(draw, x, axis)
        return Case(x, indices, draw(reals(indices.shape)), axis=axis, reduction=draw(reductions))

    return case


def scatter_nd(draw):
    x = draw(reals(FILLED))
    indices = index_tuples(draw, x.shape)
    updates = draw(reals((*indices.shape[:-1], *x.shape[indices.shape[-1] :])))
    return Case(x, indices, updates, reduction=draw(st.sampled_from(list(FOLDS))))


def scattered(x, pairs, reduction):
    """Fold each element with the updates that `pairs` of (place, update) send to it."""
    groups, places = [[value] for value in x.flat], np.arange(x.size).reshape(x.shape)
    for place, update in pairs:
        for position, value in zip(np.ravel(places[place]), np.ravel(update), strict=True):
            groups[position].append(value)
    return np.array([FOLDS[reduction](group) for group in groups]).reshape(x.shape)


def scattered_elements(x, indices, updates, axis, reduction="none"):
    axis %= x.ndim
    places = [(*i[:axis], indices[i], *i[axis + 1 :]) for i in np.ndindex(indices.shape)]
    return scattered(x, zip(places, updates.flat, strict=True), reduction)


def scattered_nd(x, indices, updates, reduction):
    pairs = [(tuple(indices[i]), updates[i]) for i in np.ndindex(indices.shape[:-1])]
    return scattered(x, pairs, reduction)


def tensor_scatter(draw):
    cache = draw(reals(shapes(2, 4, 1)))
    axis, mode = draw(sizes(1, cache.ndim - 1)), draw(st.sampled_from(["linear", "circular"]))
    steps = draw(sizes(1, cache.shape[axis]))
    update = draw(reals((*cache.shape[:axis], steps, *cache.shape[axis + 1 :])))
    starts = integers(cache.shape[:1], 0, 9 if mode == "circular" else cache.shape[axis] - steps)
    return Case(cache, update, draw(st.none() | starts), axis=axis, mode=mode)


def compress(draw):
    x, axis = along(draw, elements(shapes(1)))
    axis = draw(st.sampled_from([None, axis]))
    length = draw(sizes(0, x.size if axis is None else x.shape[axis]))
    return Case(x, draw(booleans((length,))), axis=axis)


def one_hot(draw):
    indices = draw(integers(None, -6, 6) | reals(None, -6, 6))
    depth = draw(integers((), 1, 5) | reals((1,), 1, 5))
    return Case(indices, depth, draw(elements((2,))), axis=draw(axes_of(indices.ndim + 1)))


def one_hot_rows(wraps):
    def oracle(indices, depth, values, axis):
        depth = int(depth.item())
        rows = [
            [values[int(c == int(i) or (wraps and c - depth == int(i)))] for c in range(depth)]
            for i in indices.flat
        ]
        return np.moveaxis(np.array(rows, values.dtype).reshape(*indices.shape, depth), -1, axis)

    return oracle


def reverse_sequence(draw):
    x, batch_axis = draw(reals(shapes(2, min_side=1))), draw(FLAGS)
    lengths = draw(integers((x.shape[batch_axis],), 0, x.shape[1 - batch_axis]))
    return Case(x, lengths, batch_axis=batch_axis, time_axis=1 - batch_axis)


def position(draw):
    x, axis = along(draw, reals(FILLED, -1, 1) | integers(FILLED, 0, 3))
    return Case(x, axis=axis, keepdims=draw(FLAGS), select_last_index=draw(FLAGS))


def top_k(draw):
    x, axis = along(draw, reals(FILLED, -1, 1) | integers(FILLED, -2, 2) | integers(FILLED))
    k = ints([draw(sizes(1, x.shape[axis]))])
    return Case(x, k, axis=axis, largest=draw(FLAGS), outputs=2)


def unique(draw):
    x, axis = along(draw, reals(FILLED, -0.5, 0.5) | integers(FILLED, 0, 1))
    return Case(x, axis=draw(st.sampled_from([None, axis])), sorted=draw(FLAGS), outputs=4)


test_rows = table(
    Row("Gather", gather, units=0, oracle=np.take),
    Row("GatherElements", gather_elements, units=0, oracle=onnx_runtime),
    Row("GatherND", gather_nd, units=0),
    Row("Scatter", scatter_elements(st.none()), units=0, opset=9, oracle=scattered_elements),
    Row(
        "ScatterElements",
        scatter_elements(st.sampled_from(list(FOLDS))),
        units=0.5,
        oracle=scattered_elements,
        bits=scattered_elements,
        bit_cases=scatter_elements(st.sampled_from(["mul", "mean", "add"])),
    ),
    Row("ScatterND", scatter_nd, units=0.5, oracle=scattered_nd, bits=scattered_nd),
    Row("TensorScatter", tensor_scatter, units=0),
    Row("Compress", compress, units=0),
    Row("NonZero", lambda draw: Case(draw(elements(shapes(1)))), units=0),
    Row("OneHot", one_hot, units=0, oracle=one_hot_rows(wraps=True)),
    Row("OneHot", one_hot, units=0, opset=9, oracle=one_hot_rows(wraps=False)),
    Row("ReverseSequence", reverse_sequence, units=0, oracle=onnx_runtime),
    Row("ArgMax", position, units=0),
    Row("ArgMin", position, units=0),
    Row("TopK", top_k, units=0, oracle=onnx_runtime),
    Row("Unique", unique, units=0, oracle=onnx_runtime),
)


def test_a_scattered_mean_of_integers_is_floored():
    mean = ops.scatter_nd(ft.Tensor([-1, 5]), [[0], [0]], ft.Tensor([-1, -2]), reduction="mean")
    assert mean.tolist() == [math.floor(Fraction(-4, 3)), 5]


def test_scattering_leaves_other_infinities_alone():
    x = ft.Tensor([-math.inf, 1, 2], ft.FP16x16)
    product = ops.scatter(x, [1, 1], ft.Tensor([3, 0.5], ft.FP16x16), reduction="mul")
    assert product.numpy().tolist() == [-math.inf, 1.5, 2]


@given(st.data(), testing.formats())
def test_mantissas_of_any_width_sort_as_integers_do(data, dtype):
    bases = data.draw(st.lists(testing.mantissas(dtype), min_size=1, max_size=4))
    raw = [base + step for base in bases for step in data.draw(st.permutations([-1, 0, 0, 1]))]
    x = ft.Tensor.from_raw(raw, dtype)
    values, indices = ops.top_k(x, len(raw))
    assert indices.tolist() == sorted(range(len(raw)), key=lambda i: -raw[i])
    assert values.raw.tolist() == sorted(raw, reverse=True)
    assert ops.unique(x)[0].raw.tolist() == sorted(set(raw))


def test_scalars_empty_tensors_and_strings():
    empty = ft.Tensor(np.zeros((0, 2)), ft.FP64x64)
    assert ops.non_zero(ft.Tensor(3)).shape == (0, 1)
    assert ops.top_k(empty, 1)[0].shape == (0, 1)
    assert ops.arg_max(empty, 1).shape == (0, 1)
    assert [result.shape for result in ops.unique(empty, 0)] == [(0, 2), (0,), (0,), (0,)]
    assert ops.gather_nd(empty, np.zeros((0, 1), int)).shape == (0, 2)
    assert ops.scatter(empty, np.zeros((0, 2), int), empty, reduction="add").identical(empty)
    assert ops.unique(ft.Tensor(["b", "a", "b"]))[0].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.gather(x, [2]), "index 2 is out of bounds"),
        (lambda x: ops.gather(x[:, :0], [2]), "index 2 is out of bounds"),
        (lambda x: ops.gather(x, x), "indices must be integers"),
        (lambda x: ops.gather(x, ft.Tensor([2**64 - 1], np.uint64)), "overflows int64"),
        (lambda x: ops.gather_elements(x, [0]), "ranks must agree"),
        (lambda x: ops.gather_nd(x, [[0, -3]]), "index -3 is out of bounds for axis 1"),
        (lambda x: ops.gather_nd(x, [[0, 0, 0]]), "do not fit data"),
        (lambda x: ops.scatter(x, [[0, 2]], x[:1]), "index 2 is out of bounds"),
        (lambda x: ops.scatter_nd(x, [[0]], x), r"updates of shape \(1, 2\)"),
        (lambda x: ops.scatter_nd(x, [[0], [1]], x, reduction="or"), "reduction cannot be"),
        (lambda x: ops.tensor_scatter(x, x, [0, 1], axis=1), "do not fit a cache"),
        (lambda x: ops.one_hot([0], 0, x[0]), "positive depth"),
        (lambda x: ops.one_hot([0], 2**40, x[0]), "above the limit"),
        (lambda x: ops.reverse_sequence(x, [1, 3]), "lengths from 0 to 2"),
        (lambda x: ops.top_k(x, 3), "top 3 of an axis of size 2"),
        (lambda x: ops.top_k(ops.where(x > 1, x, math.nan), 1), "NaN"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call(ft.Tensor([[0, 1], [2, 3]], ft.FP16x16))
