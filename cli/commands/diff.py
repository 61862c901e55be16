"""`fixtensor diff`."""

from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.main import MISMATCH
from fixtensor.cli.output.terminal import printable
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.receipts import disputes
from fixtensor.receipts.receipt import is_receipt
from fixtensor.vectors.diagnosis.folder_witnesses import (
    FolderDiff,
    findings,
    first_difference,
    first_unchecked,
)
from fixtensor.vectors.diagnosis.witness_diff import Diff, cause_lines, finding, unchecked_words
from fixtensor.vectors.folder.manifest import MANIFEST


@click.command("diff")
@click.argument("folder", metavar="A", type=click.Path(path_type=Path))
@click.argument("witness", metavar="B", type=click.Path(path_type=Path))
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
    """Name the first node or value in which two runs differ.

    A and B are two receipts, two vector folders or two JSON outputs of `run`; or a receipt and the
    folder of one of its nodes.

    Or A is a vector folder and B a circuit's witness, and the cause is looked for too. That is a
    snarkjs witness (.wtns or JSON) or public.json, an ezkl witness, or a JSON object of integers
    by name.

    Or B is a folder of such witnesses, named case_ID.wtns or case_ID.json, with one for each case
    that the circuit accepts. Then every verdict is checked, and the cause must fit them all.
    """
    if folder.is_dir() and witness.is_dir() and not (witness / MANIFEST).exists():
        _diff_witnesses(folder, witness, **settings)
    elif not (folder.is_file() or witness.is_dir() or is_receipt(witness)):
        _diff_witness(folder, witness, **settings)
    elif any(settings.values()):
        raise click.UsageError("--sym, --case, --signal and --field go with a circuit's witness")
    else:
        found = disputes.diff(folder, witness)
        click.echo("\n".join(map(printable, found or ["they agree"])))
        click.get_current_context().exit(MISMATCH if found else 0)


def _diff_witnesses(folder: Path, witnesses: Path, case: str | None, **settings: Any) -> None:
    if case is not None:
        raise click.UsageError("--case goes with one witness; those in a folder go by their names")
    diff = FolderDiff(folder, witnesses, **settings)
    click.echo("\n".join(map(printable, findings(diff.verdicts))))
    if first := first_difference(diff.explained()):
        click.echo("\n".join(map(printable, cause_lines(first))))
    if first or diff.verdicts.wrongly_accepted or diff.verdicts.wrongly_rejected:
        click.get_current_context().exit(MISMATCH)
    if lacking := first_unchecked(diff.verdicts):
        raise InvalidValueError(unchecked_words(lacking))


def _diff_witness(folder: Path, witness: Path, **settings: Any) -> None:
    diff = Diff(folder, witness, **settings)
    click.echo(printable(finding(diff.comparison)))
    if first := diff.comparison.difference:
        for line in cause_lines(diff.explained(first)):
            click.echo(printable(line))
        click.get_current_context().exit(MISMATCH)
    if diff.comparison.unchecked:
        raise InvalidValueError(unchecked_words(diff.comparison))
