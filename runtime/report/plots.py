"""Error and range along the graph, as SVG."""

import io
import math
import warnings
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from fixtensor.runtime.report.measurements import FormatReport, Measurements, NodeReport
from fixtensor.runtime.report.wording import (
    foremost,
    format_name,
    label,
    peak,
    shortened,
    whole_bits,
)

_MAIN, _FAULT, _JUMP, _FAINT = "#1f62c4", "#b42318", "#b26a00", "#5b6675"
_OTHERS = ("#1a7f4b", "#b58bd0")  # more lines than these cannot be told apart
_LONGEST_NAME = 48

_Coloured = Sequence[tuple[FormatReport, str]]

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fixtensor",  # the same report gives the same page
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa4b1",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
}


def plots(report: Measurements) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        figure = Figure(figsize=(10, 6.6), layout="constrained")
        errors, ranges = figure.subplots(2, sharex=True, height_ratios=[3, 2])
        colours = list(zip(foremost(report, 1 + len(_OTHERS))[1:], _OTHERS, strict=False))
        _draw_errors(errors, report, colours)
        _draw_ranges(ranges, report.main, colours)
        ranges.set_xlabel("node, in the order of the run")
        ranges.xaxis.set_major_locator(MaxNLocator(integer=True))
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _draw_errors(axes: Axes, report: Measurements, others: _Coloured) -> None:
    main = report.main
    positions = {node.output: position for position, node in enumerate(main.nodes)}

    def points(nodes: Iterable[NodeReport]) -> dict[int, float]:
        shared = (node for node in nodes if node.output in positions)
        return {positions[n.output]: n.error for n in shared if n.error and n.error < math.inf}

    _draw_nodes(axes, main, errors := points(main.nodes), label(main))
    for run, colour in others:
        line = points(
            takewhile(lambda node: not node.fault, run.nodes) if not run.runs else run.nodes
        )
        end: dict[str, Any] = {"marker": "X", "markevery": [-1]} if line and not run.runs else {}
        axes.plot(list(line), list(line.values()), color=colour, lw=1, label=label(run), **end)
    if report.tolerance:
        axes.axhline(report.tolerance, color=_FAINT, linestyle="--", lw=1, label="tolerance")
    if (jump := main.first_jump) and (position := positions[jump.output]) in errors:
        is_left = position < len(main.nodes) / 2
        axes.axvline(position, color=_JUMP, linewidth=1, linestyle=":")
        axes.annotate(
            f"first jump: {_shortened(jump.name)}",
            (position, 1),
            xycoords=("data", "axes fraction"),
            xytext=(4 if is_left else -4, -2),
            textcoords="offset points",
            ha="left" if is_left else "right",
            va="top",
            color=_JUMP,
            in_layout=False,
        )
    _finish(axes, "Largest error")


def _draw_ranges(axes: Axes, main: FormatReport, others: _Coloured) -> None:
    nodes = enumerate(main.nodes)
    peaks = {i: peak(node) for i, node in nodes if node.bits_left is not None and peak(node)}
    _draw_nodes(axes, main, peaks, "float model")
    runs = *reversed(others), (main, _FAULT)
    colours = {run.dtype: colour for run, colour in runs if run.is_uniform}
    for name, colour in colours.items():
        limit = 2.0 ** whole_bits(name)
        # A limit far above every value would only flatten the plot.
        if name == main.dtype or limit < 1e3 * max(peaks.values(), default=1):
            axes.axhline(limit, color=colour, linestyle="--", lw=1, label=f"{name} limit")
    if not main.is_uniform:
        limits = [2.0 ** whole_bits(format_name(main, main.nodes[i])) for i in peaks]
        near = [x if x < 1e3 * max(peaks.values()) else math.nan for x in limits]
        if not all(map(math.isnan, near)):
            axes.plot(list(peaks), near, "_", color=_FAULT, label="the node's limit")
    _finish(axes, "Largest magnitude")


def _draw_nodes(axes: Axes, run: FormatReport, heights: dict[int, float], name: str) -> None:
    size = 22 if len(heights) < 80 else 9
    axes.plot(list(heights), list(heights.values()), color=_MAIN, lw=1, zorder=2.5, label=name)
    faulty = {i for i in heights if run.nodes[i].overflows or run.nodes[i].fault}
    for chosen, colour, legend in ((heights.keys() - faulty, _MAIN, ""), (faulty, _FAULT, "fault")):
        if places := sorted(chosen):
            values = [heights[place] for place in places]
            dots = axes.scatter(places, values, size, colour, zorder=3, label=legend, linewidths=0)
            dots.set_urls([f"#node-{place}" for place in places])


def _finish(axes: Axes, title: str) -> None:
    if not axes.dataLim.ymax > 0:  # a logarithmic axis finds no limits by itself
        axes.set_ylim(1e-9, 1e6)
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(low / 3, high * 4)
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_title(title, loc="left", fontweight="bold")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _shortened(name: str) -> str:
    name = "".join(char if char.isprintable() else "?" for char in name)
    return shortened(name, _LONGEST_NAME)
