"""The walk's kernel against the plain walk, which tests/ops/ml holds to a walk in Python."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.formulas.cpu import jit
from fixtensor.fixedpoint.formulas.cpu.targets import portable_target, tuned_target
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from fixtensor.fixedpoint.trees import kernel as tree_kernel
from fixtensor.fixedpoint.trees import walker as tree_walker
from fixtensor.fixedpoint.trees.walker import Walker

TREES, KEYS, MISSING = tree_kernel._sample()


def assert_right(walker, keys=KEYS, trees=TREES):
    found = walker.totals(trees, keys, MISSING, 12)
    with forced_engine("interpreted"):
        np.testing.assert_array_equal(found, walker.totals(trees, keys, MISSING, 12))


@pytest.mark.parametrize("adds", [True, False])
def test_threads_share_rows_of_any_layout(restart, monkeypatch, adds):
    shares, share = [], tree_walker.in_parallel
    monkeypatch.setattr(tree_walker, "in_parallel", lambda *x: shares.append(len(share(*x))))
    monkeypatch.setattr(tree_walker, "thread_count", lambda: 3)
    keys = np.random.default_rng(1).choice(KEYS.ravel(), (7, 10_001)).T[::-1]
    assert_right(Walker(adds), keys)
    assert shares == [3]


@pytest.mark.parametrize(("rows", "roots"), [(0, 3), (3, 0), (1, 1)])
def test_the_least_work(restart, rows, roots):
    assert_right(Walker(True), KEYS[:rows], TREES._replace(roots=TREES.roots[:roots]))


def test_the_portable_build_walks_with_code_of_its_own(restart, monkeypatch):
    used, walk, walker = [], tree_kernel.compiled_walk, Walker(True)
    monkeypatch.setattr(tree_kernel, "compiled_walk", lambda *x: used.append(x[0]) or walk(*x))
    for is_portable, target in [(False, tuned_target()), (True, portable_target())]:
        with portable_build(is_portable):
            assert_right(walker)
        assert [k.target for k in jit._kernels.values() if k.call is used[-1]] == [target]


def test_small_work_compiles_nothing(restart):
    with forced_engine("automatic"):
        assert_right(Walker(True))
    assert not jit._kernels


def relation_changed(old, new):
    def flag(sound, emitter, relation, a, b):
        return sound(emitter, new if relation == old else relation, a, b)

    return tree_kernel._Emitter, "_flag", flag


def narrow_keys(sound, emitter, relation, a, b):
    width = 32 if relation == "<=" else 64
    return sound(emitter, relation, *(emitter._code.resize(x, width) for x in (a, b)))


def tail_cut_short(sound, code, relation, a, b):
    size = sound(code, relation, a, b)
    is_tail = code.icmp_signed("==", size, WORD(67))
    return code.select(is_tail, WORD(66), size)


FAULTS = {
    "ties": relation_changed("<=", "<"),
    "missing keys": relation_changed("==", "<"),
    "high bits": (tree_kernel._Emitter, "_flag", narrow_keys),
    "the tail": (Builder, "extreme", tail_cut_short),
}


@pytest.mark.parametrize("adds", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(restart, monkeypatch, fault, adds):
    owner, method, faulty = FAULTS[fault]
    sound = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: faulty(sound, *args))
    with pytest.warns(ft.FixtensorWarning, match="failed its check: trees give"):
        assert_right(Walker(adds))
