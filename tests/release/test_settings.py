"""The environment's settings that releases have documented keep their effect."""

import os
import subprocess
import sys

import pytest

from support.cli import in_subprocess

THREADS = ["FIXTENSOR_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
LARGE_PRODUCT = """
import threading, numpy as np, fixtensor as ft
x = ft.Tensor.from_raw(np.arange(1 << 22), ft.FP16x16)
assert (x * x).raw[1 << 16] == 1 << 16
print(threading.active_count())
"""


def threads_after_a_large_product(**settings):
    steering = ("FIXTENSOR_CPU", *THREADS)
    inherited = {name: x for name, x in os.environ.items() if not name.startswith(steering)}
    command = [sys.executable, "-c", LARGE_PRODUCT]
    return int(subprocess.check_output(command, env=inherited | settings))


@pytest.mark.parametrize("first", range(len(THREADS)), ids=THREADS)
def test_the_first_setting_of_threads_counts(first):
    name, *later = THREADS[first:]
    assert threads_after_a_large_product(**{name: "1"}, **dict.fromkeys(later, "2")) == 1
    assert threads_after_a_large_product(**{name: "2"}, **dict.fromkeys(later, "1")) == 2


def test_kernels_for_the_named_cpu_go_to_the_named_folder(tmp_path):
    threads_after_a_large_product(FIXTENSOR_CACHE_DIR=str(tmp_path))
    for_this_cpu = set(tmp_path.rglob("*"))
    threads_after_a_large_product(FIXTENSOR_CACHE_DIR=str(tmp_path), FIXTENSOR_CPU="generic")
    assert set() < for_this_cpu < set(tmp_path.rglob("*"))


def test_tracebacks_on_request(tmp_path):
    result = in_subprocess("verify", tmp_path / "absent", env={"FIXTENSOR_TRACEBACK": "1"})
    assert "Traceback" in result.stderr
