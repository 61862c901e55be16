"""No machine code is used until it has matched the interpreter."""

import json
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.formulas.cpu import jit, targets
from fixtensor.fixedpoint.formulas.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.formulas.cpu.launch import Launch
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import _traced, forbid
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.linalg import matmul
from support.faulty_kernels import FAULTS, plant
from support.shared import ROOT

XS = [*range(-(2**20) + 1, 2**20, 4099), 0, 8, 24, -8, 2**20 - 1]


@formula
def sixteenths(x, shift):
    forbid(x == 77, lambda index: DomainError("seventy-seven"))
    return round_quotient(x << shift, 16 << shift, "half_even")


def assert_right(shift=0, xs=XS):
    found = sixteenths(Integers.of(xs), shift)
    wanted = [round(x / 16) for x in xs]
    assert found.objects().tolist() == wanted
    assert found.bits == max(map(abs, wanted)).bit_length()


def usable_targets():
    return {kernel.target for kernel in jit._kernels.values() if not kernel.verdict.failure}


@pytest.mark.parametrize("shift", [0, 70])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_plainer_code_runs(restart, monkeypatch, fault, shift):
    plant(monkeypatch, fault)
    with pytest.warns(ft.FixtensorWarning, match="LLVM .* failed its check") as said:
        assert_right(shift)
    assert len(said) == 1
    assert usable_targets() == {targets.portable_target()}
    with pytest.raises(DomainError):
        sixteenths(Integers.of([*XS, 77]), shift)


def test_the_interpreter_runs_where_every_build_fails(restart, monkeypatch):
    plant(monkeypatch, "the tail", in_every_build=True)
    with pytest.warns(ft.FixtensorWarning, match="selftest") as said:
        assert_right()
    assert len(said) == 1
    assert not usable_targets()


def test_a_kernel_is_checked_again_at_wider_bounds(restart, monkeypatch):
    plant(monkeypatch, "the upper limit")
    assert_right(xs=[1, -100])
    assert usable_targets() == {targets.tuned_target()}
    with pytest.warns(ft.FixtensorWarning):
        assert_right()
    used, run = set(), Launch.run
    monkeypatch.setattr(Launch, "run", lambda self, x: used.add(self.kernel.target) or run(self, x))
    assert_right(xs=[1, -100])
    assert used == {targets.portable_target()}


@pytest.mark.parametrize("fault", [None, "ties"])
def test_the_verdict_is_kept_with_the_cached_kernel(restart, monkeypatch, fault):
    if fault:
        plant(monkeypatch, fault)
    with warnings.catch_warnings(action="ignore"):
        assert_right()
    restart()
    monkeypatch.setattr(FormulaSource, "assembly", lambda *_: pytest.fail("compiled again"))
    monkeypatch.setattr(FormulaSource, "difference", lambda *_: pytest.fail("checked again"))
    with warnings.catch_warnings(action="error"):
        assert_right()
    assert len(jit.rejected_kernels()) == bool(fault)


def test_verify_does_not_confirm_a_fault_that_escaped_the_check(restart, monkeypatch, tmp_path):
    digits = ROOT / "examples" / "digits"
    session = ft.Session(digits / "model.onnx")
    plant(monkeypatch, "every fourth lane")
    monkeypatch.setattr(FormulaSource, "difference", lambda *_: "")
    ft.vectors.export(session, {"image": np.load(digits / "samples.npy")[:1]}, tmp_path / "v")
    with pytest.raises(ft.vectors.MismatchError):
        ft.vectors.verify(tmp_path / "v")


def test_the_portable_build_keeps_off_blas(monkeypatch):
    seen, multiply = [], matmul.float_matmul
    monkeypatch.setattr(matmul, "float_matmul", lambda a, b: seen.append(a.dtype) or multiply(a, b))
    a = np.array([[2**70, -35], [25, 7]], object)
    with portable_build():
        assert (matmul.matmul(Integers.of(a), Integers.of(a)).objects() == a @ a).all()
    assert set(seen) == {np.dtype(np.int64)}


X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
PROCESSORS = [
    *(targets.Target(X86, cpu) for cpu in ("znver4", "znver5", "sapphirerapids", "haswell")),
    targets.Target(ARM, "neoverse-v2"),
]


@pytest.fixture(scope="module")
def assemblies():
    """The kernels that LLVM has been seen to get wrong, and a narrow one."""
    found, x = [], np.linspace(-6, 6, 8)
    with pytest.MonkeyPatch.context() as patch, forced_engine("compiled"):
        patch.setattr(jit, "checked_kernel", lambda source: found.append(source.assembly("k")))
        _traced.cache_clear()
        with ft.arithmetic("floor"):
            ft.Tensor(x, ft.FP32x32).sinh()
        with ft.arithmetic(conversion="trunc"):
            ft.Tensor(x, ft.FP64x64)
        with ft.arithmetic(rounding="half_up"):
            ft.ops.sigmoid(ft.Tensor(x, ft.FP16x16))
        Integers.of(np.arange(8, dtype=np.uint64)) + 1
    _traced.cache_clear()
    return found


def vector_widths(assembly, target):
    return {int(n) for n in re.findall(r" x i(\d+)>", str(targets.optimized(assembly, target)))}


@pytest.mark.parametrize("target", PROCESSORS, ids=lambda target: target.cpu)
def test_no_vector_holds_integers_wider_than_a_word(assemblies, target):
    assert any("i128" in assembly for assembly in assemblies)
    assert max(set().union(*(vector_widths(text, target) for text in assemblies))) == 64


def test_the_portable_build_has_no_vectors(assemblies):
    assert not any(vector_widths(text, targets.portable_target()) for text in assemblies)


REPORT = """
import json, numpy as np, fixtensor as ft
from fixtensor.fixedpoint.formulas.cpu import jit, threads
t = ft.Tensor(np.arange(200_000) % 9 / 16, ft.FP16x16)
total = int((t * t).sum().raw)
print(json.dumps([total, [k.target.cpu for k in jit._kernels.values()], threads.thread_count()]))
"""


def run_with(**settings):
    others = {k: v for k, v in os.environ.items() if not k.startswith("FIXTENSOR_")}
    command = [sys.executable, "-c", REPORT]
    return subprocess.run(command, env=others | settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("settings", "cpu"),
    [
        ({"FIXTENSOR_CPU": "generic", "OMP_NUM_THREADS": "3"}, "generic"),
        ({"FIXTENSOR_CPU": "znver5", "FIXTENSOR_THREADS": "3"}, "znver5"),
        ({"FIXTENSOR_CPU": "typo", "FIXTENSOR_THREADS": "3", "OMP_NUM_THREADS": "1"}, "typo"),
    ],
)
def test_settings_steer_kernels(settings, cpu):
    total, cpus, threads = json.loads(run_with(**settings).stdout)
    assert (total, set(cpus), threads) == (
        sum((i % 9) ** 2 for i in range(200_000)) * 256,
        {cpu},
        3,
    )


def test_a_thread_count_that_is_none_is_named():
    assert "FIXTENSOR_THREADS is 'many'" in run_with(FIXTENSOR_THREADS="many").stderr


def test_a_kernel_that_no_sample_can_test_is_not_used(restart):
    @formula
    def only_one(x):
        forbid(x * x != 123_456**2, lambda index: DomainError("another"))
        return x + 1

    with warnings.catch_warnings(action="error"):
        assert only_one(Integers.of([123_456])).item((0,)) == 123_457
    assert [kernel.verdict.passed for kernel in jit._kernels.values()] == [[]]
