"""A report's tables and sentences, which the terminal and the page share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fixtensor.fixedpoint.errors import counted
from fixtensor.fixedpoint.formats import format_named
from fixtensor.runtime.formats import AUTO
from fixtensor.runtime.report.measurements import (
    FITTED,
    GIVEN,
    ErrorSources,
    FormatReport,
    Measurements,
    NodeReport,
)
from fixtensor.runtime.report.search import cost, frac_bits_of


@dataclass(frozen=True)
class ReportTable:
    align: str
    """For each column, < or >."""
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def without(self, *columns: str) -> "ReportTable":
        kept = [index for index, name in enumerate(self.header) if name not in columns]
        header, *rows = (tuple(row[index] for index in kept) for row in (self.header, *self.rows))
        return ReportTable("".join(self.align[index] for index in kept), header, rows)


def label(run: FormatReport | ErrorSources) -> str:
    if run.dtype in (AUTO, GIVEN, FITTED):  # such formats say themselves what is fused
        return run.dtype
    if isinstance(run.fuse, tuple):
        return f"{run.dtype} --fuse-only {','.join(run.fuse)}"
    return f"{run.dtype}{' --fuse' if run.fuse else ''}"


def subject(report: Measurements) -> str:
    arithmetic = report.arithmetic.preset or "amended"
    return f"{label(report.main)}, {arithmetic} arithmetic, {counted(report.samples, 'sample')}"


def remark(node: NodeReport) -> str:
    if node.overflows or node.fault:
        return "overflow" if node.overflows else "fails"
    return "jump" if node.jumps else ""


def foremost(report: Measurements, count: int) -> list[FormatReport]:
    """The main, the fitted and the recommended one, the next cheaper, and then as tried."""
    runs = [report.main, *filter(None, [report.fitted])]
    if best := report.recommended:
        single = (run for run in report.formats if run.is_uniform)
        cheaper = (run for run in single if frac_bits_of(run) < frac_bits_of(best))
        runs += [best, *sorted(cheaper, key=cost)[-1:]]
    elif report.tolerance is not None and (closest := _closest(report)):
        runs.append(closest)
    return list({label(run): run for run in (*runs, *report.formats)}.values())[:count]


def notable_nodes(run: FormatReport, count: int) -> list[int]:
    """The positions of the largest value, the last node, and the first faults and jumps."""
    nodes, positions = run.nodes, range(len(run.nodes))
    by_size = sorted(positions, key=lambda i: (nodes[i].bits_left is None, -peak(nodes[i])))
    faulty = [i for i in positions if nodes[i].overflows or nodes[i].fault]
    jumping = [i for i in positions if nodes[i].jumps]
    ranked = [*by_size[:1], *positions[-1:], *faulty[:1], *jumping[:1], *faulty, *jumping, *by_size]
    return sorted(list(dict.fromkeys(ranked))[:count])


def node_table(run: FormatReport) -> ReportTable:
    header = "node", "operator", "format", "low", "high", "bits used", "left", "error", ""
    rows: list[tuple[str, ...]] = []
    for before, node in zip((None, *run.nodes), run.nodes, strict=False):
        is_further = before and (before.name, before.op_type) == (node.name, node.op_type)
        name = f"{node.name}: {node.output}" if is_further else node.name
        bounds = (_number(value, ".5g") for value in (node.low, node.high))
        bits = map(_number, (node.bits_used, node.bits_left))
        fmt = _format(node) if node.bits_left is not None else ""
        rows.append((name, node.op_type, fmt, *bounds, *bits, _error(node.error), remark(node)))
    table = ReportTable("<<<>>>>><", header, rows)
    return table.without("format") if run.is_uniform else table


def other_node_table(run: FormatReport) -> ReportTable:
    rows: list[tuple[str, ...]] = [(x.name, x.op_type, _format(x)) for x in run.other_nodes]
    return ReportTable("<<<", ("node without figures", "operator", "format"), rows)


def _format(node: NodeReport) -> str:
    return f"{node.format}/{node.weight_bits}" if node.weight_bits else node.format or ""


def weight_table(run: FormatReport) -> ReportTable:
    """The worst come first."""
    weights = sorted(run.weights, key=lambda w: (-w.overflowing, -w.infinite, -w.zeroed / w.size))
    rows = [
        (w.name, *(f"{count:,}" for count in (w.size, w.zeroed, w.infinite, w.overflowing)))
        for w in weights
    ]
    return ReportTable("<>>>>", ("weight", "elements", "to zero", "to infinity", "overflow"), rows)


def output_table(run: FormatReport) -> ReportTable:
    rows: list[tuple[str, ...]] = [
        (out.name, _error(out.error), f"{out.agreeing:,}/{out.compared:,}" if out.compared else "")
        for out in run.outputs
    ]
    return ReportTable("<>>", ("output", "error", "same top-1"), rows)


def format_table(report: Measurements, runs: Iterable[FormatReport]) -> ReportTable:
    header = "format", "runs", "overflows", "bits left", "weights to zero", "error", "top-1", ""
    rows: list[tuple[str, ...]] = [
        (
            label(run),
            "yes" if run.runs else "no",
            f"{len(run.overflows) + sum(weight.overflowing > 0 for weight in run.weights):,}",
            _number(run.bits_left),
            f"{sum(weight.zeroed for weight in run.weights):,}",
            _error(run.error),
            _share(run.top1),
            "recommended" if run is report.recommended else "",
        )
        for run in sorted(runs, key=lambda run: (False, cost(run)) if run.is_uniform else (True,))
    ]
    return ReportTable("<<>>>>><", header, rows)


def faults(run: FormatReport) -> Iterator[tuple[str, str]]:
    """Each place that overflows or fails, and what happens there."""
    if run.load_fault:
        yield "loading", run.load_fault
    for node in run.nodes:
        if node.fault or node.overflows:
            name = format_name(run, node)
            reach = f"the float model reaches {peak(node):.5g}, which does not fit {name}"
            yield _place(node), node.fault or reach


def findings(report: Measurements) -> Iterator[str]:
    run = report.main
    if places := len(list(faults(run))):
        outcome = "runs, but leaves its range" if run.runs else "overflows or fails"
        yield f"{label(run)} {outcome} in {counted(places, 'place')}."
    if not run.complete:
        yield "The run could not go on past a fault, so later nodes lack some or all samples."
    sized = [node for node in run.nodes if node.bits_left is not None]
    if widest := max(sized, key=peak, default=None):
        name = format_name(run, widest)
        yield (
            f"The largest magnitude is {peak(widest):.5g}, at {_place(widest)}. Bits before "
            f"the point: {widest.bits_used} needed, {whole_bits(name)} in {name}."
        )
    if jump := run.first_jump:
        yield f"The error first jumps at {_place(jump)}, to {_error(jump.error)}."
    else:
        yield "The error does not jump at any node."
    if sources := report.sources:
        parts = {"weights": sources.weights, "inputs": sources.inputs, "results": sources.results}
        (first, most), *others = sorted(parts.items(), key=lambda part: -part[1])
        yield (
            f"In {label(sources)}, the error comes mostly from rounding the {first} "
            f"({_error(most)}; {', '.join(f'{name} {_error(size)}' for name, size in others)})."
        )
    if report.tolerance is not None and (report.float_spread or 0) > report.tolerance:
        yield (
            f"ONNX Runtime differs from itself by {_error(report.float_spread)} when its "
            "optimisations are on, so this model's outputs are not defined to within the tolerance."
        )


def recommendations(report: Measurements) -> Iterator[str]:
    fitted, saving = report.fitted, "--save-formats FILE.json writes them for --dtype"
    if report.tolerance is not None:
        if fitted:
            yield f"Node by node, {_bits(fitted)} will do; {saving}."
        yield _single_format(report, report.tolerance)
    elif fitted and fitted is not report.main:
        yield f"With more bits, the formats give the float model's answer; {saving}."
    elif not fitted and not report.main.is_uniform:
        yield "More bits do not give the float model's answer either."
    elif not report.main.runs:
        yield "Give --tolerance to find a format that will do."


def _bits(run: FormatReport) -> str:
    sized = (node for node in run.nodes if node.bits_left is not None)
    fractions = [format_named(format_name(run, node)).frac_bits for node in sized]
    weights = [node.weight_bits for node in run.nodes if node.weight_bits]
    words = f"{_span(fractions or [0])} fraction bits"
    return f"{words} and weights of {_span(weights)} bits" if weights else words


def _span(numbers: list[int]) -> str:
    return " to ".join(map(str, sorted({min(numbers), max(numbers)})))


def _single_format(report: Measurements, tolerance: float) -> str:
    if best := report.recommended:
        measured = "" if best.error is None else f": its error is {_error(best.error)}"
        return f"For a tolerance of {tolerance:g}, use --dtype {label(best)}{measured}."
    verdict = f"No {'single ' * bool(report.fitted)}format meets a tolerance of {tolerance:g}"
    if (closest := _closest(report)) is None:
        return f"{verdict}: none runs without an error."
    if (closest.error or 0) <= tolerance:
        return f"{verdict}: some labels or other discrete outputs differ in each."
    return (
        f"{verdict}. The closest is {label(closest)}, at {_error(closest.error)}; "
        "that includes the float model's own rounding."
    )


def _closest(report: Measurements) -> FormatReport | None:
    running = (run for run in report.formats if run.runs and run.is_uniform)
    return min(running, key=lambda run: run.error or 0, default=None)


def shortened(name: str, width: int) -> str:
    """The end is kept, since exporters' names begin alike."""
    return name if len(name) <= width else f"...{name[3 - width :]}"


def peak(node: NodeReport) -> float:
    return max(abs(node.low or 0), abs(node.high or 0))


def format_name(run: FormatReport, node: NodeReport) -> str:
    return node.format or run.dtype


def whole_bits(dtype: str) -> int:
    return format_named(dtype).whole_bits


def _place(node: NodeReport) -> str:
    return f"{node.name} ({node.op_type})"


def _number(value: float | None, spec: str = "") -> str:
    return "" if value is None else format(value + 0, spec)


def _error(value: float | None) -> str:
    return "0" if value == 0 else _number(value, ".1e")


def _share(value: float | None) -> str:
    """Only full agreement shows as 100%."""
    return "100%" if value == 1 else _number(value and min(value, 0.9999), ".2%")
