"""Faults are planted in the tuned products. Expected sums come from Python's own integers."""

import os
import warnings

import numpy as np
import pytest
from onnx import numpy_helper

import fixtensor as ft
from fixtensor.engine import freivalds, large_products
from fixtensor.engine.checked_build import checked_build
from fixtensor.engine.row_sums import RowSumsSource, row_sums
from fixtensor.engine.row_sums import _kernel as row_sums_kernel
from fixtensor.fixedpoint.formulas.settings import forced_engine, is_portable
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.steps import Contract
from fixtensor.fixedpoint.window import Window
from support.graphs import parsed

WINDOW = Window((3, 2), (1, 2), (2, 1), ((1, 0), (0, 1)))
CAUGHT = "tuned code got a sum of products wrong"

# The step, each operand's shape and bits, and whether the second is a constant.
CASES = {
    "weights": (Contract(), (40, 96), 26, (96, 80), 15, True),
    "a vector": (Contract(), (520,), 26, (520, 512), 15, True),
    "stacks": (Contract(), (2, 1, 40, 32), 20, (3, 32, 48), 20, False),
    "stacked weights": (Contract(), (4, 40, 64), 15, (4, 64, 32), 15, True),
    "shared keys": (Contract(groups=2), (4, 48, 32), 24, (2, 32, 48), 24, False),
    "wide": (Contract(), (64, 64), 100, (64, 64), 70, False),
    "convolution": (Contract(WINDOW), (2, 12, 14, 14), 24, (32, 12, 3, 2), 15, True),
    "groups": (Contract(WINDOW, 2), (2, 24, 12, 14), 24, (32, 12, 3, 2), 15, False),
}


