"""Timing, and the row that each benchmark yields."""

import os
import time
from dataclasses import dataclass

THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))
LONG = 10  # seconds; a call this slow is timed once


@dataclass
class Row:
    work: str
    peer: str
    ours: float
    theirs: float
    at_most: float | None = None
    """The target for ours / theirs; below 1 it asks us to be faster."""
    unit: str = "s"
    error: float | None = None
    """Of our results, relative to the peer's."""


def best_times(*calls, seconds=1.0, turns=3):
    """The shortest time of each call. They take turns, so that noise meets all of them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(turns):
        for number, call in enumerate(calls):
            if LONG < best[number] < float("inf"):
                continue
            time.sleep(0.15)  # lets the last call's worker threads stop spinning
            end = time.perf_counter() + seconds / turns
            while (start := time.perf_counter()) < end:
                call()
                best[number] = min(best[number], time.perf_counter() - start)
    return best


def has_vnni():
    """Without it, the targets are those for AVX2."""
    from fixtensor.fixedpoint.formulas.cpu.targets import tuned_target  # not in a peer's process

    return "+avx512vnni" in tuned_target().features
