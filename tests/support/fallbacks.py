"""Fails a test in which a fallback hides a fault. It is on in every test.

Where a program fails, its operators run in its place. So a program that fails wrongly still gives
the right bits, and costs only speed. It has failed rightly if the operators raise an error too, or
leave some element without a value.
"""

import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.engine.executable import Executable
from fixtensor.engine.plan import Plan
from fixtensor.engine.tape.exits import NoKernelError
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.fixedpoint.formulas.cpu import jit
from fixtensor.fixedpoint.formulas.traced import _WIDEST_COMPILED
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.fixedpoint.mantissas.conversion import _PLANNED_WHOLE_BITS
from fixtensor.fixedpoint.program.steps import Function
from fixtensor.runtime.automatic.input_guard import _ENOUGH_BITS, _SMALL_BITS
from fixtensor.runtime.binding.bound_node import Partial, run_nodes
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.binding.precision_warnings import _SAFE_BITS
from fixtensor.runtime.formats import input_format
from fixtensor.runtime.running import hinting
from fixtensor.runtime.running.runner import Runner
from fixtensor.runtime.running.stages import Recording


def forbid_hidden_faults(patch):
    """Each check calls `pytest.fail`, which no `except Exception` can swallow."""
    _note_why_plans_are_missing(patch)
    _check_stages(patch)
    _check_raw_inputs(patch)
    _check_hinting(patch)
    patch.setattr(jit, "_check", _passing_check)


plain_check = jit._check


def _passing_check(kernel, source):
    """Plainer code would take the kernel's place. Tests that plant faults have `plain_check`."""
    plain_check(kernel, source)
    if kernel.verdict.failure:
        pytest.fail(f"a kernel has failed its check: {kernel.verdict.failure}")


def _note_why_plans_are_missing(patch):
    """An executable `is_excused` once it has lacked a plan for a good reason."""
    construct, planned, latest = Plan.__init__, Executable._planned, threading.local()

    def construct_noted(*arguments):
        try:
            construct(*arguments)
        except (NoKernelError, ft.FixtensorError) as error:
            latest.error = error
            raise

    def planned_noted(self, speculation):
        if (plan := planned(self, speculation)) is None:
            error = vars(latest).pop("error")
            lacks_kernels = isinstance(error, NoKernelError) and (
                jit.rejected_kernels() or not jit._may_execute() or _is_too_wide(self._program)
            )
            self.is_excused |= isinstance(error, LimitError) or bool(lacks_kernels)
            self.complaint = f"planning gave up with {error!r}"
        return plan

    patch.setattr(Executable, "is_excused", False, raising=False)
    patch.setattr(Executable, "complaint", "a plan failed", raising=False)
    patch.setattr(Plan, "__init__", construct_noted)
    patch.setattr(Executable, "_planned", planned_noted)


def _is_too_wide(program):
    """Whether its values grow beyond any kernel. A function's loose bound does not count."""
    wide = (step for step in program.steps if step.output.high.bit_length() >= _WIDEST_COMPILED)
    return (first := next(wide, None)) is not None and not isinstance(first.operation, Function)


def _require_discards(recording, nodes, values):
    """The operators have got through where the recording has not."""
    made, executable = [], recording.executable

    def observer(node, inputs):
        made.extend(results := node.run(inputs))
        return results

    if not executable.is_excused:
        run_nodes(nodes, values, observer)
        if Partial not in map(type, made):
            pytest.fail(f"{executable.complaint}, though the operators do not fail:\n{recording}")


def _check_stages(patch):
    fall_back = Runner._fall_back

    def fall_back_checked(self, recording, start, values):
        before = values.copy()
        fall_back(self, recording, start, values)
        _require_discards(recording, self._graph.nodes[start : recording.end], before)

    patch.setattr(Runner, "_fall_back", fall_back_checked)


def _check_raw_inputs(patch):
    run, run_feeds, latest = Recording.run, Runner.run_feeds, threading.local()

    def run_noted(self, *arguments):
        if (results := run(self, *arguments)) is None and self.raw:
            latest.refuser = self
        return results

    def run_feeds_checked(self, feeds):
        try:
            results = run_feeds(self, feeds)
        finally:
            refuser = vars(latest).pop("refuser", None)
        if refuser and _are_usual(feeds, self._formats):
            with ft.arithmetic(self._arithmetic), warnings.catch_warnings(action="ignore"):
                values = self._values(converted_feeds(feeds, self._inputs, self._formats))
                _require_discards(refuser, self._graph.nodes[: refuser.end], values)
        return results

    patch.setattr(Recording, "run", run_noted)
    patch.setattr(Runner, "run_feeds", run_feeds_checked)


def _are_usual(feeds, formats):
    """Whether no array of floats is special, large or faint."""

    def is_usual(x, dtype):
        whole_bits = min(_PLANNED_WHOLE_BITS, dtype.magnitude_bits - dtype.frac_bits)
        least = 2.0 ** (_SAFE_BITS + 1 - dtype.frac_bits)
        if formats.exact_factors:
            least = 2.0**-_SMALL_BITS
            if (np.abs(x[x != 0]) <= 2.0 ** (_ENOUGH_BITS + 1 - dtype.frac_bits)).any():
                return False
        return least <= np.abs(x).max() < 2.0**whole_bits

    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray) and x.size}
    floats = {name: x for name, x in arrays.items() if x.dtype.kind == "f"}
    return all(is_usual(x, input_format(formats, name)) for name, x in floats.items())


def _check_hinting(patch):
    program_for = hinting._program_for

    def program_checked(node, arguments):
        def run(arguments):
            try:
                return program.run(arguments)
            except ft.FixtensorError as error:
                if _has_all_results(node, arguments):
                    pytest.fail(f"the hints of {node.node} failed, and it does not: {error}")
                raise

        return (program := program_for(node, arguments)) and SimpleNamespace(run=run)

    patch.setattr(hinting, "_program_for", program_checked)


def _has_all_results(node, arguments):
    try:
        with recorded_in(None):
            return Partial not in map(type, node.run(arguments))
    except ft.FixtensorError:
        return False
