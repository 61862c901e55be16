"""Run the benchmarks on one thread and on all, and write the results into docs/performance.md.

With names of groups as arguments, only print those, at the current thread settings.
"""

import dataclasses
import importlib
import json
import os
import subprocess
import sys

import publish
from measure import Row

GROUPS = {
    "matmul": "kernels",
    "multiply": "kernels",
    "functions": "kernels",
    "inference": "models",
    "witness": "models",
    "startup": "models",
    "memory": "models",
    "scaling": "kernels",
    "model_scaling": "models",
}
THREAD_SETTINGS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"]


def measured(group, threads):
    """Each group has a process of its own, since libraries read their thread count at start-up."""
    environment = os.environ | dict.fromkeys(THREAD_SETTINGS, str(threads))
    output = subprocess.check_output([sys.executable, __file__, group], env=environment, text=True)
    return [Row(**json.loads(line)) for line in output.splitlines()]


def main(groups):
    for group in groups:
        for row in getattr(importlib.import_module(GROUPS[group]), group)():
            print(f"{row.work}, beside {row.peer}: {publish.verdict(row)}", file=sys.stderr)
            print(json.dumps(dataclasses.asdict(row)), flush=True)
    if not groups:
        counts = [1, os.cpu_count()]
        publish.write({n: [row for group in GROUPS for row in measured(group, n)] for n in counts})


if __name__ == "__main__":
    main(sys.argv[1:])
