"""Layers that move elements, by sizes that the model computes from shapes."""

from onnx import TensorProto

from support.fuzzing.drafts import Value, is_open, require
from support.fuzzing.layers import replaced

_END = 2**63 - 1


def size_of(draft, x, axis):
    """The size of an axis as a vector of one, in any of the ways that exporters write."""
    match draft.choose(range(3)):
        case 0:
            return draft.node("Shape", x, start=axis, end=axis + 1)
        case 1:
            return draft.node("Slice", draft.node("Shape", x), [axis], [axis + 1])
    return draft.node("Unsqueeze", draft.node("Gather", draft.node("Shape", x), axis), [0])


def shape_from(draft, *sizes):
    return draft.node("Concat", *([n] if isinstance(n, int) else n for n in sizes), axis=0)


def counting(draft, start, stop, step=1):
    """A Range, whose ends are ints or vectors of one."""
    ends = (n if isinstance(n, int) else draft.node("Squeeze", n) for n in (start, stop))
    return draft.node("Range", *ends, step)


def _sizes(draft, x):
    return [size_of(draft, x, axis) if is_open(n) else n for axis, n in enumerate(x.shape)]


def transposed(draft, x):
    require(len(x.shape) > 1)
    order = draft.random.sample(range(len(x.shape)), len(x.shape))
    return Value(draft.node("Transpose", x, perm=order), tuple(x.shape[axis] for axis in order))


def merged(draft, x):
    require((axis := draft.axis(x)) + 1 < len(x.shape))
    pair, sizes = x.shape[axis : axis + 2], _sizes(draft, x)
    size = draft.derived_size() if any(map(is_open, pair)) else pair[0] * pair[1]
    both = draft.node("Mul", size_of(draft, x, axis), size_of(draft, x, axis + 1))
    shape = shape_from(draft, *sizes[:axis], draft.choose([-1, both]), *sizes[axis + 2 :])
    return Value(draft.node("Reshape", x, shape), (*x.shape[:axis], size, *x.shape[axis + 2 :]))


def divided(draft, x):
    """Split an axis in two. An open one is first padded to a multiple."""
    size, parts = x.shape[axis := draft.axis(x)], draft.choose([2, 3, 4])
    require(len(x.shape) < 5 and (is_open(size) or size % parts == 0))
    if is_open(size):
        lack = draft.node("Mod", draft.node("Neg", size_of(draft, x, axis)), [parts])
        x = Value(draft.node("Pad", x, shape_from(draft, 0, lack), "", [axis]), x.shape)
    rest = draft.choose([-1, draft.node("Div", size_of(draft, x, axis), [parts])])
    shape = shape_from(draft, *replaced(_sizes(draft, x), axis, rest, parts))
    size = draft.derived_size() if is_open(size) else size // parts
    return Value(draft.node("Reshape", x, shape), replaced(x.shape, axis, size, parts))


def sliced(draft, x):
    size, step = x.shape[axis := draft.axis(x)], draft.choose([1, 1, 1, 2, 3, -1])
    starts, stops = [0, 0, 1, -1, -3, 2], [_END, _END, -1, 4, 20]
    if step < 0:
        starts, stops = [-1, 5], [-_END, 0]
    if not is_open(size):
        start, stop = draft.choose(starts), draft.choose(stops)
        require(count := len(range(size)[start:stop:step]))
        ends = [start], [stop]
    else:
        length, count = size_of(draft, x, axis), draft.derived_size()
        half, last = draft.node("Div", length, [2]), draft.node("Sub", length, [1])
        ends = [
            draft.choose([*([n] for n in starts), half, draft.node("Neg", half)]),
            draft.choose([*([n] for n in stops), *([length, last] if step > 0 else [])]),
        ]
    return Value(draft.node("Slice", x, *ends, [axis], [step]), replaced(x.shape, axis, count))


def gathered(draft, x):
    size, step = x.shape[axis := draft.axis(x)], draft.choose([1, 2, -1])
    length = size_of(draft, x, axis)
    if draft.chance(0.3):
        index = draft.choose([0, -1, draft.node("Squeeze", draft.node("Div", length, [2]))])
        return Value(draft.node("Gather", x, index, axis=axis), replaced(x.shape, axis))
    ends = (0, length) if step > 0 else (draft.node("Sub", length, [1]), -1)
    picked = draft.node("Gather", x, counting(draft, *ends, step), axis=axis)
    if step == 2:
        size = draft.derived_size() if is_open(size) else (size + 1) // 2
    return Value(picked, replaced(x.shape, axis, size))


def joined(draft, x):
    size, more = x.shape[axis := draft.axis(x)], draft.choose([1, 3])
    if draft.chance(0.5):
        y, more = draft.node("Concat", x, draft.node("Neg", x), axis=axis), size
    else:
        mode = draft.choose(["constant", "constant", "edge", "wrap"])
        y = draft.node("Pad", x, [1, more - 1], "", [axis], mode=mode)
    return Value(y, replaced(x.shape, axis, draft.derived_size() if is_open(size) else size + more))


def expanded(draft, x):
    """Add an axis, with the size of another or with 3."""
    require(len(x.shape) < 4)
    model, axis = draft.axis(x), draft.random.randint(0, len(x.shape))
    size, length = draft.choose([(3, 3), (x.shape[model], size_of(draft, x, model))])
    others = draft.choose([_sizes(draft, x), [1] * len(x.shape)])
    shape = shape_from(draft, *others[:axis], length, *others[axis:])
    y = draft.node("Expand", draft.node("Unsqueeze", x, [axis]), shape)
    return Value(y, (*x.shape[:axis], size, *x.shape[axis:]))


def positioned(draft, x):
    """Sizes enter as data: as positions along an axis, or as a divisor."""
    length = size_of(draft, x, axis := draft.axis(x))
    if draft.chance(0.4):
        divisor = draft.node("Cast", draft.node("Max", length, [1]), to=TensorProto.FLOAT)
        return Value(draft.node("Div", x, divisor), x.shape)
    if draft.chance(0.5):
        places = draft.node("Cast", counting(draft, 0, length), to=TensorProto.FLOAT)
    else:
        places = draft.node("Slice", draft.weights(draft.choose([40, 5000])), [0], length)
    shape = shape_from(draft, length, *[1] * (len(x.shape) - axis - 1))
    return Value(draft.node("Add", x, draft.node("Reshape", places, shape)), x.shape)


SHAPE_LAYERS = [*[transposed, sliced, merged] * 2, divided, gathered, joined, expanded, positioned]
