"""`fixtensor verify`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import printable, progress_bar
from fixtensor.cli.readers import TableStyle, read_inputs
from fixtensor.fixedpoint.errors import FixtensorError, counted
from fixtensor.fixedpoint.formulas.settings import portable_build
from fixtensor.receipts import checking
from fixtensor.receipts.receipt import Receipt, is_receipt
from fixtensor.vectors.checking.verification import verify
from fixtensor.vectors.folder.manifest import CASES, MANIFEST
from fixtensor.vectors.folder.reader import VectorFolder


@click.command("verify")
@click.argument(
    "roots", metavar="DIR... | RECEIPT", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--model", type=click.Path(path_type=Path), help="The model of a receipt.")
@click.option(
    "--input",
    "files",
    metavar="[NAME=]FILE",
    multiple=True,
    help="The inputs of a run's receipt, as `run` took them. Repeat it for each file.",
)
@click.option(
    "--fast", is_flag=True, help="Use the code that is tuned for this machine, as `run` does."
)
@options.table_options
@options.limit_option
def command(
    roots: tuple[Path, ...],
    model: Path | None,
    files: tuple[str, ...],
    fast: bool,
    style: TableStyle,
) -> None:
    """Recompute vector folders or a receipt, and name the first thing that differs.

    A DIR that is not a vector folder itself stands for all those below it.
    """
    if not (model or files or any(map(is_receipt, filter(Path.is_file, roots)))):
        _verify_folders(roots, fast)
    elif model and len(roots) == 1 and not roots[0].is_dir():
        _verify_receipt(roots[0], model, files, style, fast)
    else:
        raise click.UsageError("give vector folders alone, or one receipt with its --model")


def _verify_receipt(
    path: Path, model: Path, files: Sequence[str], style: TableStyle, fast: bool
) -> None:
    receipt = Receipt.load(path)
    with portable_build(not fast):
        session = checking.session_for(receipt, model)
        feed = read_inputs(files, session, style) if files else None
        checking.recompute(receipt, session, feed)
    done = counted(len(receipt.nodes), "node")
    if receipt.generated:
        done = f"{counted(len(receipt.generated.tokens), 'token')} and {done}"
    click.echo(f"{printable(str(path))}: {done} verified, root {receipt.root}")


def _verify_folders(roots: Sequence[Path], fast: bool) -> None:
    folders = [folder for root in roots for folder in _folders_in(root)]
    for folder in folders:
        try:
            with progress_bar("cases", len(VectorFolder(folder))) as advance:
                count = verify(folder, progress=advance, fast=fast)
        except FixtensorError as error:
            if len(folders) > 1 and str(folder) not in str(error):
                error.locate(str(folder))
            raise
        click.echo(f"{printable(str(folder))}: {counted(count, 'case')} verified")


def _folders_in(root: Path) -> list[Path]:
    """A folder that has lost its manifest still has its cases, and must not be passed over."""
    marks = [mark.parent for name in (MANIFEST, CASES) for mark in root.rglob(name)]
    return sorted(set(marks)) if marks and root not in marks else [root]
