"""The threads that share large kernels. Kernels release the GIL, and parts never overlap."""

import ctypes
import math
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.formulas.cpu.quota import cpu_quota

Part = TypeVar("Part")
Result = TypeVar("Result")

CURRENT_JOB = ctypes.c_int64()
"""Workers that linger in a kernel come back for more when this changes."""

if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield
YIELD_CORE = ctypes.cast(_yield_core, ctypes.c_void_p).value
"""The address that a waiting kernel calls, since there may be more threads than cores."""


@cache
def thread_count() -> int:
    """The usable cores, unless our setting, or one that BLAS obeys, says otherwise."""
    if count := os.environ.get("FIXTENSOR_THREADS"):
        if not count.isdecimal() or int(count) < 1:
            raise InvalidValueError(f"FIXTENSOR_THREADS is {count!r}; set it to 1 or more")
        return int(count)
    for setting in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        if (count := os.environ.get(setting, "")).isdecimal() and int(count) > 0:
            return int(count)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container sees all of its host's cores, and is throttled if it uses more than its quota.
    return math.ceil(min(cores or 1, cpu_quota()))


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(thread_count() - 1, 1), "fixtensor")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)  # threads do not survive a fork


def offer(work: Callable[..., object], *arguments: object) -> None:
    """Have a worker join in work that the caller can finish alone. Nobody waits for it."""
    with suppress(RuntimeError):  # the interpreter is shutting down
        _workers().submit(work, *arguments)


def in_parallel(work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """Do the first part here, and any other that no worker has begun by then."""
    try:
        futures = [_workers().submit(work, part) for part in parts[1:]]
    except RuntimeError:  # the interpreter is shutting down
        return [work(part) for part in parts]
    CURRENT_JOB.value = 0
    results = [work(parts[0])]
    for part, future in zip(parts[1:], futures, strict=True):
        results.append(work(part) if future.cancel() else future.result())
    return results
