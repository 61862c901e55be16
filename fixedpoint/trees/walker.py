"""Walks one ensemble: plainly at first, and with a kernel on all threads once that pays."""

from collections.abc import Callable

import numpy as np

from fixtensor.fixedpoint.formulas.cpu.threads import in_parallel, thread_count
from fixtensor.fixedpoint.formulas.settings import current_engine, is_portable
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.trees.walk import TreeTables, plain_walk

# Work is counted in walks of one row through one tree. The budget is roughly the cost of loading a
# cached kernel, and a thread's share a few times that of waking it.
_CALL_WORK, _PLAIN_BUDGET, _WORK_PER_THREAD = 1000, 50_000, 20_000


class Walker:
    def __init__(self, adds: bool) -> None:
        self._adds, self._work = adds, 0
        self._calls: dict[bool, Callable[..., None] | None] = {}

    def totals(self, trees: TreeTables, keys: Array, missing: int, columns: int) -> Array:
        """The sum of each row's votes in each column, or the largest of them and zero."""
        totals, work = np.zeros((len(keys), columns), np.int64), len(keys) * len(trees.roots)
        if not (self._should_compile(work) and (call := self._checked_call())):
            plain_walk(trees, keys, missing, self._adds, totals)
            return totals

        from fixtensor.fixedpoint.trees.kernel import compiled_walk

        threads = max(min(thread_count(), work // _WORK_PER_THREAD), 1)
        share = -(-len(keys) // threads)
        parts = [slice(first, first + share) for first in range(0, len(keys), share)]
        in_parallel(lambda at: compiled_walk(call, trees, keys[at], missing, totals[at]), parts)
        return totals

    def _should_compile(self, work: int) -> bool:
        self._work += _CALL_WORK + work
        engine = current_engine()
        pays = self._work > _PLAIN_BUDGET if engine == "automatic" else engine == "compiled"
        return pays and work > 0

    def _checked_call(self) -> Callable[..., None] | None:
        if is_portable() not in self._calls:
            from fixtensor.fixedpoint.formulas.cpu.jit import checked_kernel  # loads LLVM
            from fixtensor.fixedpoint.trees.kernel import WalkSource

            kernel = checked_kernel(WalkSource(self._adds))
            self._calls[is_portable()] = kernel.call if kernel else None
        return self._calls[is_portable()]
