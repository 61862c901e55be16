"""Hypothesis strategies of shapes and arrays."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes


def sizes(low=1, high=4):
    return st.integers(low, high)


def shapes(min_dims=0, max_dims=3, min_side=0, max_side=4):
    """By default 0-d and empty ones too."""
    return array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side)


def broadcastable(count=2, min_side=0):
    """That many shapes that broadcast together."""
    drawn = mutually_broadcastable_shapes(
        num_shapes=count, max_dims=3, min_side=min_side, max_side=3
    )
    return drawn.map(lambda result: result.input_shapes)


def axes_of(rank):
    return st.integers(-rank, rank - 1)


@st.composite
def _generators(draw, shape):
    shape = shapes() if shape is None else shape
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    return np.random.default_rng(draw(st.integers(0, 2**16))), shape


@st.composite
def reals(draw, shape=None, low=-4.0, high=4.0):
    """float64 arrays in [low, high]. Some values are multiples of a half, so ties and zeros occur.

    `shape` is a tuple or a strategy, by default `shapes()`.
    """
    generator, shape = draw(_generators(shape))
    values = generator.uniform(low, high, shape)
    halves = np.clip(np.rint(2 * values) / 2, low, high)
    return np.where(generator.random(shape) < draw(st.sampled_from([0.2, 0, 1])), halves, values)


@st.composite
def any_reals(draw, shape=(8,)):
    """Reals of any magnitude, for bit tests, which clip them to the format's range."""
    return draw(reals(shape)) * 2.0 ** draw(st.sampled_from([0, 0, 0, -14, -4, 3, 7, 14, 30, 62]))


@st.composite
def integers(draw, shape=None, low=None, high=None, dtype=np.int64):
    """Arrays in [low, high], by default the whole range of the type."""
    generator, shape = draw(_generators(shape))
    low = np.iinfo(dtype).min if low is None else low
    high = np.iinfo(dtype).max if high is None else high
    return np.asarray(generator.integers(low, high, shape, dtype, endpoint=True))


def booleans(shape=None):
    return integers(shape, 0, 1).map(lambda array: array.astype(bool))


def elements(shape=None):
    """Arrays of any kind, for operators that only move their elements."""
    return reals(shape) | reals(shape, -500, 500) | integers(shape) | booleans(shape)


@st.composite
def some_axes(draw, rank, min_size=0, max_size=None):
    """Different axes in any order, some counted from the back."""
    count = draw(sizes(min_size, rank if max_size is None else max_size))
    chosen = draw(st.permutations(range(rank)))[:count]
    return [axis - rank * draw(st.integers(0, 1)) for axis in chosen]


def ints(values):
    return np.array(values, np.int64)
