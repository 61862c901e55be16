"""A buffer's views are NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

from fixtensor.engine.tape.buffers import Buffer


def within(view, memory):
    return np.ndarray(view.shape, view.storage, memory, view.offset, view.strides)


@settings(max_examples=120)
@given(st.data(), array_shapes(min_dims=0, max_dims=4, max_side=6))
def test_views(data, shape):
    memory = expected = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    view = Buffer(shape, memory.dtype).whole
    for _ in range(2):
        order = data.draw(st.permutations(range(expected.ndim)))
        view, expected = view.transposed(order), expected.transpose(order)
        index = data.draw(basic_indices(expected.shape, allow_newaxis=True))
        if not np.size(expected[index]):
            continue
        index = index if isinstance(index, tuple) else (index,)
        view, expected = view.sliced(index), np.asarray(expected[index])
        assert np.array_equal(within(view, memory), expected)

        first = data.draw(st.sampled_from([n for n in range(1, 37) if expected.size % n == 0]))
        flat = expected.reshape(first, 1, -1)
        if (reshaped := view.reshaped(flat.shape)) is None:
            assert not np.shares_memory(flat, expected)
        else:
            assert np.array_equal(within(reshaped, memory), flat)
