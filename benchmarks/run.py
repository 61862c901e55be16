"""Run the benchmarks on one thread and on all, and write the results into docs/performance.md.

With names of tables as arguments, write only those. With names of groups, only print those, at the
current thread settings. Without AVX-512 VNNI, two tables go to docs/performance-avx2.md, and the
others are printed.
"""

import dataclasses
import importlib
import json
import os
import subprocess
import sys

import publish
from measure import Row

# Each group's module, and the table of the page that it goes into.
GROUPS = {
    "headline": ("networks", "networks"),
    "sentences": ("changing_sizes", "loops"),
    "tokens": ("changing_sizes", "loops"),
    "new_process": ("changing_sizes", "loops"),
    "rows": ("changing_sizes", "loops"),
    "other_models": ("inference", "models"),
    "one_format": ("inference", "models"),
    "wide_formats": ("inference", "models"),
    "startup": ("models", "starting"),
    "first_runs": ("models", "starting"),
    "large_model": ("models", "starting"),
    "memory": ("models", "starting"),
    "witness": ("models", "starting"),
    "model_scaling": ("inference", "growth"),
    "scaling": ("kernels", "growth"),
    "matmul": ("kernels", "tensors"),
    "multiply": ("kernels", "tensors"),
    "functions": ("kernels", "tensors"),
    "scalars": ("small", "small"),
    "small_tensors": ("small", "small"),
}
THREAD_SETTINGS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"]


def measured(group, threads):
    """Each group has a process of its own, since libraries read their thread count at start-up."""
    environment = os.environ | dict.fromkeys(THREAD_SETTINGS, str(threads))
    output = subprocess.check_output([sys.executable, __file__, group], env=environment, text=True)
    return [Row(**json.loads(line)) for line in output.splitlines()]


def main(names):
    tables = dict.fromkeys(table for _, table in GROUPS.values())
    for name in names or tables:
        if name in tables:
            groups = [group for group, (_, table) in GROUPS.items() if table == name]
            counts = [1, os.cpu_count()]
            publish.write(name, {n: [r for x in groups for r in measured(x, n)] for n in counts})
            continue
        for row in getattr(importlib.import_module(GROUPS[name][0]), name)():
            print(f"{row.work}, beside {row.peer}: {publish.verdict(row)}", file=sys.stderr)
            print(json.dumps(dataclasses.asdict(row)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
