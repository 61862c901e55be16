"""Compares fixed-point runs with the float model: which format does it need, and at what cost?

`survey` tries the formats that a `search` picks, each in a `trial` that keeps a `tally` against the
`reference`, and `attribution` explains the error. `node_search` finds formats for each of a model's
`places`, with a `probe` of the outputs alone. That gives `measurements`, which `wording`, `plots`
and `page` present, and which `results` hands to users.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.formats import AUTO, FormatChoice
from fixtensor.runtime.loading.model_file import ModelSource
from fixtensor.runtime.report.results import Report
from fixtensor.runtime.report.survey import Survey
from fixtensor.runtime.rewrites.fusion import Fuse

__all__ = ["Report", "inspect"]


def inspect(
    model: ModelSource,
    input_feed: Mapping[str, Any],
    dtype: FormatChoice = AUTO,
    arithmetic: str | Arithmetic | None = None,
    *,
    fuse: Fuse | None = None,
    compare: Sequence[type[Fixed] | str] | None = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
) -> Report:
    """Run a model on samples, in fixed point and in ONNX Runtime, and compare every node.

    It needs the `report` extra.

    Args:
        model: As for `Session`.
        input_feed: The samples, for each input's name.
        dtype: The main formats, as for `Session`.
        arithmetic: As for `Session`.
        fuse: As for `Session`.
        compare: The formats to put beside `dtype`. By default FP8x23, FP16x16 and FP32x32.
        tolerance: The largest error allowed in an output. With it, the report has the
            cheapest single format and the cheapest formats node by node that meet it, and says
            where the error comes from.
        batch_size: The samples to run at a time.

    >>> import numpy as np, fixtensor as ft
    >>> report = ft.inspect("model.onnx", {"image": np.load("samples.npy")}, compare=[])
    >>> report.main.top1, report.main.error < 1e-3
    (1.0, True)
    """
    return Survey(model, dtype, arithmetic, fuse).report(input_feed, compare, tolerance, batch_size)
