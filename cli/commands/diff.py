"""`fixtensor diff`."""

from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.main import MISMATCH
from fixtensor.cli.output.terminal import printable
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.vectors.diagnosis.witness_diff import Diff, cause_lines, finding, unchecked_words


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
    diff = Diff(folder, witness, **settings)
    click.echo(printable(finding(diff.comparison)))
    if first := diff.comparison.difference:
        for line in cause_lines(diff.explained(first)):
            click.echo(printable(line))
        click.get_current_context().exit(MISMATCH)
    if diff.comparison.unchecked:
        raise InvalidValueError(unchecked_words(diff.comparison))
