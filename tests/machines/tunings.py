"""Holds the self-test's cases to their pinned digests under each x86 tuning: `make test-tunings`.

A process has one tuning, so this script runs itself once for each, with an empty kernel cache.
`tunings.py CPU` runs only the cases with products, on the micro-kernels of a processor whose
instructions this one has. `make test-arm` needs that, since LLVM does not know qemu's.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from llvmlite import binding as llvm

TUNINGS = ["generic", "haswell", "skylake-avx512", "sapphirerapids", "znver4", "znver5"]


def check_tuned_code(labels=""):
    from fixtensor.fixedpoint.formulas.cpu.jit import rejected_kernels
    from fixtensor.runtime.selftest.cases import CASES
    from fixtensor.runtime.selftest.comparison import digest, pinned_digests, tuned_results

    cases = [case for case in CASES if re.search(labels, case.label)]
    faults = [
        case.name for case in cases if digest(tuned_results(case)) != pinned_digests()[case.name]
    ]
    faults += [kernel.verdict.failure for kernel in rejected_kernels()]
    if faults:
        sys.exit("\n".join(["these differ:", *faults]))
    print(f"{len(cases)} cases give the pinned bits")


def check_micro_kernels(cpu):
    os.environ["FIXTENSOR_CPU"] = cpu
    from fixtensor.engine.products.tiling import instruction_set

    if not (isa := instruction_set()):
        sys.exit(f"{cpu} has no micro-kernels here")
    print(f"{cpu}, {isa.name}: ", end="")
    check_tuned_code("products|convolutions|network|transformer")


def passes(tuning, threads):
    """No tuning stands for this processor's own, which gets the whole self-test."""
    arguments = [__file__, "--child"] if tuning else ["-m", "fixtensor", "selftest"]
    with tempfile.TemporaryDirectory() as cache:
        settings = {"FIXTENSOR_CPU": tuning, "FIXTENSOR_CACHE_DIR": cache}
        settings |= dict.fromkeys(["FIXTENSOR_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        command = [sys.executable, *arguments]
        run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    print(f"{tuning or 'native'}, threads: {threads}\n{run.stdout}{run.stderr}", flush=True)
    return run.returncode == 0


def main():
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    others = [tuning for tuning in TUNINGS if is_x86 and tuning != llvm.get_host_cpu_name()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(passes, ["", *others], cycle([2, 1])))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--child"]:
            check_tuned_code()
        case [cpu]:
            check_micro_kernels(cpu)
        case _:
            main()
