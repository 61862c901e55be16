"""`fixtensor verify`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fixtensor.cli import options
from fixtensor.cli.commands.verify_proof import check_proof, proof_options
from fixtensor.cli.output.terminal import printable, progress_bar
from fixtensor.cli.output.verified import verified_lines
from fixtensor.cli.readers import TableStyle
from fixtensor.cli.readers.receipted import read_receipted_inputs
from fixtensor.engine.checked_build import checked_build
from fixtensor.fixedpoint.errors import FixtensorError, counted
from fixtensor.receipts import checking
from fixtensor.receipts.receipt import Receipt, is_receipt
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.vectors.checking.verification import verify
from fixtensor.vectors.folder.manifest import CASES, MANIFEST
from fixtensor.vectors.folder.reader import VectorFolder


@click.command("verify", epilog=options.MODEL_HELP)
@click.argument(
    "roots",
    metavar="DIR... | RECEIPT | PROOF",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path),
)
@click.option("--model", type=options.MODEL, help="The model of a receipt.")
@options.tokenizer_option
@click.option(
    "--input",
    "files",
    metavar="[NAME=]FILE",
    multiple=True,
    help="The inputs of a receipt, as `run` or `generate` took them. Repeat it for each file.",
)
@click.option(
    "--key",
    metavar="KEY",
    help="The Ed25519 public key that must have signed the receipt: a file, or 64 hex digits.",
)
@click.option(
    "--save-nodes",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write this machine's receipt of the run, with each node's hashes, for `diff`.",
)
@click.option(
    "--fast", is_flag=True, help="Trust the code that is tuned for this machine, as `run` does."
)
@proof_options
@options.table_options
@options.limit_option
def command(
    roots: tuple[Path, ...],
    model: Path | None,
    tokenizer: Path | None,
    files: tuple[str, ...],
    key: str | None,
    save_nodes: Path | None,
    fast: bool,
    circuit: Path | None,
    commitments: dict[str, int],
    style: TableStyle,
) -> None:
    """Recompute vector folders or a receipt, and name the first thing that differs.

    A DIR that is not a vector folder itself stands for all those below it. With --circuit, check
    a proof, and print what it makes public.
    """
    if circuit or commitments:
        check_proof(roots, circuit, commitments)
        return
    is_for_receipt = model or tokenizer or files or key is not None or save_nodes
    if not (is_for_receipt or any(map(is_receipt, filter(Path.is_file, roots)))):
        for file in filter(Path.is_file, roots):
            raise click.UsageError(
                f"{file} is not a vector folder or a receipt; give a proof with its --circuit"
            )
        _verify_folders(roots, fast)
        return
    if not model or len(roots) > 1 or roots[0].is_dir():
        raise click.UsageError("give vector folders alone, or one receipt with its --model")
    read = [*files, *map(str, filter(None, (roots[0], tokenizer, key)))]
    options.check_not_an_input(save_nodes, model, read)
    receipt = Receipt.load(roots[0])
    if key is not None:
        receipt.check_signature(key)
    has_text = receipt.generated and receipt.generated.transcript
    words = Tokenizer(model, tokenizer) if has_text else None
    session = checking.loaded(receipt, model, fast)
    with checked_build(not fast):
        feed = read_receipted_inputs(files, session, style, receipt)
    if save_nodes:
        checking.hashed_nodes(receipt, session, feed, fast).save(save_nodes)
    checking.recompute(receipt, session, feed, fast, words)
    click.echo("\n".join(verified_lines(str(roots[0]), receipt, has_key=key is not None)))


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
