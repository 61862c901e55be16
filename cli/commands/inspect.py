"""`fixtensor inspect`."""

import csv
import io
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.main import MISMATCH
from fixtensor.cli.output import inspection
from fixtensor.cli.output.sinks import inert
from fixtensor.cli.output.terminal import printable, progress_bar
from fixtensor.cli.readers import TableStyle, read_inputs
from fixtensor.fixedpoint.files import staged
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.report.measurements import NodeReport, all_runs
from fixtensor.runtime.report.results import Report
from fixtensor.runtime.report.survey import USUAL_FORMATS, Survey

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("inspect", epilog=options.INPUT_HELP)
@click.argument("model", type=options.MODEL)
@click.argument("files", metavar="INPUT...", nargs=-1)
@click.option(
    "--tolerance",
    type=float,
    help="Find the cheapest format, and the cheapest formats node by node, whose outputs are this "
    "close. Exits 1 if none are.",
)
@click.option(
    "--save-formats",
    type=_FILE,
    metavar="FILE.json",
    help="Write the formats of each node, for --dtype. Without --tolerance, they are those of "
    "--dtype, with the bits added that these inputs need.",
)
@click.option(
    "--compare",
    type=options.FormatType(),
    multiple=True,
    default=USUAL_FORMATS,
    show_default=True,
    help="A format to put beside --dtype. Repeat it for several.",
)
@click.option("--all", "in_full", is_flag=True, help="List every node, weight, fault and format.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
@click.option("--html", type=_FILE, help="Write the report, with plots, as one page.")
@click.option("--csv", "table", type=_FILE, help="Write a row for each format and node.")
@options.session_options
@options.ezkl_option
@options.table_options
@options.batch_size_option
def command(
    model: Path,
    files: tuple[str, ...],
    tolerance: float | None,
    save_formats: Path | None,
    compare: tuple[type[Fixed], ...],
    in_full: bool,
    as_json: bool,
    html: Path | None,
    table: Path | None,
    style: TableStyle,
    batch_size: int | None,
    **settings: Any,
) -> None:
    """Show what fixed point does to each node, and which formats a model needs."""
    for path in (html, table, save_formats):
        options.check_not_an_input(path, model, files)
    if save_formats and save_formats.suffix != ".json":
        raise click.UsageError("--dtype knows a file of formats by its ending; name it FILE.json")
    survey = Survey(model, **settings)
    if save_formats and tolerance is None and survey.session.formats.is_uniform:
        raise click.UsageError("with one format for all nodes, --save-formats needs --tolerance")
    options.announce_choice(settings["dtype"], survey.session)
    feed = read_inputs(files, survey.session, style)
    report = survey.report(feed, compare, tolerance, batch_size, progress_bar)
    lines = inspection.everything if in_full else inspection.summary
    click.echo(report.to_json() if as_json else "\n".join(lines(report)))
    if table:
        _write(table, _csv_text(report))
    if html:
        _write(html, report.to_html(printable(model.name)))
    best = report.fitted or report.recommended
    if save_formats and best and best.formats:
        best.formats.save(save_formats)
    if best is None and (save_formats or tolerance is not None):
        click.get_current_context().exit(MISMATCH)


def _write(path: Path, text: str) -> None:
    with staged(path) as stage:
        stage.write_bytes(text.encode())


def _csv_text(report: Report) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["dtype", "fuse", *(field.name for field in fields(NodeReport))])
    for run in all_runs(report):
        for node in run.nodes:
            cells = (inert(cell) if isinstance(cell, str) else cell for cell in astuple(node))
            writer.writerow([run.dtype, run.fuse, *cells])
    return text.getvalue()
