"""`fixtensor prove`."""

from pathlib import Path

import click

from fixtensor.cli import options
from fixtensor.cli.output.proofs import public_lines
from fixtensor.cli.output.terminal import printable
from fixtensor.cli.readers import TableStyle
from fixtensor.cli.readers.samples import read_sample, sample_option
from fixtensor.proofs.circuits.description import FILE_NAME, Description
from fixtensor.proofs.proving.groth16 import opening_for, prove

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("prove", epilog=options.INPUT_HELP)
@click.argument("circuit", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.argument("files", metavar="INPUT...", nargs=-1)
@click.option("-o", "--output", "proof", type=_FILE, required=True, help="The proof's file.")
@sample_option
@click.option(
    "--opening",
    type=_FILE,
    help="The secret file of committed inputs and their salts. It is written unless it holds these "
    "inputs, and can stand in for INPUT.  [default: PROOF.opening.json]",
)
@click.option(
    "--weights",
    "weights_file",
    type=_FILE,
    help="The secret file of committed weights.  [default: DIR.weights.json]",
)
@click.option("--force", is_flag=True, help="Replace an opening of other inputs.")
@options.table_options
def command(
    circuit: Path,
    files: tuple[str, ...],
    proof: Path,
    sample: int | None,
    opening: Path | None,
    weights_file: Path | None,
    force: bool,
    style: TableStyle,
) -> None:
    """Prove a circuit's outputs for one sample.

    It needs the keys of `setup`, and snarkjs on the PATH.
    """
    description, secret = Description.load(circuit), opening_for(proof, opening)
    for written in proof, secret:
        options.check_not_an_input(written, None, [*files, str(circuit / FILE_NAME)])
    inputs = description.with_role("input")
    feed = read_sample(files, inputs, description, style, sample) if files else None
    values = prove(circuit, feed, proof, opening=opening, weights_file=weights_file, force=force)
    click.echo("\n".join([*public_lines(values), printable(f"wrote {proof}")]))
    if description.commitments_to("input"):
        click.echo(printable(f"keep {secret} secret: it holds the inputs and their salts"))
