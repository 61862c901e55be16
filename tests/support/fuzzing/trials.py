"""Runs one random graph on compiled plans and on the interpreter, and compares the outcomes."""

import warnings
from collections import Counter

import numpy as np
import onnx

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from support.fuzzing.feeds import Feeder
from support.fuzzing.graphs import random_graph
from support.oracle import ROUND
from support.plans import activity
from support.tunings import random_tuning

_RUNS, _MOST_ELEMENTS = 12, 1 << 19
_FORMATS = [ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.fixed_format(8, 15), ft.fixed_format(20, 44)]


def trial(seed):
    """Return counts of what was tried. Most graphs have the usual numbers, and so share kernels."""
    draft = random_graph(seed)
    dtype, rounding = ft.FP16x16, "half_even"
    if draft.chance(0.35):
        dtype, rounding = draft.choose(_FORMATS), draft.choose(list(ROUND))
    elif seed % 4 == 3:
        dtype = "auto"
    arithmetic = ft.Arithmetic(rounding=rounding, overflow=draft.choose(["error", "saturate"]))
    try:
        with warnings.catch_warnings(action="ignore", category=ft.FixtensorWarning):
            warnings.filterwarnings("error", "a kernel .* failed its check")
            with random_tuning(draft.choose), ft.limits(elements=_MOST_ELEMENTS):
                return _compare_runs(draft, dtype, arithmetic)
    except BaseException as error:
        error.add_note(f"seed {seed}, {dtype}, {arithmetic}")
        error.add_note("\n".join(map(onnx.printer.to_text, draft.nodes)))
        raise


def _compare_runs(draft, dtype, arithmetic):
    model, is_fused = draft.model(), draft.chance(0.3)
    session, reference = (ft.Session(model, dtype, arithmetic, fuse=is_fused) for _ in range(2))
    feeder, kept, expected = Feeder(draft, ft.FP16x16 if dtype == "auto" else dtype), [], []
    counts = Counter(graphs=1, nodes=len(draft.nodes), runs=_RUNS)
    with activity() as seen:
        for run in range(_RUNS):
            feed = feeder.feed(kept)
            with forced_engine("interpreted"), portable_build():
                wanted = _bits(_outcome(reference, feed))
            with forced_engine("compiled"):
                found = _outcome(session, feed)
            shapes = {name: x.shape for name, x in feed.items()}
            _assert_same(_bits(found), wanted, f"in run {run}, with {shapes}")
            if isinstance(found, str):
                counts["refused runs"] += 1
                continue
            kept.append(found)
            expected.append(wanted)
            counts["elements"] += sum(x.size for x in found.values())
            for array in (x for x in feed.values() if isinstance(x, np.ndarray)):
                array[...] = 1
    for outputs, wanted in zip(kept, expected, strict=True):
        _assert_same(_bits(outputs), wanted, "after later runs")
    return counts + Counter({"recordings": len(seen.recordings), "plan runs": seen.compiled_runs})


def _outcome(session, feed):
    """The outputs by name, or the text of an error."""
    try:
        results = session.run(None, feed)
    except ft.FixtensorError as error:
        return f"{type(error).__name__}: {error}"
    return {info.name: x for info, x in zip(session.get_outputs(), results, strict=True)}


def _bits(outcome):
    if isinstance(outcome, str):
        return {"error": outcome}
    return {name: (x.dtype, x.shape, x.raw.tolist()) for name, x in outcome.items()}


def _assert_same(found, wanted, when):
    assert found.get("error") == wanted.get("error"), (
        found.get("error"),
        wanted.get("error"),
        when,
    )
    wrong = [name for name in wanted if found[name] != wanted[name]]
    assert not wrong, f"{wrong} differ {when}"
