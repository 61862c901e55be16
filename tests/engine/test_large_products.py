"""Large products of tensors give Python's sums, on the kernels of a compiled plan."""

import numpy as np
import pytest

from fixtensor.engine import large_products
from fixtensor.engine.products.tiling import instruction_set
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import limits
from fixtensor.fixedpoint.linalg import matmul as blas
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.window import Window
from support import claims
from support.products import plain_convolution


@pytest.fixture(autouse=True)
def without_blas(monkeypatch):
    if not instruction_set():
        pytest.skip("products go to BLAS here")
    monkeypatch.setattr(large_products, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(large_products, "_FEWEST_TERMS", 1)
    monkeypatch.setattr(blas, "as_doubles", lambda _: pytest.fail("it made doubles"))
    monkeypatch.setattr(claims, "MOST_PLANNED_WORK", 0)  # their interpreter would make some


def drawn(shape, bits):
    """The first element is as long as any may be."""
    values = np.random.default_rng(bits).integers(1 - 2**bits, 2**bits, shape)
    values.flat[0] = 1 - 2**bits
    return Integers.of(values)


@pytest.mark.parametrize("bits", [5, 26, 27, 45])
def test_weights(bits):
    mark_constant(weights := drawn((37, 70), 17))
    for shape in [(37,), (1, 37), (2, 37), (3, 50, 37)]:
        x = drawn(shape, bits)
        found = large_products.matmul(x, weights)
        assert found.objects().tolist() == (x.objects() @ weights.objects()).tolist()


def test_filters():
    mark_constant(filters := drawn((5, 3, 3, 2), 14))
    window = Window((3, 2), (2, 1), (1, 1), ((1, 1), (0, 1)))
    for count in (1, 2, 7):
        images = drawn((count, 3, 9, 8), 20)
        wanted = plain_convolution(images.objects(), filters.objects(), window, 1)
        assert (
            large_products.convolve(images, filters, window, 1).objects().tolist()
            == wanted.tolist()
        )


@pytest.mark.parametrize(("left", "right"), [(1, 1), (10, 13), (21, 13), (10, 27), (10, 14)])
def test_two_tensors(left, right):
    for rows in (1, 9, 100):
        a, b = drawn((rows, 301), left), drawn((301, 45), right)
        assert (
            large_products.matmul(a, b).objects().tolist() == (a.objects() @ b.objects()).tolist()
        )


def test_the_limit_on_sizes_holds():
    mark_constant(weights := drawn((4, 70), 9))
    large_products.matmul(x := drawn((9, 4), 9), weights)
    with limits(elements=9 * 70 - 1), pytest.raises(LimitError):
        large_products.matmul(x, weights)