def drawn(shape, bits, seed):
    rng = np.random.default_rng(seed)
    digits = rng.integers(-(2**15) + 1, 2**15, (*shape, -(-bits // 15))).astype(object)
    return (digits @ (1 << 15 * np.arange(digits.shape[-1], dtype=object))) >> (-bits % 15)


def operands(name):
    step, a_shape, a_bits, b_shape, b_bits, is_constant = CASES[name]
    x, y = drawn(a_shape, a_bits, 1), drawn(b_shape, b_bits, 2)
    if step.window:
        taps = step.window.taps(x.astype(np.int64))
        taps = taps.reshape(len(x), step.groups, -1, *taps.shape[-2:])
        filters = y.astype(np.int64).reshape(step.groups, len(y) // step.groups, -1)
        sums = np.einsum("ngthw,gft->ngfhw", taps, filters).reshape(len(x), -1, *taps.shape[-2:])
    else:
        sums = x @ (np.repeat(y, step.groups, 0) if step.groups > 1 else y)
    a, b = Integers.of(x), Integers.of(y)
    mark_constant(b if is_constant else ())
    return meaning(step), a, b, sums.tolist()


@pytest.fixture
def plant(monkeypatch):
    """Have a function change the tuned sums. Returns a list with an item for each product."""

    def planted(change):
        calls = []

        def faulty(sound):
            def sums(*given):
                if is_portable():
                    return sound(*given)
                calls.append(given)
                return change(sound(*given))

            return sums

        for name in ("matmul", "convolve"):
            monkeypatch.setattr(large_products, name, faulty(getattr(large_products, name)))
        return calls

    return planted


def adding(*errors):
    def change(sums):
        wrong = sums.objects().copy()
        wrong.reshape(-1)[-len(errors) :] += errors
        return Integers.of(wrong)

    return change


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_right_sums_are_taken_from_tuned_code(name, plant):
    (contract, a, b, expected), calls = operands(name), plant(lambda sums: sums)
    with checked_build():
        assert contract(a, b).objects().tolist() == expected
    assert len(calls) == 1


@pytest.mark.parametrize("name", CASES)
def test_one_wrong_unit_is_caught_and_mended(name, plant):
    contract, a, b, expected = operands(name)
    plant(adding(1))
    with checked_build(), pytest.warns(ft.FixtensorWarning, match=CAUGHT):
        assert contract(a, b).objects().tolist() == expected


@pytest.mark.parametrize(
    "change",
    [
        adding(1, -1),  # which a plain checksum misses
        *(adding(error) for error in (2**32, -(2**63), 2**64, 2**128, 2**61 - 1)),  # or a modulus
        lambda sums: sums[::-1],
        lambda sums: sums[:, ::-1],
        lambda sums: sums[:-1],
        lambda sums: sums * 0,
    ],
)
def test_other_faults(change, plant):
    contract, a, b, expected = operands("weights")
    plant(change)
    with checked_build(), pytest.warns(ft.FixtensorWarning, match=CAUGHT):
        assert contract(a, b).objects().tolist() == expected


def test_a_false_bit_length_is_not_passed_on(plant):
    contract, a, b, expected = operands("weights")
    plant(lambda sums: setattr(sums, "bits", 3) or sums)
    with checked_build():
        assert contract(a, b).bits == int(np.abs(expected).max()).bit_length()


def test_weights_that_are_packed_wrongly_do_not_confirm_themselves(monkeypatch):
    def packing(a, b, *hints):
        wrong = b.array.copy()
        wrong[5, 7] += 1
        b.evict(lambda: wrong)
        return sound(a, b, *hints)

    sound, (contract, a, b, expected) = large_products.matmul, operands("weights")
    monkeypatch.setattr(large_products, "matmul", packing)
    with checked_build():
        for _ in range(2):
            with pytest.warns(ft.FixtensorWarning, match=CAUGHT):
                assert contract(a, b).objects().tolist() == expected


def test_the_vector_comes_from_the_system_and_has_48_bits(monkeypatch):
    _, a, b, _ = operands("stacks")
    first, second = (freivalds.Challenge.of(a, b, None, 1).r.array for _ in range(2))
    assert (first != second).any()
    monkeypatch.setattr(os, "urandom", lambda size: np.int64([-(2**63), 2**63 - 1] * 24).tobytes())
    r = freivalds.Challenge.of(a, b, None, 1).r.array
    assert r.tolist() == [-(2**47), 2**47 - 1] * 24


@pytest.mark.parametrize("engine", ["automatic", "compiled"])
def test_a_model_has_its_bits_whatever_its_tuned_products_give(engine, plant):
    model = parsed("""g (float[1,8,20,20] x, float[32,8,3,3] f, float[324,64] w) => (y) {
        c = Conv(x, f)  r = Relu(c)  m = Flatten<axis = 2>(r)  y = MatMul(m, w) }""")
    shapes = {"x": (1, 8, 20, 20), "f": (32, 8, 3, 3), "w": (324, 64)}
    feed = {name: np.random.default_rng(0).normal(size=shape) for name, shape in shapes.items()}
    with forced_engine("interpreted"):
        (expected,) = ft.Session(model, ft.FP16x16).run(None, feed)
    calls = plant(adding(1 << 20))
    with checked_build(), forced_engine(engine), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (found,) = ft.Session(model, ft.FP16x16).run(None, feed)
    assert found.identical(expected) and len(caught) == len(calls) == 2


@pytest.mark.parametrize("engine", ["automatic", "compiled"])
def test_narrow_products_are_checked_too(engine, plant):
    model = parsed("g (float[8,512] x) => (y) { y = MatMul(x, w) }")
    rng = np.random.default_rng(0)
    weights, feed = rng.normal(size=(512, 256)), {"x": rng.normal(size=(8, 512))}
    model.graph.initializer.append(numpy_helper.from_array(np.float32(weights), "w"))
    formats = ft.Formats("f16w40", weight_bits={"MatMul_0": 16})
    with forced_engine("interpreted"):
        (expected,) = ft.Session(model, formats, "fast").run(None, feed)
    calls = plant(adding(1 << 30))
    with checked_build(), forced_engine(engine), pytest.warns(ft.FixtensorWarning, match=CAUGHT):
        (found,) = ft.Session(model, formats, "fast").run(None, feed)
    assert found.identical(expected) and [a.bits <= 15 for a, *_ in calls] == [True]


def test_small_products_and_the_interpreter_use_no_tuned_code(plant):
    calls, (contract, a, b, expected) = plant(adding(1)), operands("weights")
    with checked_build():
        assert contract(a[:2], b).objects().tolist() == expected[:2]
        depthwise = Integers.of(np.ones((64, 1, 3, 2), np.int32))
        convolve(Integers.of(np.ones((1, 64, 50, 50), np.int32)), depthwise, WINDOW, 64)
        with forced_engine("interpreted"):
            assert contract(a, b).objects().tolist() == expected
    assert not calls


def test_without_a_kernel_for_the_check_no_tuned_code_is_used(plant, monkeypatch):
    calls, (contract, a, b, expected) = plant(adding(1)), operands("weights")
    monkeypatch.setattr("fixtensor.engine.row_sums._kernel", row_sums_kernel.__wrapped__)
    monkeypatch.setattr("fixtensor.engine.tape.tasks.checked_kernel", lambda *_, **__: None)
    with checked_build():
        assert contract(a, b).objects().tolist() == expected
    assert not calls


@pytest.mark.parametrize("storage", ["bool", "uint8", "int16", "uint64", "int64", "float64"])
def test_row_sums_of_every_storage(storage):
    high = {"bool": 1, "float64": 2**53}.get(storage) or np.iinfo(storage).max
    matrix = np.array([[high, high, 0], [1, high, high]], storage).T
    found = row_sums(Integers.measured(matrix), Integers.of([-(2**47), -(2**47)]))
    assert found.objects().tolist() == [-(2**47) * x for x in (high + 1, 2 * high, high)]


def test_a_kernel_that_does_nothing_fails_its_check():
    def idle(layout, report, left, right, sums):
        sums.view(np.uint8)[...] = 0

    assert RowSumsSource(*map(np.dtype, ("i4", "i8", "V16"))).difference(idle)
