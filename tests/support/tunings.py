"""Has small arrays take the paths of large ones, and of other machines."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from fixtensor.engine.products import planning, tiling
from fixtensor.engine.tape import loop_nests, tape
from fixtensor.fixedpoint.formulas.cpu import threads


@contextmanager
def random_tuning(choose):
    """Choose the vectors' width, the threads and the tiles, and fill borrowed memory with junk."""
    lanes, count, junk = choose([8, 16]), choose([1, 2, 3]), choose([0x7F, 0x80, 0xFF])
    borrowed = tape.borrowed

    def dirty(size):
        (memory := borrowed(size))[:size] = junk
        return memory

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as workers:
        patch.setattr(planning, "vector_lanes", lambda: lanes)
        patch.setattr(threads, "_workers", lambda: workers)
        patch.setattr(tape, "thread_count", lambda: count)
        patch.setattr(tape, "borrowed", dirty)
        patch.setattr(tape, "_WORK_A_THREAD", choose([1, 1, 1 << 12]))
        patch.setattr(tiling, "_TILE_SUMS", choose([64, 2000, tiling._TILE_SUMS]))
        patch.setattr(tiling, "_USUAL_ROWS", choose([4, tiling._USUAL_ROWS]))
        patch.setattr(loop_nests, "_SHARED_TILE", choose([100, loop_nests._SHARED_TILE]))
        patch.setattr(loop_nests, "_LONE_TILE", choose([100, loop_nests._LONE_TILE]))
        yield
