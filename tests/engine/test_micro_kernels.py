"""Sums of products on a tape, against Python integers, on both sides of each bound."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtensor.engine.products import dense, kernels, planning, remainders
from fixtensor.engine.products.instruction_sets import INSTRUCTION_SETS
from fixtensor.engine.products.sources import ProductSource
from fixtensor.engine.products.weights import Dense, Matrix, Sparse, packed
from fixtensor.fixedpoint.formulas.cpu import jit
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.window import Window
from support.products import near_limit, plain_convolution
from support.tapes import on_tape
from support.tunings import runnable

MIXED = (1, -1)


@pytest.fixture(autouse=True, params=INSTRUCTION_SETS, scope="module")
def isa(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "instruction_set", lambda: runnable(request.param))
        yield runnable(request.param)


@pytest.fixture
def on_halves(isa):
    if isa.has_bytes:
        pytest.skip("this is a bound of 16-bit limbs")


def check_product(a, weights, bits, is_native=True):
    found = on_tape(lambda x: matmul(x, Integers.of(weights)), a, bits=bits, is_native=is_native)
    assert found.tolist() == (a.astype(object) @ weights.astype(object)).tolist()


def planes_of(weights, isa):
    return packed(Matrix.of(weights[None], Integers.of(weights).bits), isa)


def with_extreme_limbs(rows, terms, limb_bits):
    """Each of two limbs is the most negative that a limb can be, or nearly the most positive."""
    half = 1 << (limb_bits - 1)
    ends = [-half - (half - 1 << limb_bits), half - 1 + (half - 1 << limb_bits)]
    return np.resize(ends, rows)[:, None].repeat(terms, axis=1)


@pytest.mark.parametrize(("terms", "runs"), [(63, 1), (64, 2), (65, 2), (400, 9)])
def test_a_run_ends_before_int32_would_wrap(isa, on_halves, terms, runs):
    weights = np.full((terms, 3), -(1 << 15))
    (plane,), limb_bits = planes_of(weights, isa)
    assert (len(plane.weights.runs), limb_bits) == (runs, 11)
    check_product(with_extreme_limbs(7, terms, 11), weights, bits=21)


@pytest.mark.parametrize(("weight", "limb_bits"), [(-1344, 15), (-1345, 11)])
def test_small_weights_get_wide_limbs(isa, on_halves, weight, limb_bits):
    weights = np.full((320, 33), weight)
    assert planes_of(weights, isa).limb_bits == limb_bits
    check_product(with_extreme_limbs(7, 320, limb_bits), weights, bits=29)


@pytest.mark.parametrize("rows", [1, 3, 4, 17])
@pytest.mark.parametrize(("large", "second"), [(127, Sparse), (128, Dense)])
def test_a_remainder_is_sparse_while_its_sums_fit(isa, on_halves, rows, large, second):
    weights = np.random.default_rng(0).integers(-99, 99, (131, 40))
    weights[:large, 37] = -(1 << 30) + (1 << 16)
    assert isinstance(planes_of(weights, isa).planes[1].weights, second)
    check_product(with_extreme_limbs(rows, 131, 11), weights, bits=21)


@pytest.mark.parametrize("rows", [1, 4, 33])
@pytest.mark.parametrize("norm", [1023, 1024, 1025, 5000])
def test_a_remainder_takes_two_limbs_at_once_while_their_sums_fit(rows, norm):
    weights = np.random.default_rng(0).integers(-30_000, 30_000, (131, 40))
    weights[:2, 37] = -(norm - 1 << 16), -(1 << 16)
    check_product(with_extreme_limbs(rows, 131, 11), weights, bits=21)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("large_columns", [[], [0, 299], [*range(200, 300)]])
def test_strips_of_columns_join_up(isa, monkeypatch, order, large_columns):
    """The last has a short panel. Large weights may first be too many in a late strip."""
    monkeypatch.setattr("fixtensor.engine.products.weights._STRIP", 37 * 128)
    rng = np.random.default_rng(0)
    weights = np.asarray(rng.integers(-30_000, 30_000, (37, 300)), order=order)
    weights[::2, large_columns] *= 99
    check_product(rng.integers(-(1 << 20), 1 << 20, (5, 37)), weights, bits=21)


@pytest.mark.parametrize("weight", [-(1 << 15), (1 << 15) - 1])
def test_more_runs_than_a_word_could_carry(weight):
    check_product(with_extreme_limbs(2, 70_001, 11), np.full((70_001, 1), weight), bits=21)


def test_what_a_carry_leaves_fits_beside_the_next_run():
    weights = np.resize([-(1 << 15) + 32] * 63 + [-(1 << 15) + 33], (640, 1)).repeat(2, axis=1)
    weights[::64, 1] += np.arange(10)
    a = with_extreme_limbs(6, 640, 11)
    a[2:, ::64] += np.arange(1, 5)[:, None] * [[1], [-1], [1], [-1]]
    check_product(a, weights, bits=21)


def test_a_carry_beyond_the_sums_is_dropped():
    rng = np.random.default_rng(0)
    a, weights = rng.integers(-1, 2, (3, 2000)), rng.integers(-(1 << 48), 1 << 48, (2000, 3))
    check_product(a, weights, bits=1)


@pytest.mark.parametrize("share", [0.001, 0.2, 1])
def test_outliers_in_long_runs(share):
    rng = np.random.default_rng(0)
    a = rng.integers(-999, 999, (8, 1501)) << 21 * (rng.random((8, 1501)) < share)
    check_product(
        a, rng.integers(-3000, 3000, (1501, 40)) * (np.arange(1501) < 150)[:, None] + 7, 31
    )


@pytest.mark.parametrize("weight", [(1 << 15) - 1, 1 << 15, -(1 << 15), -(1 << 15) - 1])
def test_weights_at_the_ends_of_int16(weight):
    weights = np.eye(21, 35, dtype=int) * weight
    check_product(near_limit((9, 21), 26, signs=MIXED), weights, bits=26)


@pytest.mark.parametrize("bits", [(10, 7), (26, 20), (31, 26), (32, 26), (42, 36), (52, 52)])
def test_wide_operands(bits):
    a, weights = near_limit((7, 64), bits[0]), near_limit((64, 33), bits[1], 1, (-1,))
    check_product(a, weights, bits[0])


def test_a_remainder_with_sums_of_its_own():
    weights = np.random.default_rng(0).normal(0, 12_000, (200, 40)).astype(int)
    check_product(near_limit((7, 200), 50, signs=MIXED), weights, 50)


@pytest.mark.parametrize(
    ("bits", "rows", "is_native"), [(77, 2, True), (78, 2, False), (53, 65, False)]
)
def test_wider_operands_go_to_blas_unless_the_product_is_slight(bits, rows, is_native):
    a, weights = near_limit((rows, 128), bits), near_limit((128, 128), 9)
    check_product(a, weights, bits, is_native=is_native)


@pytest.mark.parametrize("row", [0, 5, 6, 49])
def test_one_input_that_needs_the_highest_limb(row):
    rng = np.random.default_rng(row)
    a, weights = rng.integers(-999, 999, (50, 77)), rng.integers(-30_000, 30_000, (77, 40))
    a[row, -1], weights[-1, ::9] = 1 << 25, 1 << 20
    check_product(a, weights, bits=26)


def test_many_tiles():
    rng = np.random.default_rng(0)
    a = rng.integers(-(1 << 23), 1 << 23, (2, 101, 700))
    weights = rng.normal(0, 15_000, (700, 900)).astype(int)
    found = on_tape(lambda x: matmul(x, Integers.of(weights)), a, bits=26)
    assert (found == a @ weights).all()


SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 7, 4), (4, 70)),
    ((3, 2), (2, 33)),
    ((2, 1, 13, 33), (3, 33, 32)),
    ((2, 511), (511, 2)),
    ((2, 1100), (1100, 2)),
]


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize(("bits", "signs"), [(27, (-1,)), (27, MIXED), (31, (1,))])
def test_both_operands_vary(shapes, bits, signs):
    a, b = (near_limit(shape, bits, seed, signs) for seed, shape in enumerate(shapes))
    assert on_tape(matmul, a, b, bits=bits).tolist() == np.array(a @ b).tolist()


@pytest.mark.parametrize("terms", [33, 600, 1027])
def test_rows_that_end_in_zeros(terms):
    a, b = near_limit((terms, terms), 21, 0, MIXED), near_limit((terms, 35), 27, 1, MIXED)
    a = np.tril(a)[np.r_[: min(terms, 40), 7:terms:11, terms - 1]]
    assert on_tape(matmul, a, b, bits=27).tolist() == (a @ b).tolist()


@given(data=st.data(), weight_bits=st.sampled_from([9, 17]), is_depthwise=st.booleans())
def test_convolution(data, weight_bits, is_depthwise):
    def sizes(count, low=1, high=2):
        return tuple(data.draw(st.integers(low, high)) for _ in range(count))

    rank = data.draw(st.integers(1, 2 if is_depthwise else 3))
    pads = tuple(sizes(2, 0) for _ in range(rank))
    window = Window(
        (2,) * rank if is_depthwise else sizes(rank, high=3), sizes(rank), sizes(rank), pads
    )
    batch, channels, filters = *sizes(1), *sizes(2, high=5)
    groups = channels if is_depthwise else 1
    images = near_limit((batch, channels, *sizes(rank, 5, 6)), 26, signs=MIXED)
    shape = (channels, 1) if is_depthwise else (filters, channels)
    weights = near_limit((*shape, *window.kernel), weight_bits, 1, MIXED) >> 2
    weights.flat[-1] <<= 4
    found = on_tape(lambda x: convolve(x, Integers.of(weights), window, groups), images, bits=26)
    assert found.tolist() == plain_convolution(images, weights, window, groups).tolist()


def wrong_lane(sound, emitter, totals, *place, **how):
    code, first = emitter.code, totals[0]
    places = [*range(first.type.count - 1), 0]
    sound(emitter, [code.picked(first, first, places), *totals[1:]], *place, **how)


def last_row_unseen(sound, emitter, starts, offset):
    return sound(emitter, starts[:-1] or starts, offset)


@pytest.mark.parametrize(
    ("emitter", "method", "fault"),
    [
        (dense.DenseEmitter, "flush", wrong_lane),
        (dense.OutliersEmitter, "nonzero_steps", last_row_unseen),
        (remainders.ManyRowsEmitter, "flush", wrong_lane),
        (remainders.ManyRowsEmitter, "nonzero_steps", last_row_unseen),
        (remainders.FewRowsEmitter, "clear", lambda *_: None),
    ],
)
def test_a_faulty_kernel_fails_its_check(restart, monkeypatch, isa, emitter, method, fault):
    sound = getattr(kernels.Emitter, method)
    monkeypatch.setattr(kernels.Emitter, method, lambda *args, **how: fault(sound, *args, **how))
    source = ProductSource(emitter, isa, limbs=1)
    with pytest.warns(UserWarning, match="failed its check"):
        assert jit.checked_kernel(source, is_tuned_only=True) is None


@pytest.mark.parametrize("largest", [127, 32639, 32640, 32767, 8_355_711, 8_355_712])
def test_values_at_the_ends_of_signed_bytes(largest):
    """Digits from -128 to 127 reach further down than up."""
    ends = np.array([largest, -largest, largest - 128, 128 - largest, 0])
    a, b = np.resize(ends, (7, 43)), np.resize(ends, (43, 9))
    sparse = np.where(np.eye(43, 9, dtype=bool), b, 100)
    check_product(a, sparse, largest.bit_length())
    check_product(a, b, largest.bit_length())
    assert on_tape(matmul, a, b, bits=largest.bit_length()).tolist() == (a @ b).tolist()


def test_more_products_of_bytes_than_int32_holds():
    check_product(np.full((2, 140_001), -128), np.full((140_001, 1), -128), bits=8)
