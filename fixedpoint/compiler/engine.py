"""Runs one traced formula: by the interpreter, a general kernel, or one tailored to its numbers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from fixtensor.fixedpoint.compiler.arguments import general, tailored
from fixtensor.fixedpoint.compiler.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.compiler.cpu.launch import Access, Launch, layout_for
from fixtensor.fixedpoint.compiler.formula import Formula, Outputs, linearize
from fixtensor.fixedpoint.compiler.interpreter import interpret
from fixtensor.fixedpoint.compiler.lowering import LOWERINGS
from fixtensor.fixedpoint.compiler.settings import current_engine, is_portable
from fixtensor.fixedpoint.compiler.symbol import Symbol
from fixtensor.fixedpoint.limits import check_size, current_limits
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape

if TYPE_CHECKING:
    from fixtensor.fixedpoint.compiler.cpu.jit import Kernel

# Work is counted in int64 elements. A call costs as much as a few hundred of them, and a Python
# integer as much as thirty. The interpreter's budget is roughly the cost of loading a cached
# kernel, and a general kernel's that of compiling one.
_CALL_WORK, _WIDE_WORK = 500, 30
_INTERPRETER_BUDGET, _GENERAL_BUDGET = 60_000, 10_000_000
WIDEST_COMPILED = 960  # float guesses overflow from 2^1024
_GEOMETRIES_KEPT = 64


class TracedFormula:
    def __init__(self, outputs: Sequence[Symbol], fault: Symbol | None) -> None:
        self._outputs, self._fault = outputs, fault
        self._plain = linearize(outputs, fault, {})
        self._weight = 1 if self._plain.width <= 64 else _WIDE_WORK
        self._build: _Build | None = None
        self._work = 0

    def run(self, inputs: Sequence[Array]) -> Outputs | None:
        """Return the outputs, or None if the formula forbids these inputs."""
        geometry = (is_portable(), *[(array.shape, array.strides) for array in inputs])
        build = self._build
        if (
            build
            and (launch := build.launches.get(geometry))
            and self._work <= build.most_work
            and launch.size <= current_limits().elements
            and not launch.kernel.verdict.failure
            and current_engine() != "interpreted"
        ):
            self._work += launch.size * self._weight
            return launch.run(inputs)
        shape = broadcast_shape(*[array.shape for array in inputs])
        check_size(shape)
        if self._should_compile(math.prod(shape)):
            if not build or self._work > build.most_work:
                build = self._build = _Build(self._plain, self._lowered, self._work)
            if launch := build.new_launch(geometry, inputs, shape):
                return launch.run(inputs)
        return interpret(self._plain, inputs, shape)

    def _should_compile(self, size: int) -> bool:
        self._work += _CALL_WORK + size * self._weight
        engine = current_engine()
        pays = self._work > _INTERPRETER_BUDGET if engine == "automatic" else engine == "compiled"
        return pays and size > 0 and 0 < self._lowered.width <= WIDEST_COMPILED

    @cached_property
    def _lowered(self) -> Formula:
        return linearize(self._outputs, self._fault, LOWERINGS)


class _Build:
    """A formula's kernels, in the form that suits the work that it has done."""

    def __init__(self, plain: Formula, lowered: Formula, work: int) -> None:
        is_general = work <= _GENERAL_BUDGET
        self._plain, self._lowered = plain, (general if is_general else tailored)(lowered)
        self.most_work = _GENERAL_BUDGET if is_general else math.inf
        self.launches: dict[Hashable, Launch] = {}
        self._kernels: dict[Hashable, Kernel | None] = {}

    def new_launch(
        self, geometry: Hashable, inputs: Sequence[Array], shape: Shape
    ) -> Launch | None:
        layout = layout_for(self._lowered, inputs, shape)
        if not (kernel := self._kernel_for(layout.accesses)):
            return None
        if len(self.launches) >= _GEOMETRIES_KEPT:
            self.launches.clear()
        launch = self.launches[geometry] = Launch(kernel, self._lowered, layout, shape)
        return launch

    def _kernel_for(self, accesses: tuple[Access, ...]) -> Kernel | None:
        key = is_portable(), accesses
        if key not in self._kernels or ((known := self._kernels[key]) and known.verdict.failure):
            from fixtensor.fixedpoint.compiler.cpu.jit import checked_kernel  # loads LLVM

            self._kernels[key] = checked_kernel(FormulaSource(self._plain, self._lowered, accesses))
        return self._kernels[key]
