"""Has small arrays take the paths of large ones, and of other machines."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from fixtensor.engine.products import planning, tiling
from fixtensor.engine.products.instruction_sets import INSTRUCTION_SETS
from fixtensor.engine.tape import loop_nests, tape
from fixtensor.fixedpoint.formulas.cpu import targets, threads

_IMPLIED = {"AVX-512": "AVX2", "NEON I8MM": "NEON DotProd"}


def runnable(name):
    """An instruction set that this machine lacks runs in plain instructions."""
    isa, here = INSTRUCTION_SETS[name], targets.dot_products(targets.tuned_target())
    return isa if name in (here, _IMPLIED.get(here)) else isa.emulated


@contextmanager
def random_tuning(choose):
    """Choose the instruction set, the threads and the tiles, and fill borrowed memory with junk."""
    isa, count, junk = (
        runnable(choose(list(INSTRUCTION_SETS))),
        choose([1, 2, 3]),
        choose([0x7F, 0x80, 0xFF]),
    )
    borrowed = tape.borrowed

    def dirty(size):
        (memory := borrowed(size))[:size] = junk
        return memory

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as workers:
        patch.setattr(planning, "instruction_set", lambda: isa)
        patch.setattr(threads, "_workers", lambda: workers)
        patch.setattr(tape, "thread_count", lambda: count)
        patch.setattr(tape, "borrowed", dirty)
        patch.setattr(tape, "_WORK_A_THREAD", choose([1, 1, 1 << 12]))
        patch.setattr(tiling, "_TILE_SUMS", choose([64, 2000, tiling._TILE_SUMS]))
        patch.setattr(tiling, "_USUAL_ROWS", choose([4, tiling._USUAL_ROWS]))
        patch.setattr(loop_nests, "_SHARED_TILE", choose([100, loop_nests._SHARED_TILE]))
        patch.setattr(loop_nests, "_LONE_TILE", choose([100, loop_nests._LONE_TILE]))
        yield
