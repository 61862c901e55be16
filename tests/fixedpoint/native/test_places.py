"""A place's views are NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

from fixtensor.fixedpoint.native.places import Buffer


@settings(max_examples=120)
@given(st.data(), array_shapes(min_dims=0, max_dims=4, max_side=6))
def test_views(data, shape):
    memory = expected = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    place = Buffer(shape, memory.dtype).whole
    for _ in range(2):
        order = data.draw(st.permutations(range(expected.ndim)))
        place, expected = place.transposed(order), expected.transpose(order)
        index = data.draw(basic_indices(expected.shape, allow_newaxis=True))
        if not np.size(expected[index]):
            continue
        index = index if isinstance(index, tuple) else (index,)
        place, expected = place.sliced(index), np.asarray(expected[index])
        assert np.array_equal(place.within(memory), expected)

        first = data.draw(st.sampled_from([n for n in range(1, 37) if expected.size % n == 0]))
        flat = expected.reshape(first, 1, -1)
        if (reshaped := place.reshaped(flat.shape)) is None:
            assert not np.shares_memory(flat, expected)
        else:
            assert np.array_equal(reshaped.within(memory), flat)
