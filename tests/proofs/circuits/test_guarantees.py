"""A range that is narrower than its operands' ends allow is given with its argument."""

import re

import pytest

import fixtensor as ft
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Program
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.ranges.analysis import analysed
from fixtensor.proofs.ranges.intervals import is_anywhere
from support.graphs import parsed
from support.small_graphs import LAYERS, SHAPE, attention_block, chain, forest

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of coarse formats


def without_argument(session, shapes=None):
    """The steps whose range is narrower than they alone make it, and that do not say why."""
    synthesis = Synthesis(session, (-1, 1), shapes)
    known = dict(synthesis._known)
    for step, (low, high), _ in synthesis.findings:
        if isinstance(step.operation, steps.Check | steps.Constant) or step.output.guarantee:
            continue
        if step.operation == steps.Elementwise("select"):  # its comment has the argument
            continue
        if getattr(step.operation, "how", "").startswith("arg"):  # a position among its elements
            continue
        free = steps.Variable(step.output.shape, -(1 << 999), 1 << 999)
        alone = Program(tuple(step.variables), (step._replace(output=free),), ())
        ((_, (least, most), _),) = analysed(alone, known)
        if is_anywhere((low > least) | (high < most)):
            yield step


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer(layer):
    assert not [*without_argument(ft.Session(chain([layer]), "f4w12"), {"x": SHAPE})]


@pytest.mark.parametrize("model", [attention_block(), forest("Regressor", modes=("EQ", "LEQ"))])
def test_models(model):
    assert not [*without_argument(ft.Session(model, "f5w12"))]


def test_the_circuit_prints_it(tmp_path):
    model = parsed("""g (float[1, 4] x) => (float[1, 4] y) <float[4] k = {1, 2, 1, 0.5}>
        { y = LayerNormalization(x, k) }""")
    (file,) = ft.vectors.write_circuit(ft.Session(model, "f8w16"), (-1, 1), tmp_path).files
    text = re.sub(r"\n *// ", " ", file.read_text())
    assert "Cauchy-Schwarz" in text
    end = re.search(r"that is \[\S+ ([\d.]+)\]: by a guarantee[^.]*sqrt\(n\) deviations", text)[1]
    assert 2 <= float(end) < 2.01
