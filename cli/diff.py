"""`fixtensor diff`."""

from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.main import MISMATCH
from fixtensor.cli.terminal import printable
from fixtensor.vectors import diff_witness


@click.command("diff")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("witness", type=click.Path(path_type=Path))
@click.option("--sym", type=click.Path(path_type=Path), help="The .sym file of a snarkjs witness.")
@click.option("--case", metavar="ID", help="The case to compare with. By default the nearest.")
@click.option(
    "--signal",
    "signals",
    metavar="NAME=SOURCE",
    multiple=True,
    help="Pair a signal of the witness with a tensor or hint, beyond those paired on export.",
)
@click.option("--field", metavar="FIELD", help="The witness's field, if not the folder's.")
@options.limit_option
def command(folder: Path, witness: Path, **settings: Any) -> None:
    """Name the first value in which a circuit's witness differs, and look for the cause.

    WITNESS is a snarkjs witness (.wtns or JSON) or public.json, an ezkl witness, or a JSON object
    of integers by name.
    """
    comparison = diff_witness(folder, witness, **settings)
    for line in str(comparison).split("\n"):
        click.echo(printable(line))
    if comparison.difference:
        click.get_current_context().exit(MISMATCH)
