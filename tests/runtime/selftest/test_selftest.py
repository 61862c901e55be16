"""`make test-tunings` runs every case. These tests show that the cases and the command can bite."""

import pytest
from click.testing import CliRunner

from fixtensor.cli.main import main
from fixtensor.engine.products import planning
from fixtensor.engine.tape import tape
from fixtensor.fixedpoint.formulas.cpu import launch
from fixtensor.fixedpoint.formulas.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.functions import tabulation
from fixtensor.fixedpoint.linalg import matmul
from fixtensor.runtime.selftest.cases import CASES
from fixtensor.runtime.selftest.comparison import digest, pinned_digests, tuned_results
from support.faulty_kernels import plant

ARITHMETIC = "arithmetic in FP16x16 under half_even"


def case_named(start):
    return next(case for case in CASES if case.name.startswith(start))


def selftest(monkeypatch, name):
    monkeypatch.setattr("fixtensor.cli.commands.selftest.CASES", [case_named(name)])
    result = CliRunner().invoke(main, ["selftest"])
    return result.exit_code, result.stdout


def test_each_case_has_a_digest_of_its_own():
    assert [case.name for case in CASES] == list(pinned_digests())
    assert len(set(pinned_digests().values())) == len(CASES)


def test_a_sound_machine_passes_and_is_described(restart, monkeypatch):
    status, output = selftest(monkeypatch, ARITHMETIC)
    assert status == 0
    assert all(word in output for word in ("CPU", "LLVM", "BLAS", "pinned bits"))


def test_a_fault_that_escaped_the_kernel_check_is_found(restart, monkeypatch):
    plant(monkeypatch, "one lane of 64")
    monkeypatch.setattr(FormulaSource, "difference", lambda *_: "")
    status, output = selftest(monkeypatch, ARITHMETIC)
    assert status == 1
    assert f"{ARITHMETIC}: tuned code does not give the pinned digest" in output
    assert "at [41] tuned code gives" in output
    assert "the interpreter does not" not in output


def test_a_rejected_kernel_is_named(restart, monkeypatch):
    plant(monkeypatch, "the tail")
    status, output = selftest(monkeypatch, ARITHMETIC)
    assert status == 1
    assert "was rejected, and is not used: output 0 is" in output
    assert "digest" not in output


def test_a_fault_that_both_engines_share_is_found(monkeypatch):
    monkeypatch.setattr(matmul, "FLOAT_BITS", 52)
    monkeypatch.setattr(matmul, "join", lambda parts, shifts: parts[0])
    status, output = selftest(monkeypatch, "products that fill")
    assert status == 1
    assert "the interpreter does not give the pinned digest" in output


def test_a_blas_that_loses_the_last_bit_is_found(monkeypatch):
    def multiply(a, b):
        return a @ b if a.dtype.kind == "i" else (a @ b + 2.0**53) - 2.0**53

    monkeypatch.setattr(matmul, "float_matmul", multiply)
    status, output = selftest(monkeypatch, "products that fill")
    assert status == 1
    assert "tuned code does not give the pinned digest" in output


@pytest.mark.parametrize(
    ("name", "owner", "step"),
    [
        ("a function table", tabulation, "_look_up"),
        ("shared work", launch, "in_parallel"),
        ("products just beyond", matmul, "join"),
        ("convolutions", planning, "convolution"),
        ("narrow products of codes", planning, "packed_codes"),
        ("a network", tape.Tape, "run"),
        ("a transformer", tape, "offer"),
    ],
)
def test_a_case_takes_the_path_that_it_is_for(monkeypatch, name, owner, step):
    results, real = [], getattr(owner, step)
    monkeypatch.setattr(owner, step, lambda *args: results.append(real(*args)) or results[-1])
    monkeypatch.setattr(launch, "thread_count", lambda: 2)
    monkeypatch.setattr(tape, "thread_count", lambda: 2)
    case = case_named(name)
    assert digest(tuned_results(case)) == pinned_digests()[case.name]
    assert results if step == "offer" else any(result is not None for result in results)
