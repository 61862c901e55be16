"""`fixtensor vectors`."""

from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.readers import read_inputs
from fixtensor.cli.terminal import counted, progress_bar
from fixtensor.runtime.session import Session
from fixtensor.runtime.splitting import Batches
from fixtensor.vectors import export
from fixtensor.vectors.computation import count_cases


@click.command("vectors", epilog=options.INPUT_HELP)
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("files", metavar="INPUT...", nargs=-1)
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    required=True,
    help="The folder to create.",
)
@click.option("--trace", is_flag=True, help="Add every node's inputs, outputs and hints.")
@click.option("--force", is_flag=True, help="Replace an earlier vector folder, and all within it.")
@options.session_options
@options.decimal_option
@options.batch_size_option
@options.scheduler_option
def command(
    model: Path,
    files: tuple[str, ...],
    folder: Path,
    trace: bool,
    force: bool,
    decimal: str | None,
    batch_size: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Write a folder of test vectors, with a case for each sample."""
    if trace and scheduler:
        raise click.UsageError("traces are computed here; leave out --trace or --scheduler")
    session = Session(model, **settings)
    batches = Batches(session, read_inputs(files, session.get_inputs(), decimal), batch_size)
    with (
        options.executor_for(scheduler, session) as executor,
        progress_bar("cases", count_cases(batches)) as advance,
    ):
        count = export(
            session, batches, folder, trace=trace, force=force, executor=executor, progress=advance
        )
    click.echo(f"wrote {counted(count, 'case')} to {folder}")
