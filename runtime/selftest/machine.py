"""What a bug report needs to know of the code that does the work here."""

import platform
from importlib.metadata import version

import numpy as np
from llvmlite import binding as llvm

from fixtensor.fixedpoint.formulas.cpu.jit import toolchain
from fixtensor.fixedpoint.formulas.cpu.targets import tuned_target
from fixtensor.fixedpoint.formulas.cpu.threads import thread_count


def machine_facts() -> dict[str, str]:
    return {
        "fixtensor": f"{version('fixtensor')} on Python {platform.python_version()}",
        "CPU": f"{llvm.get_host_cpu_name()} ({platform.machine()})",
        "Kernels": f"{toolchain(tuned_target())}; threads: {thread_count()}",
        "NumPy": np.__version__,
        "BLAS": _blas(),
    }


def _blas() -> str:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return f"{blas['name']} {blas.get('version', '')}"
