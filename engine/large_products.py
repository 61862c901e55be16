"""Products of tensors with a model's large weights, as plans of one step.

They use the weights as a compiled plan packs them, so no second form of those is kept for BLAS.
"""

import math
from collections.abc import Callable

from fixtensor.engine.executable import Executable
from fixtensor.engine.speculation import FEWEST_BITS, Speculation
from fixtensor.fixedpoint.formulas.settings import current_engine, is_portable
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.linalg import convolution
from fixtensor.fixedpoint.linalg import matmul as blas
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.steps import Variable
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.evaluation import evaluator
from fixtensor.fixedpoint.views import Reshape
from fixtensor.fixedpoint.window import Window

_FEWEST_WEIGHTS = 1 << 17  # fewer take little room as doubles, and less time than planning does
_LARGEST_SIZE = 1 << 30


def matmul(a: Integers, b: Integers) -> Integers:
    if not _is_planned(a, b) or len(b.shape) != 2:
        return blas.matmul(a, b)
    shape = blas.check_matmul_shapes(a.shape, b.shape)
    rows = a.moved(Reshape((-1, a.shape[-1])))
    return _product(rows, b, None).moved(Reshape(shape))


def convolve(images: Integers, filters: Integers, window: Window, groups: int) -> Integers:
    if not _is_planned(images, filters) or groups > 1:
        return convolution.convolve(images, filters, window, groups)
    return _product(images, filters, window)


def _is_planned(x: Integers, weights: Integers) -> bool:
    if x.recorder or weights.memo is None or math.prod(weights.shape) < _FEWEST_WEIGHTS:
        return False
    return 0 not in x.shape and current_engine() != "interpreted" and not is_portable()


def _product(x: Integers, weights: Integers, window: Window | None) -> Integers:
    bits = max(-(-x.bits // 5) * 5 + 1, FEWEST_BITS)
    kind = x.shape[1:], min(x.shape[0], 2), bits, window, current_limits().elements
    admits, executable = _executable(weights, *kind)
    results = executable.run([x], x.shape[:1]) if admits(x.shape[:1]) else None
    return results[0] if results else _in_any_form(x, weights, window)


@once_per_constant
def _executable(
    weights: Integers, row: Shape, rows: int, bits: int, window: Window | None, limit: int
) -> tuple[Callable[[Shape], bool | None], Executable]:
    """Plan for one row, or else for any number up to the limit on sizes, which guards hold."""
    recorder, high = Recorder(), (1 << bits) - 1
    shape = recorder.scope.size(rows, is_open=True, most=_LARGEST_SIZE), *row
    x = recorder.input(Variable(shape, -high, high, scale=1 << bits))
    program = recorder.program([_in_any_form(x, weights, window)])
    return evaluator(True, program.guards), Executable(program, Speculation())


def _in_any_form(x: Integers, weights: Integers, window: Window | None) -> Integers:
    return convolution.convolve(x, weights, window, 1) if window else blas.matmul(x, weights)
