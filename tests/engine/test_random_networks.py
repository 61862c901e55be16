"""Random networks, with sizes at the edges of panels, pairs and tiles, against the interpreter."""

import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.integers.intrinsics import maximum
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.window import Window
from support.tapes import interpret, recorded, run_planned
from support.tunings import random_tuning

SIZES = [1, 1, 2, 3, 5, 6, 7, 15, 16, 17, 31, 32, 33, 49, 65, 97]
BITS = 26


class Network:
    def __init__(self, seed):
        self.choose, self.rng = random.Random(seed).choice, np.random.default_rng(seed)
        self.shape = (
            self.choose([1, 2]),
            self.choose(SIZES[:8]),
            *(self.choose(SIZES) for _ in "hw"),
        )

    def __call__(self, x):
        values = [x]
        for _ in range(self.choose([1, 2, 3])):
            step = self.choose([self.dense, self.attend, self.convolve, self.centre])
            sums = step(self.view(self.choose(values[-2:])))
            # Every bit of a sum matters to this, and its results are as long as the inputs.
            mixed = sums ^ sums >> BITS ^ sums >> 2 * BITS
            values.append((mixed & (1 << BITS) - 1) - (1 << BITS - 1))
        return values[-1], self.choose(values)

    def view(self, x):
        order = tuple(self.rng.permutation(4).tolist())
        choices = [views.Transpose(order), views.Slice((..., slice(None, None, -2))), None, None]
        view = self.choose(choices)
        return x.moved(view) if view else x

    def weights(self, *shape):
        deviation = self.choose([100, 5000, 15_000, 100_000])
        return Integers.of(self.rng.normal(0, deviation, shape).astype(np.int64))

    def dense(self, x):
        sums = matmul(x, self.weights(x.shape[-1], columns := self.choose(SIZES)))
        return self.choose([sums, maximum(sums, matmul(x, self.weights(x.shape[-1], columns)))])

    def attend(self, x):
        keys = self.choose([x, x[:1, :1], x[:, :1]])
        if self.choose([True, False]):
            return matmul(x, keys.moved(views.Transpose((0, 1, 3, 2))))
        return matmul(x[..., :1].moved(views.Transpose((0, 1, 3, 2))), keys)

    def convolve(self, x):
        kernel, strides, dilations = (
            (self.choose([1, 1, n]), self.choose([1, n])) for n in (3, 2, 2)
        )
        pads = tuple((2 * (taps - 1), self.choose([0, 1])) for taps in kernel)
        filters = self.weights(self.choose(SIZES[:13]), x.shape[1], *kernel)
        return convolve(x, filters, Window(kernel, strides, dilations, pads), 1)

    def centre(self, x):
        return x - reductions.total(x, self.choose([(3,), (1,), (2, 3), (0, 2)]), keepdims=True)

    def input(self):
        lengths = self.choose([BITS, self.rng.choice([12, BITS], self.shape, p=[0.99, 0.01])])
        return Integers.of(self.rng.integers(1 - 2**BITS, 2**BITS, self.shape) >> BITS - lengths)


@given(st.integers(0, 2**32))
def test_random_networks(seed):
    network = Network(seed)
    program, inputs = recorded(network, network.shape, bits=BITS), [network.input()]
    with random_tuning(network.choose):
        found = run_planned(program, inputs)
    with forced_engine("interpreted"), portable_build():
        for result, wanted in zip(found, interpret(program, inputs), strict=True):
            assert np.array_equal(result.array, wanted.array)
