"""The checks that are on in every test notice faults that change no result."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.engine import plan
from fixtensor.engine.tape.exits import FaultError, NoKernelError
from fixtensor.engine.tape.tape import Tape
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.runtime.automatic import input_guard
from fixtensor.runtime.running import hinting
from support.graphs import parsed
from support.tapes import recorded, run_planned

pytestmark = pytest.mark.usefixtures("compiled")

FLOATS = np.float32([[1, 2, 3], [4, 5, 6]])
TENSOR = ft.Tensor(FLOATS, ft.FP16x16)


def session():
    return ft.Session(parsed("g (float[N, 3] x) => (y) { y = Softmax(x) }"))


def raising(error):
    def planted(*_):
        raise error

    return planted


def noticed(words):
    return pytest.raises(pytest.fail.Exception, match=words)


def test_a_plan_that_faults_wrongly(monkeypatch):
    monkeypatch.setattr(Tape, "run", raising(FaultError(None)))
    with noticed("a plan failed"):
        session().run(None, {"x": TENSOR})


@pytest.mark.parametrize("error", [NoKernelError(), RangeError("planted")])
def test_planning_that_gives_up(monkeypatch, error, restart):
    monkeypatch.setattr(plan, "Planner", raising(error))
    with noticed("planning gave up"):
        session().run(None, {"x": TENSOR})


def test_usual_floats_that_are_refused(monkeypatch):
    def refusing(recorder, values, least):
        recorder.checked(values, -1, 1, RangeError)

    monkeypatch.setattr(input_guard, "check_peak", refusing)
    with noticed("a plan failed"):
        session().run(None, {"x": FLOATS})


def test_hints_that_fail_wrongly(monkeypatch):
    monkeypatch.setattr(hinting, "interpret", raising(RangeError("planted")))
    with noticed("the hints of"):
        session().trace({"x": TENSOR})


def test_a_false_interval():
    program = recorded(lambda x: x[::-1], (3,), bits=8)
    program.outputs[0].high = 2
    with pytest.raises(AssertionError, match="false interval"):
        run_planned(program, [Integers.of([1, 2, 3])])
