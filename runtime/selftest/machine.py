"""What a bug report needs to know of the code that does the work here."""

import platform
from importlib.metadata import version

import numpy as np
from llvmlite import binding as llvm

from fixtensor.engine.gpu.driver import the_gpu
from fixtensor.fixedpoint.formulas.cpu.jit import CpuBuild
from fixtensor.fixedpoint.formulas.cpu.targets import tuned_target
from fixtensor.fixedpoint.formulas.cpu.threads import thread_count


def machine_facts(device: str = "cpu") -> dict[str, str]:
    return {
        "fixtensor": f"{version('fixtensor')} on Python {platform.python_version()}",
        "CPU": f"{llvm.get_host_cpu_name()} ({platform.machine()})",
        "Kernels": f"{CpuBuild(tuned_target()).toolchain}; threads: {thread_count()}",
        "NumPy": np.__version__,
        "BLAS": _blas(),
        **({"GPU": _gpu()} if device == "cuda" else {}),
    }


def _gpu() -> str:
    gpu = the_gpu()
    return f"{gpu.name}, with a driver for CUDA {gpu.cuda_version}"


def _blas() -> str:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return f"{blas['name']} {blas.get('version', '')}"
