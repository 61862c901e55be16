"""Checks the bounds that the product takes on trust. It is on in every test.

A false bound gives right results on small arrays, and may wrap once a formula is compiled.
"""

import math

from fixtensor.fixedpoint.formulas.interpreter import evaluate
from fixtensor.fixedpoint.formulas.storage import magnitude_bits
from fixtensor.fixedpoint.formulas.traced import TracedFormula
from fixtensor.fixedpoint.integers import Integers

# The interpreter takes Python integers for wide steps, so it is given fewer of those.
_MOST_ELEMENTS, _MOST_WIDE_ELEMENTS = 1 << 14, 1 << 8


def check_claims(patch):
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
