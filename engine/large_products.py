"""Large products of tensors, as plans of one step.

A model's weights are used as a compiled plan packs them, so no second form is kept for BLAS.
"""

import functools
import math
from collections.abc import Callable

from fixtensor.engine.calls import by_plan, work_of
from fixtensor.engine.executable import Executable
from fixtensor.engine.speculation import FEWEST_BITS, Speculation
from fixtensor.fixedpoint.formulas.settings import current_engine
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.linalg import convolution
from fixtensor.fixedpoint.linalg import matmul as blas
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.steps import Contract, Variable
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.evaluation import evaluator
from fixtensor.fixedpoint.views import Reshape
from fixtensor.fixedpoint.window import Window

_FEWEST_WEIGHTS = 1 << 17  # fewer take little room as doubles, and less time than planning does
_FEWEST_TERMS = 1 << 28  # of a product of two tensors, which BLAS does in twice planning's time
_MOST_ROWS = 1 << 30

_Operand = tuple[Shape, int]  # a shape, and a bit length
_Planned = tuple[Callable[[Shape], bool | None], Executable]  # its guards, too


def matmul(a: Integers, b: Integers, int32_terms: int = 0) -> Integers:
    if len(b.shape) != 2 or not _may_plan(a, b):
        return blas.matmul(a, b, int32_terms)
    shape = blas.check_matmul_shapes(a.shape, b.shape)
    sums = _planned_product(a.moved(Reshape((-1, a.shape[-1]))), b, Contract(None, 1, int32_terms))
    return blas.matmul(a, b) if sums is None else sums.moved(Reshape(shape))


def convolve(
    images: Integers, filters: Integers, window: Window, groups: int, int32_terms: int = 0
) -> Integers:
    may_plan = groups == 1 and _are_weights(filters) and _may_plan(images, filters)
    sums = _planned_product(images, filters, Contract(window, 1, int32_terms)) if may_plan else None
    args = images, filters, window, groups, int32_terms
    if (work := work_of(args)) and 1 < groups == images.shape[1] == filters.shape[0]:
        sums = by_plan(convolution.convolve, args, work)  # BLAS would get one row at a time
    return convolution.convolve(*args) if sums is None else sums


def _are_weights(values: Integers) -> bool:
    return values.memo is not None and math.prod(values.shape) >= _FEWEST_WEIGHTS


def _may_plan(a: Integers, b: Integers) -> bool:
    if a.recorder or b.recorder or 0 in a.shape or current_engine() == "interpreted":
        return False
    return _are_weights(b) or math.prod(a.shape) * b.shape[-1] >= _FEWEST_TERMS


def _planned_product(a: Integers, b: Integers, product: Contract) -> Integers | None:
    from fixtensor.engine.products import planning  # loads LLVM

    shape, limit = (min(a.shape[0], 2), *a.shape[1:]), current_limits().elements
    if _are_weights(b):
        bits = 15 if product.int32_terms else max(-(-a.bits // 5) * 5 + 1, FEWEST_BITS)
        if not planning.kernels_for(bits, b.bits):
            return None
        (admits, executable), inputs = _with_weights(b, (shape, bits), product, limit), [a]
    elif both := planning.bits_that_beat_blas(a.bits, b.bits):
        (admits, executable), inputs = (
            _of_tensors((shape, both[0]), (b.shape, both[1]), limit),
            [a, b],
        )
    else:
        return None
    results = executable.run(inputs, a.shape[:1]) if admits(a.shape[:1]) else None
    return results[0] if results else None


# The limit on sizes is part of each key, since it goes into the guards.


@once_per_constant
def _with_weights(weights: Integers, left: _Operand, product: Contract, limit: int) -> _Planned:
    recorder = Recorder()
    x = _input(recorder, left, has_open_rows=True)
    if window := product.window:
        return _ready(recorder, convolution.convolve(x, weights, window, 1, product.int32_terms))
    return _ready(recorder, blas.matmul(x, weights, product.int32_terms))


@functools.lru_cache(maxsize=64)
def _of_tensors(left: _Operand, right: _Operand, limit: int) -> _Planned:
    recorder = Recorder()
    a, b = _input(recorder, left, has_open_rows=True), _input(recorder, right, has_open_rows=False)
    return _ready(recorder, blas.matmul(a, b))


def _input(recorder: Recorder, operand: _Operand, *, has_open_rows: bool) -> Integers:
    """Its bound is known, and its scale so fine that no speculation narrows it."""
    (rows, *others), bits = operand
    rows = recorder.scope.size(rows, is_open=True, most=_MOST_ROWS) if has_open_rows else rows
    return recorder.input(
        Variable((rows, *others), 1 - (1 << bits), (1 << bits) - 1, scale=1 << bits)
    )


def _ready(recorder: Recorder, sums: Integers) -> _Planned:
    program = recorder.program([sums])
    return evaluator(True, program.guards), Executable(program, Speculation())
