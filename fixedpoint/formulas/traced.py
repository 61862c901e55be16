"""Runs one traced formula: by the interpreter, a general kernel, or one tailored to its numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from fixtensor.fixedpoint.formulas.arguments import general, tailored
from fixtensor.fixedpoint.formulas.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.formulas.cpu.launch import Launch, layout_for
from fixtensor.fixedpoint.formulas.cpu.layouts import Access
from fixtensor.fixedpoint.formulas.division_and_roots import LOWERINGS
from fixtensor.fixedpoint.formulas.filters import filtered
from fixtensor.fixedpoint.formulas.formula import Formula, Outputs, linearize
from fixtensor.fixedpoint.formulas.interpreter import interpret
from fixtensor.fixedpoint.formulas.settings import current_engine, is_portable
from fixtensor.fixedpoint.formulas.symbol import Symbol
from fixtensor.fixedpoint.limits import check_size, current_limits
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape

if TYPE_CHECKING:
    from fixtensor.fixedpoint.formulas.cpu.jit import Kernel

# Work is counted in int64 elements. A call costs as much as a few hundred of them, and a Python
# integer as much as thirty. The interpreter's budget is roughly the cost of loading a cached
# kernel, and a general kernel's that of compiling one.
_CALL_WORK, _WIDE_WORK = 500, 30
_INTERPRETER_BUDGET, _GENERAL_BUDGET = 60_000, 10_000_000
_WIDEST_COMPILED = 960  # float guesses overflow from 2^1024
_LAUNCHES_KEPT = 64


def any_of(faults: Sequence[Symbol]) -> Symbol | None:
    return reduce(operator.or_, faults) if faults else None


class TracedFormula:
    def __init__(self, outputs: Sequence[Symbol], faults: Sequence[Symbol]) -> None:
        self.outputs, self._fault = outputs, any_of(faults)
        self._plain = linearize(outputs, self._fault, {})
        self._weight = 1 if self._plain.width <= 64 else _WIDE_WORK
        self._kernels: Kernels | None = None
        self._launches: dict[Hashable, Launch] = {}
        self._work, self._most_work = 0, 0.0

    def run(self, inputs: Sequence[Array]) -> Outputs | None:
        """Return the outputs, or None if the formula forbids these inputs."""
        geometry: tuple[Hashable, ...] = (is_portable(),)
        for array in inputs:  # a comprehension costs a small tensor a tenth of its time
            geometry += array.shape, array.strides
        if (
            (launch := self._launches.get(geometry))
            and self._work <= self._most_work
            and launch.size <= current_limits().elements
            and not launch.kernel.verdict.failure
            and current_engine() != "interpreted"
        ):
            self._work += launch.size * self._weight
            return launch.run(inputs)
        shape = broadcast_shape(*[array.shape for array in inputs])
        check_size(shape)
        if self._should_compile(math.prod(shape)) and (launch := self._new_launch(inputs, shape)):
            # The latest stay. A new dict, since other threads may be reading this one.
            self._launches = dict([*self._launches.items(), (geometry, launch)][-_LAUNCHES_KEPT:])
            return launch.run(inputs)
        return interpret(self._plain, inputs, shape)

    @cached_property
    def for_tiles(self) -> Kernels:
        """The formula's kernels for a compiled plan."""
        return Kernels(self._plain, self._tailored, is_tiled=True)

    def _should_compile(self, size: int) -> bool:
        self._work += _CALL_WORK + size * self._weight
        engine = current_engine()
        pays = self._work > _INTERPRETER_BUDGET if engine == "automatic" else engine == "compiled"
        return pays and size > 0

    def _new_launch(self, inputs: Sequence[Array], shape: Shape) -> Launch | None:
        kernels = self._kernels
        if kernels is None or self._work > self._most_work:
            is_general = self._work <= _GENERAL_BUDGET
            kernels = Kernels(self._plain, self._general if is_general else self._tailored)
            self._kernels, self._launches = kernels, {}
            self._most_work = _GENERAL_BUDGET if is_general else math.inf
        layout = layout_for(kernels.lowered, inputs, shape)
        kernel = kernels.kernel(layout.accesses)
        return Launch(kernel, kernels.lowered, layout, shape) if kernel else None

    @cached_property
    def _general(self) -> Formula:
        """It has no filter, whose steps would depend on the lengths of its numbers."""
        return general(linearize(self.outputs, self._fault, LOWERINGS))

    @cached_property
    def _tailored(self) -> Formula:
        return tailored(linearize(self.outputs, self._fault, LOWERINGS, filtered))


class Kernels:
    """A formula's kernels: one for each build, and each way in which its operands lie."""

    def __init__(self, plain: Formula, lowered: Formula, *, is_tiled: bool = False) -> None:
        self._plain, self.lowered, self._is_tiled = plain, lowered, is_tiled
        self._known: dict[Hashable, Kernel | None] = {}

    def kernel(self, accesses: tuple[Access, ...]) -> Kernel | None:
        if not 0 < self.lowered.width <= _WIDEST_COMPILED:
            return None
        key = is_portable(), accesses
        if key not in self._known or ((known := self._known[key]) and known.verdict.failure):
            from fixtensor.fixedpoint.formulas.cpu.jit import checked_kernel  # loads LLVM

            # The portable build is a check, and so takes the exact steps for every element.
            lowered = replace(self.lowered, filter=()) if is_portable() else self.lowered
            source = FormulaSource(self._plain, lowered, accesses, self._is_tiled)
            self._known[key] = checked_kernel(source)
        return self._known[key]
