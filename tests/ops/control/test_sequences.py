import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import (
    Case,
    Row,
    axes_of,
    elements,
    ints,
    onnx_runtime,
    reals,
    shapes,
    sizes,
    table,
)

FLAGS = st.integers(0, 1)
SEQUENCES = st.lists(reals(), min_size=1, max_size=4)


def at(draw):
    sequence = draw(SEQUENCES)
    return Case(sequence, ints(draw(axes_of(len(sequence)))))


def erase(draw):
    return Case(*at(draw).inputs[: draw(sizes(1, 2))])


def insert(draw):
    sequence = draw(SEQUENCES)
    position = draw(st.none() | st.integers(-len(sequence), len(sequence)).map(ints))
    return Case(sequence, draw(reals()), position)


def split(draw):
    x = draw(reals(shapes(1, min_side=1)))
    axis = draw(axes_of(x.ndim))
    first = draw(sizes(0, x.shape[axis]))
    lengths = draw(
        st.sampled_from([None, ints(draw(sizes())), ints([first, x.shape[axis] - first])])
    )
    return Case(x, lengths, axis=axis, keepdims=draw(FLAGS) if lengths is None else 1)


def concat(draw):
    shape, new_axis = draw(shapes(1, min_side=1)), draw(FLAGS)
    sequence = draw(st.lists(reals(shape), min_size=1, max_size=3))
    return Case(sequence, axis=draw(axes_of(len(shape) + new_axis)), new_axis=new_axis)


def held(draw):
    return Case(draw(elements() | SEQUENCES))


test_rows = table(
    Row("SequenceEmpty", st.just(Case(dtype=7)), units=0),
    Row("SequenceConstruct", SEQUENCES.map(lambda tensors: Case(*tensors)), units=0),
    Row("SequenceLength", st.lists(reals(), max_size=3).map(Case), units=0),
    Row("SequenceAt", at, units=0),
    Row("SequenceErase", erase, units=0, oracle=onnx_runtime),
    Row("SequenceInsert", insert, units=0, oracle=onnx_runtime),
    Row("SplitToSequence", split, units=0, oracle=onnx_runtime),
    Row("ConcatFromSequence", concat, units=0, oracle=onnx_runtime),
    Row("Optional", held, units=0, oracle=lambda value: value),
    Row("OptionalGetElement", held, units=0, oracle=lambda value: value),
    Row(
        "OptionalHasElement",
        (st.none() | reals()).map(Case),
        units=0,
        oracle=lambda value: np.array(value is not None),
    ),
)


def test_a_sequence_is_never_changed():
    x = ft.Tensor([1])
    sequence = [x]
    assert (len(ops.sequence_insert(sequence, x)), len(ops.sequence_erase(sequence))) == (2, 0)
    assert len(sequence) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.sequence_at([x], 1), "position 1 is outside a sequence of 1"),
        (lambda x: ops.sequence_at(x, 0), "a sequence is a list"),
        (lambda x: ops.sequence_insert([x], x, -2), "position -2 is outside"),
        (lambda x: ops.sequence_insert([x], x.astype(ft.FP8x23)), "cannot mix"),
        (lambda x: ops.sequence_erase([]), "outside a sequence of 0"),
        (lambda x: ops.split_to_sequence(x, 0), "positive size"),
        (lambda x: ops.concat_from_sequence([], 0), "at least one tensor"),
        (lambda x: ops.optional_get_element(ops.optional()), "the optional is empty"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call(ft.Tensor([1, 2], ft.FP16x16))
