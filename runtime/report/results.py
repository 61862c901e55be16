"""What an inspection found, as plain data."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic


@dataclass(frozen=True)
class NodeReport:
    """One output of a node, or an input of the model. A figure that does not apply is None."""

    name: str
    op_type: str
    output: str
    low: float | None
    high: float | None
    """The range in the float model, without masks."""
    bits_used: int | None
    """The bits before the point that the range needs."""
    bits_left: int | None
    error: float | None
    """The largest absolute difference from the float model."""
    jumps: bool
    """Whether the error is far above that of the node's inputs."""
    overflows: bool
    fault: str | None
    """The first error that the node raised."""


@dataclass(frozen=True)
class WeightReport:
    """How many elements of a constant did not survive the conversion."""

    name: str
    size: int
    zeroed: int
    infinite: int
    overflowing: int


@dataclass(frozen=True)
class OutputReport:
    name: str
    error: float | None
    """None for labels, indices and the like."""
    agreeing: int
    compared: int
    """Rows by their top-1 along the last axis; labels and the like one by one."""


@dataclass(frozen=True)
class FormatReport:
    dtype: str
    fuse: bool
    runs: bool
    """Whether a Session would get through the samples without an error."""
    complete: bool
    """False if a fault left nothing to go on with, so that later nodes lack some samples."""
    load_fault: str | None
    nodes: tuple[NodeReport, ...]
    weights: tuple[WeightReport, ...]
    """Only those that lost something."""
    outputs: tuple[OutputReport, ...]

    @property
    def error(self) -> float | None:
        """The largest error of any output."""
        return max((out.error for out in self.outputs if out.error is not None), default=None)

    @property
    def top1(self) -> float | None:
        """The share of rows that agree, in the first output that can be so compared."""
        return next((out.agreeing / out.compared for out in self.outputs if out.compared), None)

    @property
    def bits_left(self) -> int | None:
        return min((n.bits_left for n in self.nodes if n.bits_left is not None), default=None)

    @property
    def first_jump(self) -> NodeReport | None:
        return next((node for node in self.nodes if node.jumps), None)

    @property
    def overflows(self) -> tuple[NodeReport, ...]:
        return tuple(node for node in self.nodes if node.overflows)

    def meets(self, tolerance: float) -> bool:
        """Whether it runs, with numbers within the tolerance and all other outputs equal."""
        return self.runs and all(
            out.agreeing == out.compared if out.error is None else out.error <= tolerance
            for out in self.outputs
        )


@dataclass(frozen=True, repr=False)
class Report:
    samples: int
    arithmetic: Arithmetic
    formats: tuple[FormatReport, ...]
    """The format that was asked for, and then the others that were tried."""
    tolerance: float | None
    recommended: FormatReport | None

    @property
    def main(self) -> FormatReport:
        return self.formats[0]

    def to_json(self) -> str:
        """An infinite error is the string "inf"."""
        best = self.recommended
        document = {
            "samples": self.samples,
            "arithmetic": asdict(self.arithmetic),
            "tolerance": self.tolerance,
            "recommended": best and {"dtype": best.dtype, "fuse": best.fuse},
            "formats": list(map(_summarised, self.formats)),
        }
        return json.dumps(_finite(document), allow_nan=False)

    def to_html(self, title: str = "model") -> str:
        """One page that needs no other file."""
        from fixtensor.runtime.report.page import page  # imports matplotlib

        return page(self, title)

    def __repr__(self) -> str:
        return f"<Report on {self.samples} samples in {self.main.dtype}>"


def _summarised(run: FormatReport) -> dict[str, Any]:
    return {
        "dtype": run.dtype,
        "error": run.error,
        "top1": run.top1,
        "bits_left": run.bits_left,
        "first_jump": run.first_jump and run.first_jump.name,
        "overflows": list(dict.fromkeys(node.name for node in run.overflows)),
        **asdict(run),
    }


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return "inf" if value == math.inf else value
