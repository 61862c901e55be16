"""What commands show: messages, tables and progress."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

import click


def printable(text: str) -> str:
    """Names come from files, and must not break a line or steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def complain(kind: str, message: str) -> None:
    click.echo(f"{kind}: {printable(' '.join(message.splitlines()))}", err=True)


def aligned(rows: Sequence[Sequence[str]], align: str = ">") -> Iterator[str]:
    """The lines of a table. `align` is that of `format`: one for all columns, or one for each."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    specs = [f"{side}{width}" for side, width in zip(cycle(align), widths)]
    for row in cells:
        yield "  ".join(map(format, row, specs)).rstrip()


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Give a function that advances a bar. It shows only on a terminal, and is gone at the end."""
    if total <= 1 or not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich.console import Console  # slow to import
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)
