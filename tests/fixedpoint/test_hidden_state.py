"""No bit depends on what ran before, on another thread, or on what the system allows."""

import importlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.formulas.cpu import jit, targets
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.memo import mark_constant, once_per_constant
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.steps import Program, Step, Variable
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.proofs.ranges import analysis
from fixtensor.proofs.ranges.intervals import Interval


@pytest.mark.parametrize("cached", [formula, once_per_constant])
def test_cached_code_gets_its_arithmetic_as_an_argument(cached):
    thirds = cached(lambda x, rounding: (x / 3).mantissas(0, rounding))
    careless = cached(lambda x: (x / 3).mantissas(0, current_arithmetic().rounding))
    mark_constant(two := Exact(Integers.of([2])))
    assert [thirds(two, how).item((0,)) for how in ("floor", "half_even")] == [0, 1]
    with pytest.raises(AssertionError, match="pass it as an argument"):
        careless(two)
    assert current_arithmetic().preset == "nearest"


def test_threads_share_one_arithmetic_context():
    """The thread that entered first also leaves first."""
    shared, turns = ft.arithmetic(rounding="floor"), threading.Barrier(2, timeout=60)

    def work(is_first):
        with ft.arithmetic("ezkl" if is_first else "orion") as own:
            is_first or turns.wait()
            with shared as inner:
                is_first and turns.wait()
                turns.wait()
                is_first or turns.wait()
            is_first and turns.wait()
            return inner == own.amended(rounding="floor") and current_arithmetic() == own

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [True, False])) == [True, True]


def test_a_new_kind_of_step_has_no_meaning_and_no_proof_until_it_is_given_them(monkeypatch):
    @dataclass(frozen=True)
    class Negate:
        pass

    with pytest.raises(AssertionError):
        meaning(Negate())
    monkeypatch.setattr(analysis, "meaning", lambda _: Integers.__neg__)
    x, y = Variable((), 0, 9), Variable((), -9, 0)
    with pytest.raises(AssertionError):
        list(
            analysis.analysed(Program((x,), (Step(Negate(), (x,), y),), (y,)), {x: Interval(0, 9)})
        )


def test_a_false_bound_fails_a_test_on_either_engine(engine):
    with pytest.raises(AssertionError, match="false bound"):
        formula(lambda x: assume_within(x + 1, 0, 8))(Integers.of([3, 8]))
    with pytest.raises(AssertionError, match="false bit length"):
        Integers(np.array([3, 8]), 3)


def test_a_kernel_is_filed_under_the_code_of_its_sources_package(tmp_path, monkeypatch):
    (package := tmp_path / "elsewhere" / "kernels").mkdir(parents=True)
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("elsewhere.kernels")
    digests = set()
    for lanes in (8, 16):
        (package / "emitter.py").write_text(f"LANES = {lanes}")
        digest = jit._toolchain_digest.__wrapped__
        digests.add(digest(targets.portable_target(), "elsewhere.kernels.source"))
    assert len(digests) == 2


WITHOUT_EXECUTABLE_MEMORY = """
import ctypes, sys, numpy as np, onnx.parser, fixtensor as ft
x = np.arange(200_000).reshape(-1, 2) % 100
if sys.argv[1] == "later":
    -ft.Tensor(x, ft.FP16x16)
if sys.platform != "linux" or ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
    sys.exit(77)
assert ((ft.Tensor(x, ft.FP16x16) * 3).raw == 3 * x << 16).all()
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
    g (float[N, 2] x) => (float[N, 1] y) <float[2, 1] w = {2, -1}> { y = MatMul(x, w) }''')
session = ft.Session(model, ft.FP16x16)
for _ in range(100):
    assert (session.run(None, {"x": x})[0].raw == x @ [[2], [-1]] << 16).all()
"""


@pytest.mark.parametrize("when", ["at once", "later"])
def test_a_process_that_may_not_run_new_code_interprets(when):
    """The child gives up that right for itself."""
    status = subprocess.run([sys.executable, "-c", WITHOUT_EXECUTABLE_MEMORY, when]).returncode
    if status == 77:
        pytest.skip("it needs Linux 6.3")
    assert status == 0
