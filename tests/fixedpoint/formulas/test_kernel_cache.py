"""Kernels are shared between constants, and do not pile up in memory or on disk."""

import gc
import os
from collections import deque

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops
from fixtensor.fixedpoint.formulas import traced
from fixtensor.fixedpoint.formulas.cpu import cache, jit
from fixtensor.fixedpoint.formulas.cpu.cache import Verdict, read_cached, write_cached
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import _traced
from fixtensor.testing import assert_identical


def ramp(*shape):
    return ft.Tensor(np.linspace(-3, 3, np.prod(shape)).reshape(shape), ft.FP16x16)


# The numbers of a family need the same steps, but bring different powers of two.
FAMILIES = {
    "alpha": (
        lambda alpha: ops.leaky_relu(ramp(99), alpha=alpha),
        [0.01, 0.02, 0.05, 0.1, 0.123, 0.2, 0.3, 0.45, 0.7],
    ),
    "mean": (lambda n: ops.reduce_mean(ramp(3, n), axes=[1]), [99, 100, 102, 384, 385, 1000]),
    "length": (
        lambda n: ops.layer_normalization(ramp(3, n), ramp(n), ramp(n)),
        [384, 392, 400, 416, 448, 768],
    ),
    "size": (
        lambda n: ops.resize(ramp(1, 2, 11), sizes=[1, 2, n], mode="linear"),
        [37, 38, 40, 41, 45, 48],
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_new_number_compiles_nothing(family, restart):
    compute, (first, *others) = FAMILIES[family]
    compute(first)
    assert (kernels := set(jit._kernels))
    for number in others:
        with forced_engine("interpreted"):
            expected = compute(number)
        assert_identical(compute(number), expected)
        assert set(jit._kernels) == kernels


def test_a_formula_gets_a_kernel_of_its_own_once_it_has_done_enough_work(restart, monkeypatch):
    monkeypatch.setattr(traced, "_GENERAL_BUDGET", 5000)
    values, counts = np.arange(-500, 500), []
    for shift in (3, 5, 5, 5, 5, 5, 5, 5):
        np.testing.assert_array_equal((Integers.of(values) >> shift).array, values >> shift)
        counts.append(len(jit._kernels))
    assert counts == [1, 1, 1, 1, 1, 1, 2, 2]


@formula
def scaled(x, top, bottom):
    return (x * top + top // 3) // bottom


@pytest.mark.parametrize("bits", [10, 30, 62, 100])
def test_numbers_on_both_sides_of_each_width(bits, restart):
    values = [0, 1, -1, 2**bits - 1, 1 - 2**bits, 2 ** (bits - 1) + 12345 % 2 ** (bits - 1)]
    edges = [
        2 ** (width - bits) + near for width in (31, 63, 127) if width > bits for near in (-3, 3)
    ]
    for top in [*edges, *(-edge for edge in edges)]:
        for bottom in (5, 1000003):
            expected = [(x * top + top // 3) // bottom for x in values]
            assert scaled(Integers.of(values), top, bottom).objects().tolist() == expected


def test_code_is_freed_once_nothing_holds_it(restart, monkeypatch):
    engines, load, x = [], jit._engine_for, Integers.of([3, -4])
    monkeypatch.setattr(jit, "_engine_for", lambda code: engines.append(load(code)) or engines[-1])
    monkeypatch.setattr(jit, "_recent", deque(maxlen=0))
    x + x, x * x
    held = list(jit._kernels.values())[1].call
    _traced.cache_clear()
    gc.collect()
    x - x
    assert [engine.closed for engine in engines] == [True, False, False]
    del held
    assert (x + x).objects().tolist() == [6, -8]
    assert [engine.closed for engine in engines] == [True, True, False, False]


def test_the_folder_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("FIXTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_MOST_BYTES", 3 * 4096)
    monkeypatch.setattr(cache, "_WRITES_BETWEEN_PRUNINGS", 1)
    (notes := tmp_path / "kernel_notes.txt").write_text("not ours")
    os.utime(notes, (0, 0))
    names = [f"kernel_{number:040x}" for number in range(6)]
    for age, name in enumerate(names):
        write_cached(name, b"code", Verdict())
        os.utime(tmp_path / name, (age, age))
        assert read_cached(names[0]) == (b"code", Verdict())
    assert sorted(path.name for path in tmp_path.iterdir()) == [names[0], *names[-2:], notes.name]
