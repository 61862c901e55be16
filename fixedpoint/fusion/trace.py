"""Runs one traced formula: interpreted at first, compiled once that pays."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Literal

from fixtensor.fixedpoint.fusion.launch import Access, Kernel, Launch, broadcast_shape
from fixtensor.fixedpoint.fusion.lowering import LOWERINGS
from fixtensor.fixedpoint.fusion.program import Outputs, Program, interpret, linearize
from fixtensor.fixedpoint.fusion.storage import Array, Shape
from fixtensor.fixedpoint.fusion.symbol import Symbol
from fixtensor.fixedpoint.limits import check_size, current_limits

Engine = Literal["automatic", "interpreted", "compiled"]
_engine: ContextVar[Engine] = ContextVar("engine", default="automatic")

# Work is counted in int64 elements. A call costs as much as a few hundred of them, and a Python
# integer as much as thirty. The budget is roughly the cost of loading a cached kernel.
_CALL_WORK, _WIDE_WORK, _INTERPRETER_BUDGET = 500, 30, 60_000
_WIDEST_COMPILED = 960  # float guesses overflow from 2^1024
_GEOMETRIES_KEPT = 64


@contextmanager
def forced_engine(engine: Engine) -> Iterator[None]:
    """Choose the engine whatever the size of the arrays, to test one against the other."""
    token = _engine.set(engine)
    try:
        yield
    finally:
        _engine.reset(token)


class Trace:
    def __init__(self, outputs: Sequence[Symbol], fault: Symbol | None) -> None:
        self._outputs, self._fault = outputs, fault
        self._plain = linearize(outputs, fault, {})
        self._kernels: dict[tuple[Access, ...], Kernel] = {}
        self._launches: dict[tuple[tuple[Shape, Shape], ...], Launch] = {}
        self._work = 0

    def run(self, inputs: Sequence[Array]) -> Outputs | None:
        """Return the outputs, or None if the formula forbids these inputs."""
        geometry = tuple([(array.shape, array.strides) for array in inputs])
        launch = self._launches.get(geometry)
        if launch and launch.size <= current_limits().elements and _engine.get() != "interpreted":
            return launch.run(inputs)
        shape = broadcast_shape(*[array.shape for array in inputs])
        check_size(shape)
        if not self._should_compile(math.prod(shape)):
            return interpret(self._plain, inputs, shape)
        if len(self._launches) >= _GEOMETRIES_KEPT:
            self._launches.clear()
        launch = self._launches[geometry] = Launch(self._kernel_for, self._lowered, inputs, shape)
        return launch.run(inputs)

    def _should_compile(self, size: int) -> bool:
        self._work += _CALL_WORK + size * (1 if self._plain.width <= 64 else _WIDE_WORK)
        engine = _engine.get()
        pays = self._work > _INTERPRETER_BUDGET if engine == "automatic" else engine == "compiled"
        return pays and size > 0 and 0 < self._lowered.width <= _WIDEST_COMPILED

    @cached_property
    def _lowered(self) -> Program:
        return linearize(self._outputs, self._fault, LOWERINGS)

    def _kernel_for(self, accesses: tuple[Access, ...]) -> Kernel:
        if accesses not in self._kernels:
            from fixtensor.fixedpoint.fusion.native import compiled  # loads LLVM

            self._kernels[accesses] = compiled(self._lowered, accesses)
        return self._kernels[accesses]
