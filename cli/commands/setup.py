"""`fixtensor setup`."""

from pathlib import Path

import click

from fixtensor.cli.output.terminal import complain, printable
from fixtensor.proofs.circuits.description import Description
from fixtensor.proofs.proving.keys import INSECURE, Keys, set_up


@click.command("setup")
@click.argument("circuit", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--ptau",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The powers of tau of a public ceremony, prepared for phase 2.",
)
@click.option(
    "--insecure", is_flag=True, help="Need no ceremony, and mark the keys and proofs as for tests."
)
@click.option("--solidity", is_flag=True, help="Write a verifier contract too.")
@click.option("--force", is_flag=True, help="Replace the keys. Earlier proofs do not fit new ones.")
def command(circuit: Path, ptau: Path | None, **choices: bool) -> None:
    """Compile a Circom circuit, and make its Groth16 keys.

    It needs circom and snarkjs on the PATH.
    """
    folder = set_up(circuit, ptau, progress=click.echo, **choices)
    names = ", ".join(sorted(path.name for path in folder.iterdir()))
    click.echo(printable(f"{folder} holds {names}"))
    if Keys.load(circuit, Description.load(circuit)).is_insecure:
        complain("Warning", INSECURE)
