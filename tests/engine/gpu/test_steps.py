"""Each kind of step on a GPU, against NumPy on Python's integers."""

import random

import numpy as np
import pytest

from fixtensor.engine.gpu import products
from fixtensor.engine.gpu.blas import BYTES, DOUBLES
from fixtensor.engine.gpu.plan import GpuPlan
from fixtensor.engine.speculation import Speculation
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.integers.movement import gathered
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.window import Window
from support.tapes import NoSpeculation, recorded, sizes_of


def drawn(bits, *shape, seed=0):
    """Half are extremes, and each row has one sign, so that sums reach their bounds."""
    rng, top = random.Random(seed), (1 << bits) - 1
    values = [rng.choice([top, rng.randint(0, top)]) for _ in range(int(np.prod(shape)))]
    signs = [rng.choice([-1, 1]) for _ in range(int(np.prod(shape[:-1])))]
    return np.array(values, object).reshape(shape) * np.reshape(signs, (*shape[:-1], 1))


def on_gpu(function, *arrays, bits, open_axes=(), is_native=True):
    program = recorded(function, *(x.shape for x in arrays), bits=bits, open_axes=open_axes)
    plan = GpuPlan(program, NoSpeculation(), {})
    assert is_native != any(launch.is_on_cpu for launch in plan.tape.launches)
    (result,) = plan.run(list(map(Integers.of, arrays)), sizes_of(arrays))
    assert Integers.measured(result.array).bits <= result.bits
    return result.objects()


@pytest.fixture
def limbs_used(gpu, monkeypatch):
    used, launch = [], products.product_launch
    monkeypatch.setattr(
        products, "product_launch", lambda limb, *x, **y: used.append(limb) or launch(limb, *x, **y)
    )
    return used


@pytest.mark.parametrize("has_fast_doubles", [True, False])
@pytest.mark.parametrize(("bits", "weight_bits"), [(7, 7), (8, 15), (26, 15), (31, 22), (63, 40)])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 33, 17), (67, 300, 64)])
def test_products_with_weights(
    gpu, limbs_used, monkeypatch, has_fast_doubles, bits, weight_bits, shape
):
    monkeypatch.setattr(gpu, "has_fast_doubles", has_fast_doubles)
    rows, terms, columns = shape
    a, weights = drawn(bits, rows, terms), drawn(weight_bits, columns, terms, seed=1).T
    found = on_gpu(lambda x: matmul(x, Integers.of(weights)), a, bits=bits, open_axes=[0])
    assert (found == a @ weights).all()
    if not has_fast_doubles:
        assert set(limbs_used) == {BYTES}
    elif (bits, weight_bits) == (26, 15):
        assert limbs_used == [DOUBLES]


@pytest.mark.parametrize("bits", [10, 24, 26, 70])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 2, 7, 32), (3, 2, 32, 5)),
        ((2, 1, 4, 9), (3, 9, 1)),
        ((2, 3, 9), (9, 4)),
        ((9,), (2, 9, 3)),
        ((2, 3, 9), (9,)),
        ((9,), (9,)),
    ],
)
def test_products_in_which_both_vary(gpu, bits, left, right):
    a, b = drawn(bits, *left), drawn(bits, *right, seed=1)
    assert (on_gpu(matmul, a, b, bits=bits) == a @ b).all()


def test_transposed_factors_are_taken_as_they_lie(gpu):
    a, b, turn = drawn(22, 2, 7, 5), drawn(22, 2, 3, 7, seed=1), views.Transpose((0, 2, 1))
    found = on_gpu(lambda x, y: matmul(x.moved(turn), y.moved(turn)), a, b, bits=22)
    assert (found == a.swapaxes(1, 2) @ b.swapaxes(1, 2)).all()


@pytest.mark.parametrize("are_constant", [True, False])
@pytest.mark.parametrize(("groups", "count", "taps"), [(1, 5, 3), (2, 6, 3), (4, 4, 3), (4, 4, 8)])
def test_convolutions(gpu, are_constant, groups, count, taps):
    images, filters = drawn(26, 2, 4, 9, 17), drawn(15, count, 4 // groups, taps, taps, seed=1)
    window = Window((taps, taps), (2, 1), (1, 2), ((1, 2), (0, 1)))
    patches = window.taps(images).reshape(2, groups, -1, *window.output_sizes((9, 17)))
    by_group = filters.reshape(groups, count // groups, -1)
    wanted = np.concatenate(
        [np.tensordot(by_group[g], patches[:, g], (1, 1)).swapaxes(0, 1) for g in range(groups)], 1
    )
    if are_constant:
        found = on_gpu(lambda x: convolve(x, Integers.of(filters), window, groups), images, bits=26)
    else:
        found = on_gpu(lambda x, w: convolve(x, w, window, groups), images, filters, bits=26)
    assert (found == wanted).all()


@pytest.mark.parametrize("how", ["sum", "cumsum", "min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("bits", [3, 63, 130])
def test_reductions(gpu, how, bits):
    for shape, axis in [((3, 65, 2), 1), ((2, 300), 1), ((20_000,), 0), ((4, 1), 1)]:
        values = drawn(bits, *shape) - drawn(bits, *shape, seed=1) // 2
        for open_axes in ([], [axis]):
            found = on_gpu(
                lambda x, axis=axis: reductions.reduced(how, x, (axis,)),
                values,
                bits=bits + 1,
                open_axes=open_axes,
            )
            wanted = getattr(values, how)(axis=axis)
            assert (found.ravel() == np.ravel(wanted)).all()


@pytest.mark.parametrize("bits", [20, 100])
def test_gathers(gpu, bits):
    values, picks = drawn(bits, 3, 7, 40), np.array([[6, -7, 0], [-1, 3, 3]])
    found = on_gpu(lambda x: gathered(x, Integers.of(picks), 1), values, bits=bits)
    assert (found == values.take(picks, 1)).all()


def test_a_step_with_no_kernel_goes_to_the_cpu(gpu):
    values, window = drawn(20, 2, 70), Window((60,), (1,), (1,), ((0, 0),))
    found = on_gpu(
        lambda x: reductions.reduced("sum", x[:, ::-1] * 3, window) + 1,
        values,
        bits=20,
        is_native=False,
    )
    assert (found == window.taps(values[:, ::-1] * 3).sum(axis=1) + 1).all()


def test_more_elements_than_threads(gpu):
    a, b = np.random.default_rng(0).integers(-(2**20), 2**20, (2, 1031, 2053))
    program = recorded(lambda x, y: x * y[:, :1] - y, a.shape, b.shape, bits=21, open_axes=[0, 2])
    (found,) = GpuPlan(program, Speculation(), {}).run(
        [Integers.of(a), Integers.of(b)], a.shape * 2
    )
    assert np.array_equal(found.array, a * b[:, :1] - b)
