"""Checks the bounds that the product takes on trust. It is on in every test.

A false bound gives right results on small arrays, and may wrap once a formula is compiled.
"""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from fixtensor.engine.plan import Plan
from fixtensor.fixedpoint.formulas.interpreter import evaluate
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.formulas.storage import magnitude_bits
from fixtensor.fixedpoint.formulas.traced import TracedFormula
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program.steps import Step, with_other_sizes
from fixtensor.fixedpoint.sizes.evaluation import evaluator
from fixtensor.fixedpoint.sizes.expressions import product
from support.tapes import interpret

# The interpreter takes Python integers for wide steps, so it is given fewer of those.
_MOST_ELEMENTS, _MOST_WIDE_ELEMENTS = 1 << 14, 1 << 8
MOST_PLANNED_WORK, _WORK_A_STEP, _WORK_A_WIDE_ELEMENT = 1 << 20, 1 << 10, 1 << 6


def check_claims(patch):
    _check_formulas(patch)
    _check_plans(patch)


def _check_formulas(patch):
    construct, run = Integers.__init__, TracedFormula.run

    def construct_checked(self, array, bits):
        if array.size <= _MOST_ELEMENTS:
            assert magnitude_bits(array) <= bits, "false bit length"
        construct(self, array, bits)

    def run_checked(self, inputs):
        outputs, formula = run(self, inputs), self._plain
        most = _MOST_ELEMENTS if formula.width <= 64 else _MOST_WIDE_ELEMENTS
        if self._launches and outputs and math.prod(outputs[0][0].shape) <= most:
            assert not evaluate(formula, inputs)[1].any(), "false bound"
        return outputs

    patch.setattr(Integers, "__init__", construct_checked)
    patch.setattr(TracedFormula, "run", run_checked)


def _check_plans(patch):
    """Interpret a small plan's program beside its first run, its second, its fourth and so on."""
    construct, run = Plan.__init__, Plan.run

    def construct_noted(self, program, speculation, raw):
        construct(self, program, speculation, raw)
        work = evaluator(sum(_work_for(step.output) for step in program.steps))
        self.claims = program, raw, work, itertools.count(1)

    def run_checked(self, inputs, sizes):
        results, (program, raw, work, runs) = run(self, inputs, sizes), self.claims
        if next(runs).bit_count() == 1 and work(sizes) <= MOST_PLANNED_WORK:
            given = [
                Integers.measured(np.array(x).view(raw[variable])) if variable in raw else x
                for variable, x in zip(program.inputs, inputs, strict=True)
            ]
            with forced_engine("interpreted"):
                interpret(_at_sizes(program, sizes), given)
        return results

    patch.setattr(Plan, "__init__", construct_noted)
    patch.setattr(Plan, "run", run_checked)


def _work_for(variable):
    is_wide = max(-variable.low, variable.high).bit_length() > 64
    return _WORK_A_STEP + product(variable.shape) * (_WORK_A_WIDE_ELEMENT if is_wide else 1)


def _at_sizes(program, sizes):
    """A copy of a program, with no open size."""
    copies = {x: replace(x) for x in (*program.inputs, *(step.output for step in program.steps))}

    def copied(operands):
        return tuple(copies.get(x, x) for x in operands)

    steps = [Step(operation, copied(x), copies[y]) for operation, x, y in program.steps]
    copy = program._replace(
        inputs=copied(program.inputs), steps=steps, outputs=copied(program.outputs)
    )
    value_of = functools.cache(lambda size: evaluator(size)(sizes))
    return with_other_sizes(copy, value_of)
