"""No machine code is used until it has matched the interpreter."""

import json
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from llvmlite import ir

import fixtensor as ft
from fixtensor.fixedpoint.compiler.cpu import jit, targets
from fixtensor.fixedpoint.compiler.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.compiler.cpu.launch import Launch
from fixtensor.fixedpoint.compiler.llvm import Builder
from fixtensor.fixedpoint.compiler.settings import forced_engine, portable_build
from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import _traced, forbid
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.linalg import matmul
from support.shared import ROOT

WORD = ir.IntType(64)
XS = [*range(-(2**20) + 1, 2**20, 4099), 0, 8, 24, -8, 2**20 - 1]


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Start as a new process would, with an empty cache; and again, keeping it, when called."""
    monkeypatch.setenv("FIXTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    new_engine = jit._engine.__wrapped__

    def start_again():
        engine = new_engine()
        monkeypatch.setattr(jit, "_engine", lambda: engine)
        monkeypatch.setattr(jit, "_kernels", {})
        _traced.cache_clear()

    start_again()
    with forced_engine("compiled"):
        yield start_again
    _traced.cache_clear()


@fused
def sixteenths(x, shift):
    forbid(x == 77, lambda index: DomainError("seventy-seven"))
    return round_quotient(x << shift, 16 << shift, "half_even")


def assert_right(shift=0, xs=XS):
    found = sixteenths(Integers.of(xs), shift)
    wanted = [round(x / 16) for x in xs]
    assert found.objects().tolist() == wanted
    assert found.bits == max(map(abs, wanted)).bit_length()


def loop_index(code):
    return code.block.instructions[0]


def in_lane(code, lane, lanes):
    return code.icmp_signed("==", code.and_(loop_index(code), WORD(lanes - 1)), WORD(lane))


def in_last_place(code):
    return code.icmp_signed("==", code.add(loop_index(code), WORD(1)), code.function.args[0])


def equals(number):
    return lambda code, value: code.icmp_signed("==", value, value.type(number))


def wrong_sign_where(is_hit):
    def write(sound, code, value, *rest):
        sound(code, code.select(is_hit(code, value), code.neg(value), value), *rest)

    return "write", write


def misread_where(is_hit):
    def read(sound, code, *args):
        value = sound(code, *args)
        return code.select(is_hit(code, value), code.xor(value, value.type(64)), value)

    return "read", read


def unreported_where(is_hit, op):
    """The value of a watched step escapes the running OR."""

    def magnitude(sound, code, value):
        result = sound(code, value)
        return code.select(is_hit(code), value.type(0), result) if op(value) else result

    return "magnitude", magnitude


def ties_go_up(sound, code, step, args):
    is_tie_break = step.op == "compare" and step.detail == ">"
    return sound(code, step._replace(detail=">=") if is_tie_break else step, args)


def is_flag(value):
    return value.opname == "zext"


FAULTS = {
    "every fourth lane": wrong_sign_where(lambda code, _: in_lane(code, 3, 4)),
    "one lane of 64": wrong_sign_where(lambda code, _: in_lane(code, 41, 64)),
    "the tail": wrong_sign_where(lambda code, _: in_last_place(code)),
    "zero": misread_where(equals(0)),
    "the upper limit": misread_where(equals(2**20 - 1)),
    "the lower limit": misread_where(equals(1 - 2**20)),
    "ties": ("compute", ties_go_up),
    "a lane's bit length": unreported_where(lambda c: in_lane(c, 5, 8), lambda v: not is_flag(v)),
    "a lane's fault": unreported_where(lambda code: in_lane(code, 5, 8), is_flag),
    "the tail's fault": unreported_where(in_last_place, is_flag),
}


def plant(monkeypatch, fault, *, in_every_build=False):
    method, faulty = FAULTS[fault]
    sound, compile_soundly = getattr(Builder, method), jit.machine_code
    emit_soundly, emitted = FormulaSource.assembly, {}

    def assembly(source, name):
        with monkeypatch.context() as patch:
            patch.setattr(Builder, method, lambda *args: faulty(sound, *args))
            text = emit_soundly(source, name)
        emitted[text] = emit_soundly(source, name)
        return text

    def machine_code(text, target):
        is_hit = in_every_build or target != targets.portable_target()
        return compile_soundly(text if is_hit else emitted[text], target)

    monkeypatch.setattr(FormulaSource, "assembly", assembly)
    monkeypatch.setattr(jit, "machine_code", machine_code)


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
from fixtensor.fixedpoint.compiler.cpu import jit, threads
t = ft.Tensor(np.arange(200_000) % 9 / 16, ft.FP16x16)
total = int((t * t).sum().raw)
print(json.dumps([total, [k.target.cpu for k in jit._kernels.values()], threads.thread_count()]))
"""


def run_with(**settings):
    others = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "FIXTENSOR_"))}
    command = [sys.executable, "-c", REPORT]
    return subprocess.run(command, env=others | settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("settings", "cpu"),
    [
        ({"NUMBA_CPU_NAME": "generic", "NUMBA_NUM_THREADS": "3"}, "generic"),
        (
            {"FIXTENSOR_CPU": "znver5", "NUMBA_CPU_NAME": "generic", "FIXTENSOR_THREADS": "3"},
            "znver5",
        ),
        ({"FIXTENSOR_CPU": "typo", "FIXTENSOR_THREADS": "3", "NUMBA_NUM_THREADS": "1"}, "typo"),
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
    @fused
    def only_one(x):
        forbid(x * x != 123_456**2, lambda index: DomainError("another"))
        return x + 1

    with warnings.catch_warnings(action="error"):
        assert only_one(Integers.of([123_456])).item((0,)) == 123_457
    assert [kernel.verdict.passed for kernel in jit._kernels.values()] == [[]]
