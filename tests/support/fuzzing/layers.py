"""Layers that compute. Each adds nodes to a draft, or finds itself unfit before it adds any."""

import math

import numpy as np
from onnx import TensorProto

from support.fuzzing.drafts import WIDTHS, Value, is_open, require


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _broadcasting(draft, shape):
    kept = shape[draft.random.randint(0, len(shape)) :] if draft.chance(0.5) else shape
    return tuple(1 if draft.chance(0.3) else size for size in kept)


def _operand(draft, x):
    shape = _broadcasting(draft, x.shape)
    if draft.chance(0.4):
        return draft.input(shape)
    return draft.weights(*(1 if is_open(size) else size for size in shape))


def unary(draft, x):
    op = draft.choose(
        ["Relu", "Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Gelu", "HardSwish", "Floor"]
    )
    return Value(draft.node(op, x), x.shape)


def binary(draft, x):
    op = draft.choose(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"])
    return Value(draft.node(op, *draft.random.sample([x, _operand(draft, x)], 2)), x.shape)


def discarding(draft, x):
    """Where drops the elements that have no value, if there are any."""
    lowest = draft.real(draft.choose([0, 0, 1]))
    given = draft.node("Abs", x) if draft.chance(0.6) else x
    partial = draft.node(draft.choose(["Sqrt", "Reciprocal"]), given)
    return Value(draft.node("Where", draft.node("Greater", given, lowest), partial, x), x.shape)


def masked(draft, x):
    mask = draft.input(_broadcasting(draft, x.shape), np.bool_)
    return Value(draft.node("Where", mask, x, _operand(draft, x)), x.shape)


def dense(draft, x):
    require(x.shape and not is_open(terms := x.shape[-1]))
    shape = (*x.shape[:-1], columns := draft.choose(WIDTHS))
    if len(shape) == 2 and draft.chance(0.5):
        weights, bias = draft.weights(columns, terms, terms=terms), draft.weights(columns)
        return Value(draft.node("Gemm", x, weights, bias, transB=1), shape)
    return Value(draft.node("MatMul", x, draft.weights(terms, columns, terms=terms)), shape)


def gram(draft, x):
    """A product in which both operands vary, and whose rows, columns or terms may be open."""
    require((rank := len(x.shape)) > 1)
    turned = draft.node("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
    operands, size = draft.choose([((x, turned), x.shape[-2]), ((turned, x), x.shape[-1])])
    sums = draft.node("MatMul", *operands)
    return Value(draft.node("Mul", sums, draft.real(1 / 16)), (*x.shape[:-2], size, size))


def normalised(draft, x):
    axis = draft.choose([draft.axis(x), len(x.shape) - 1])
    if is_open(x.shape[-1]) or draft.chance(0.5):
        return Value(draft.node(draft.choose(["Softmax", "LogSoftmax"]), x, axis=axis), x.shape)
    op = draft.choose(["LayerNormalization", "RMSNormalization"])
    return Value(draft.node(op, x, draft.weights(x.shape[-1])), x.shape)


def reduced(draft, x):
    axes = sorted({draft.axis(x), draft.axis(x)})
    op = draft.choose(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
    if draft.chance(0.6):
        return Value(draft.node("Sub", x, draft.node(op, x, axes)), x.shape)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return Value(draft.node(op, x, axes, keepdims=0), shape)


def looked_up(draft, x):
    """The index of an extreme picks a row of a table, or a slice of the value itself."""
    axis = draft.axis(x)
    indices = draft.node(draft.choose(["ArgMax", "ArgMin"]), x, axis=axis, keepdims=0)
    if len(x.shape) <= 2 and draft.chance(0.5):
        shape = replaced(x.shape, axis, *replaced(x.shape, axis))
        return Value(draft.node("Gather", x, indices, axis=axis), shape)
    table = draft.weights(rows := draft.choose([7, 200]), width := draft.choose(WIDTHS))
    picked = draft.node("Gather", table, draft.node("Mod", indices, rows))
    return Value(picked, (*replaced(x.shape, axis), width))


def _window(draft, x):
    """Return a window's attributes, and the sizes that it leaves."""
    require(len(x.shape) in (3, 4))
    kernel, strides, dilations, before, after, sizes = ([] for _ in range(6))
    for size in x.shape[2:]:
        kernel.append(taps := draft.choose([1, 2, 3, 3, 3, 5]))
        strides.append(stride := draft.choose([1, 1, 2, 3]))
        dilations.append(gap := draft.choose([1, 1, 1, 2]))
        for pads in (before, after):
            pads.append(draft.choose([0, taps // 2, taps // 2, taps - 1]))
        growth = before[-1] + after[-1] - (taps - 1) * gap - 1
        sizes.append(draft.derived_size() if is_open(size) else (size + growth) // stride + 1)
        require(is_open(size) or sizes[-1] > 0)
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    return window | {"pads": before + after}, sizes


def convolution(draft, x):
    window, sizes = _window(draft, x)
    require(not is_open(channels := x.shape[1]))
    groups = draft.choose([1, 1, 1, channels, math.gcd(channels, 2)])
    filters = draft.choose(WIDTHS[:12]) if groups == 1 else channels
    each = (channels // groups, *window["kernel_shape"])
    weights = draft.weights(filters, *each, terms=math.prod(each))
    bias = draft.choose(["", draft.weights(filters)])
    sums = draft.node("Conv", x, weights, bias, group=groups, **window)
    return Value(sums, (x.shape[0], filters, *sizes))


def pool(draft, x):
    window, sizes = _window(draft, x)
    op = draft.choose(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool"])
    if op == "GlobalAveragePool":
        return Value(draft.node("Add", x, draft.node(op, x)), x.shape)
    if op == "AveragePool":
        window["count_include_pad"] = draft.choose([0, 1])
    if all(map(is_open, sizes)):
        window["ceil_mode"] = draft.choose([0, 0, 1])
    return Value(draft.node(op, x, **window), (*x.shape[:2], *sizes))


def quantised(draft, x):
    require(x.shape and not is_open(terms := x.shape[-1]))
    zero = draft.constant(draft.choose([np.uint8(131), np.int8(-3)]))
    codes = draft.node("QuantizeLinear", x, draft.real(0.03), zero)
    weights = draft.rng.integers(-128, 128, (terms, columns := draft.choose(WIDTHS)), np.int8)
    sums = draft.node("MatMulInteger", codes, draft.constant(weights), zero)
    return Value(draft.node("DequantizeLinear", sums, draft.real(1e-4)), (*x.shape[:-1], columns))


def opaque(draft, x):
    """No program holds these nodes, so one stage ends here and another begins."""
    axis = draft.axis(x)
    if draft.chance(0.5):
        others = [other for other in range(len(x.shape)) if other != axis]
        peaks = draft.node("ReduceMax", x, others, keepdims=0, noop_with_empty_axes=1)
        kept = draft.node("Compress", x, draft.node("Greater", peaks, draft.real(0)), axis=axis)
        return Value(kept, replaced(x.shape, axis, draft.derived_size()))
    count = draft.node("Size", draft.node("NonZero", draft.node("Relu", x)))
    offset = draft.node("Cast", draft.node("Mod", count, 5), to=TensorProto.FLOAT)
    return Value(draft.node("Add", x, offset), x.shape)


LAYERS = [
    *[dense, convolution] * 4,
    *[binary, pool] * 3,
    *[unary, normalised, reduced, gram, opaque] * 2,
    *[discarding, masked, looked_up, quantised],
]
