"""`fixtensor commit`."""

from pathlib import Path

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import printable
from fixtensor.cli.readers import TableStyle
from fixtensor.cli.readers.samples import read_sample, sample_option
from fixtensor.proofs.circuits.description import Description
from fixtensor.proofs.proving.inputs import commit, committed_inputs


@click.command("commit", epilog=options.INPUT_HELP)
@click.argument("circuit", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("files", metavar="[INPUT...]", nargs=-1)
@click.option(
    "--opening",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The secret file for the inputs and their salts: .json, or .toml for Noir.",
)
@sample_option
@click.option("--force", is_flag=True, help="Replace an opening of other inputs.")
@options.table_options
def command(
    circuit: Path,
    files: tuple[str, ...],
    opening: Path,
    sample: int | None,
    force: bool,
    style: TableStyle,
) -> None:
    """Commit to a circuit's private inputs, ahead of a proof.

    With no INPUT, print the hashes of what an opening holds. For a library, give its
    NAME.circuit.json as DIR.
    """
    description, feed = Description.load(circuit), None
    if files:
        options.check_not_an_input(opening, None, files)
        feed = read_sample(files, committed_inputs(description), description, style, sample)
    for name, value in commit(circuit, feed, opening, force=force).items():
        click.echo(printable(f"commitment to {name!r}: {value}"))
    if files:
        click.echo(printable(f"keep {opening} secret: it holds the inputs and their salts"))
