"""An inspection's report on a terminal. The conclusions come last, where they stay in view."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fixtensor.cli.output.terminal import aligned, printable
from fixtensor.runtime.report import wording
from fixtensor.runtime.report.measurements import Measurements, all_runs
from fixtensor.runtime.report.wording import ReportTable

_NODES, _OUTPUTS, _FORMATS, _FAULT_LINES = 8, 2, 4, 5
_NARROWEST, _SHORTEST_NAME = 80, 12


def everything(report: Measurements) -> Iterator[str]:
    run = report.main
    yield from (wording.subject(report), "")
    yield from (*_lines(wording.node_table(run)), "")
    if run.other_nodes:
        yield from (*_lines(wording.other_node_table(run)), "")
    if run.weights:
        yield from (*_lines(wording.weight_table(run)), "")
    if faults := _faults(report):
        yield from (*faults, "")
    yield from (*_lines(wording.output_table(run)), "")
    yield from (*_lines(wording.format_table(report, all_runs(report))), "")
    yield from _conclusions(report)


def summary(report: Measurements) -> Iterator[str]:
    """What matters most, in as many lines for a large model as for a small one."""
    run, width = report.main, max(shutil.get_terminal_size().columns, _NARROWEST)
    nodes = _with_rows(wording.node_table(run), wording.notable_nodes(run, _NODES))
    worst_first = sorted(range(1, len(run.outputs)), key=lambda i: -(run.outputs[i].error or 0))
    outputs = _with_rows(wording.output_table(run), [0, *worst_first][:_OUTPUTS])
    formats = wording.format_table(report, wording.foremost(report, _FORMATS))
    faults = _faults(report)

    yield from (wording.subject(report), "")
    spared = ["bits used"] if run.is_uniform else ["bits used", "left"]  # for the column of formats
    yield from (*_within_width(nodes.without(*spared), width), "")
    if faults:
        yield from (*textwrap.wrap(faults[0], width, max_lines=_FAULT_LINES), "")
    yield from (*_within_width(outputs, width), "")
    yield from (*_within_width(formats.without("weights to zero"), width), "")
    counts = {
        "nodes": (len(nodes.rows), len(run.nodes)),
        "faults": (1, len(faults)),
        "outputs": (len(outputs.rows), len(run.outputs)),
        "formats": (len(formats.rows), len(all_runs(report))),
    }
    cut = [
        f"{shown} of {total:,} {what}" for what, (shown, total) in counts.items() if shown < total
    ]
    note = [f"Shown: {', '.join(cut)}; --all lists the rest."] if cut else []
    for sentence in (*note, *_conclusions(report)):
        yield from textwrap.wrap(sentence, width, break_on_hyphens=False)


def _faults(report: Measurements) -> list[str]:
    return [printable(f"{place}: {message}") for place, message in wording.faults(report.main)]


def _conclusions(report: Measurements) -> Iterator[str]:
    yield from map(printable, wording.findings(report))
    yield from wording.recommendations(report)


def _with_rows(table: ReportTable, positions: Sequence[int]) -> ReportTable:
    return replace(table, rows=[table.rows[position] for position in positions])


def _lines(table: ReportTable) -> list[str]:
    return list(aligned([table.header, *table.rows], table.align))


def _within_width(table: ReportTable, width: int) -> list[str]:
    """Names, and then operators, give way to the figures."""
    header, rows = table.header, [list(map(printable, row)) for row in table.rows]
    for column in (0, 1):
        excess = max(map(len, aligned([header, *rows], table.align))) - width
        room = max(max(len(row[column]) for row in (header, *rows)) - excess, _SHORTEST_NAME)
        for row in rows:
            row[column] = wording.shortened(row[column], room)
    return list(aligned([header, *rows], table.align))
