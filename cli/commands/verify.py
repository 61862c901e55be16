"""`fixtensor verify`."""

from pathlib import Path

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import counted, printable, progress_bar
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.vectors.checking.verification import verify
from fixtensor.vectors.folder.manifest import CASES, MANIFEST
from fixtensor.vectors.folder.reader import VectorFolder


@click.command("verify")
@click.argument("roots", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--fast", is_flag=True, help="Use the code that is tuned for this machine, as `run` does."
)
@options.limit_option
def command(roots: tuple[Path, ...], fast: bool) -> None:
    """Recompute vector folders, and name the first value that differs.

    A DIR that is not a vector folder itself stands for all those below it.
    """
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
