"""Every operator that computes, through `Session.run` and through `ft.ops`, beside ONNX Runtime.

    python benchmarks/operators.py [OPERATOR...]

It prints a row for each. With no names, it writes them all into docs/operator-times.md.
"""

import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import onnxruntime
import publish
from measure import THREADS
from onnx import TypeProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as failures
from operator_cases import MICROSOFT, ML, NOT_TIMED, QONNX, Fed, cases

import fixtensor as ft
from fixtensor.ops.registry import all_operators, find_operator

SIZES = {"small": 1, "large": 32}
MOST_IN_THE_MEAN, MOST = 2, 6
FEWEST_RUNS, MOST_RUNS, WARMING, SECONDS, TURNS = 16, 70, 0.2, 0.04, 2
# Other work can only add to the best time on this clock. A virtual machine's CPU time may stall.
clock = time.perf_counter


class Times(NamedTuple):
    session: float
    direct: float
    peer: float
    """NaN if ONNX Runtime lacks the operator."""


def opset_of(case):
    newest = {"": 21, ML: 5 if case.op_type == "TreeEnsemble" else 3}.get(case.domain, 1)
    return max(newest, min(x.since for x in all_operators()[case.domain, case.op_type]))


def model_of(case):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(case.inputs)]
    named = [(name, x) for name, x in zip(names, case.inputs, strict=True) if name]
    feed = {name: x.array for name, x in named if isinstance(x, Fed)}
    outputs = [f"y{i}" for i in range(case.outputs)]
    attributes = {
        key: numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x
        for key, x in case.attributes.items()
    }
    graph = helper.make_graph(
        [helper.make_node(case.op_type, names, outputs, domain=case.domain, **attributes)],
        case.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_value_info(name, TypeProto()) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in named if name not in feed],
    )
    opsets = {"": 21} | {case.domain: opset_of(case)}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def peer_call(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except (failures.Fail, failures.InvalidGraph, failures.NotImplemented):
        return None
    return lambda: session.run(None, feed)


def direct_call(case):
    """The operator's function, on tensors that are converted already."""

    def tensor(given):
        array = np.asarray(given.array if isinstance(given, Fed) else given)
        return ft.Tensor(array, ft.FP16x16 if array.dtype.kind == "f" else array.dtype)

    function = find_operator(case.domain, case.op_type, opset_of(case)).function
    inputs = [None if x is None else tensor(x) for x in case.inputs]
    keywords = {key: list(x) if isinstance(x, range) else x for key, x in case.attributes.items()}
    return lambda: function(*inputs, **keywords)


def warm(call):
    """Call it until it has a plan, and its kernels have their tables and numbers built in."""
    times = []
    while len(times) < FEWEST_RUNS or (
        len(times) < MOST_RUNS and len(times) * min(times) < WARMING
    ):
        start = clock()
        call()
        times.append(clock() - start)


def best_time(call):
    best, end = np.inf, clock() + SECONDS
    while (start := clock()) < end:
        call()
        best = min(best, clock() - start)
    return best


def timed(case):
    model, feed = model_of(case)
    session = ft.Session(model, ft.FP16x16)
    calls = lambda: session.run(None, feed), direct_call(case), peer_call(model, feed)
    for call in calls[:2]:
        warm(call)
    turns = [[best_time(call) if call else np.nan for call in calls] for _ in range(TURNS)]
    return Times(*np.min(turns, axis=0))


def cells(times):
    if np.isnan(times.peer):
        return ["", *(publish.amount(ours, "s") for ours in times[:2])]
    return [publish.amount(times.peer, "s"), *(publish.factor(x / times.peer) for x in times[:2])]


def summary(results):
    """The rows of geometric means, and of how many operators miss the target."""
    ratios = np.array([[np.divide(x[:2], x.peer) for x in row] for row in results.values()])
    ratios = ratios[~np.isnan(ratios).any(axis=(1, 2))]
    means, misses = np.exp(np.log(ratios).mean(axis=0)), (ratios > MOST).sum(axis=0)
    yield [
        f"**Geometric mean of {len(ratios)}**",
        *(x for pair in means for x in ("", *map(publish.factor, pair))),
    ]
    yield [
        f"**How many are above {MOST}x**",
        *(x for pair in misses for x in ("", *map(str, pair))),
    ]


def check_coverage(timed_cases):
    known = {case.op_type for case in timed_cases}.union(NOT_TIMED.split())
    wanted = {name for domain, name in all_operators() if domain in ("", ML, MICROSOFT, QONNX)}
    if missing := wanted - known:
        sys.exit(f"operator_cases.py lacks {', '.join(sorted(missing))}")


def main(names):
    warnings.simplefilter("ignore", ft.FixtensorWarning)
    by_size, results = list(map(cases, SIZES.values())), {}
    check_coverage(by_size[0])
    for pair in zip(*by_size, strict=True):
        if not names or pair[0].op_type in names:
            results[pair[0].label] = row = list(map(timed, pair))
            print(
                pair[0].label,
                *(cell for times in row for cell in cells(times)),
                sep=" | ",
                flush=True,
            )
    if not names:
        heads = [f"{size}: {x}" for size in SIZES for x in ("ONNX Runtime", "`run`", "`ops`")]
        rows = [
            [label, *(x for times in results[label] for x in cells(times))]
            for label in sorted(results)
        ]
        table = publish.markdown(["Operator", *heads], [*summary(results), *rows])
        publish.replace("operator-times.md", {"operators": table})


if __name__ == "__main__":
    main(sys.argv[1:])
