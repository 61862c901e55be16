"""What an inspection found, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.public import public
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.rewrites.fusion import Fused

# What runs are called whose nodes have their own formats, besides "auto".
GIVEN, FITTED = "given", "fitted"


@public("fixtensor.results")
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
    format: str | None = None
    """The name of the node's format. Reports of version 0.1.0 have the run's `dtype` alone."""
    weight_bits: int | None = None


@public("fixtensor.results")
@dataclass(frozen=True)
class WeightReport:
    """How many elements of a constant did not survive the conversion."""

    name: str
    size: int
    zeroed: int
    infinite: int
    overflowing: int


@public("fixtensor.results")
@dataclass(frozen=True)
class OutputReport:
    """How close one of the model's outputs is to the float model's."""

    name: str
    error: float | None
    """None for labels, indices and the like."""
    agreeing: int
    compared: int
    """Rows by their top-1 along the last axis; labels and the like one by one."""


@public("fixtensor.results")
@dataclass(frozen=True)
class FormatReport:
    """How the model fares in one format, or with a format for each node."""

    dtype: str
    """The format's name. Where nodes have their own: "auto", "given" or "fitted"."""
    fuse: Fused
    runs: bool
    """Whether a Session would get through the samples without an error."""
    complete: bool
    """False if a fault left nothing to go on with, so that later nodes lack some samples."""
    load_fault: str | None
    nodes: tuple[NodeReport, ...]
    weights: tuple[WeightReport, ...]
    """Only those that lost something."""
    outputs: tuple[OutputReport, ...]
    formats: Formats | None = None
    """What gives a `Session` these bits, as its `dtype`. Reports of version 0.1.0 lack it."""
    other_nodes: tuple[NodeReport, ...] = ()
    """Those without figures: constants, index arithmetic and the nodes within subgraphs."""

    @property
    def is_uniform(self) -> bool:
        """Whether the whole model is in the one format that `dtype` names."""
        return self.formats is None or self.formats.is_uniform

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
        """The fewest unused bits before the point, at any node."""
        return min((n.bits_left for n in self.nodes if n.bits_left is not None), default=None)

    @property
    def first_jump(self) -> NodeReport | None:
        """The first node whose error is far above that of its inputs."""
        return next((node for node in self.nodes if node.jumps), None)

    @property
    def overflows(self) -> tuple[NodeReport, ...]:
        """The nodes that overflow."""
        return tuple(node for node in self.nodes if node.overflows)

    def meets(self, tolerance: float) -> bool:
        """Whether it runs, with numbers within a tolerance and all other outputs equal.

        Args:
            tolerance: The largest absolute error.

        >>> import numpy as np, fixtensor as ft
        >>> report = ft.inspect("model.onnx", {"image": np.load("samples.npy")}, "FP16x16")
        >>> report.main.meets(1e-3), report.main.meets(1e-6)
        (True, False)
        """
        return self.runs and all(
            out.agreeing == out.compared if out.error is None else out.error <= tolerance
            for out in self.outputs
        )


@public("fixtensor.results")
@dataclass(frozen=True)
class ErrorSources:
    """How far the outputs move, at most, as each kind of value is rounded to a format in turn."""

    dtype: str
    fuse: Fused
    weights: float
    inputs: float
    results: float
    """Of the nodes. It includes the float model's own rounding."""


@dataclass(frozen=True, repr=False)
class Measurements:
    samples: int
    arithmetic: Arithmetic
    formats: tuple[FormatReport, ...]
    """The format that was asked for, and then the others that were tried."""
    tolerance: float | None
    recommended: FormatReport | None
    """The cheapest single format that meets the tolerance."""
    sources: ErrorSources | None = None
    """With a tolerance, for the main format or, if that does not run, the recommended one."""
    float_spread: float | None = None
    """With a tolerance, how far ONNX Runtime differs from itself when its optimisations are on."""
    fitted: FormatReport | None = None
    """The cheapest formats, node by node, that meet the tolerance. Without one, the main formats
    with the bits added that these samples need, if nodes have their own."""

    @property
    def main(self) -> FormatReport:
        """The run in the format that was asked for."""
        return self.formats[0]


def all_runs(report: Measurements) -> tuple[FormatReport, ...]:
    if report.fitted is None or report.fitted is report.main:
        return report.formats
    return (*report.formats, report.fitted)
