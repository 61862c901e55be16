"""`fixtensor run`."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.output.preview import Preview
from fixtensor.cli.output.results import Piece, Results
from fixtensor.cli.output.sinks import file_sink, suffix_of
from fixtensor.cli.output.terminal import progress_bar
from fixtensor.cli.readers import TableStyle, read_inputs
from fixtensor.runtime.batching.executors import answered
from fixtensor.runtime.batching.splitting import Batches
from fixtensor.runtime.sessions import Session


@click.command("run", epilog=f"{options.MODEL_HELP}\n{options.INPUT_HELP}")
@click.argument("model", type=options.MODEL)
@click.argument("files", metavar="INPUT...", nargs=-1)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write every output to this .npz, .json or .csv file.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the mantissas and digest as JSON.")
@options.receipt_option
@click.option("--nodes", is_flag=True, help="Add each node's hashes to the receipt, for `diff`.")
@options.sign_option
@options.session_options
@options.ezkl_option
@options.table_options
@options.batch_size_option
@options.scheduler_option
def command(
    model: Path,
    files: tuple[str, ...],
    output: Path | None,
    as_json: bool,
    receipt: Path | None,
    nodes: bool,
    sign: Path | None,
    style: TableStyle,
    batch_size: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Run a model, and print its outputs and their digest."""
    if (nodes or sign) and not receipt:
        raise click.UsageError("--nodes and --sign go with --receipt")
    if nodes and scheduler:
        raise click.UsageError("leave out --nodes or --scheduler")
    if receipt and output and receipt.resolve() == output.resolve():
        raise click.UsageError("give the receipt and the outputs a file each")
    key = options.signing_key(sign, output, receipt)
    session, preview = options.opened(model, **settings), Preview()
    inputs = read_inputs(files, session, style)
    if receipt:  # imported here, since receipts bring in all of `vectors`
        from fixtensor.receipts.issuing import ReceiptedRun, receipt_batches

        batches = receipt_batches(session, inputs, batch_size)
        receipted = ReceiptedRun(session, batches, nodes=nodes)
    else:
        batches, receipted = Batches(session, inputs, batch_size), None
    for written in (output, receipt):
        options.check_not_an_input(written, model, files)
    with closing(Results(as_json or suffix_of(output) == ".json")) as results:
        with (
            file_sink(output, results) as write,
            options.executor_for(scheduler, session) as executor,
            progress_bar("rows", batches.rows if len(batches) > 1 else 0) as advance,
        ):
            pieces = (
                receipted.pieces(executor) if receipted else _pieces(session, batches, executor)
            )
            for batch, piece in enumerate(pieces):
                results.add(piece)
                preview.add(piece)
                write(piece)
                advance(len(batches.span(batch)))
            if receipt and receipted:
                made = receipted.receipt(digest=results.digest)
                (made.signed(key) if key else made).save(receipt)
        if as_json:
            for text in results.json_text():
                click.echo(text, nl=False)
        else:
            click.echo("\n".join(preview.lines(results)))


def _pieces(session: Session, batches: Batches, executor: Executor | None) -> Iterator[Piece]:
    names = [info.name for info in session.get_outputs()]
    for batch, (_, values) in enumerate(answered(session, batches, executor)):
        yield {name: batches.joinable(x, batch) for name, x in zip(names, values, strict=True)}
