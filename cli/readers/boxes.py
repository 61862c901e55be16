"""The options that give a box of inputs: --range, --ranges and --shape."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fixtensor.cli.readers.documents import json_documents
from fixtensor.cli.readers.lines import Text
from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.proofs.bounds.boxes import Ranges

Command = Callable[..., Any]


def range_options(command: Command) -> Command:
    """The command gets `ranges`, which may be None."""

    @click.option(
        "--range", "ends", nargs=2, metavar="LOW HIGH", help="The range of every input element."
    )
    @click.option(
        "--ranges",
        "ranges_file",
        type=click.Path(dir_okay=False, path_type=Path),
        help='A JSON file of {"INPUT": {"low": ..., "high": ...}}; an end may be a list.',
    )
    @functools.wraps(command)
    def with_box(
        *args: Any, ends: tuple[str, str] | None, ranges_file: Path | None, **given: Any
    ) -> Any:
        if ends and ranges_file:
            raise click.UsageError("leave out --range or --ranges")
        ranges = _read_ranges(ranges_file) if ranges_file else ends
        return command(*args, ranges=ranges, **given)

    return with_box


shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="INPUT=N,N,...",
    callback=lambda ctx, param, texts: dict(map(named_shape, texts)),
    help="An input's shape, where the model leaves more than the batch size open.",
)


def required(ranges: Ranges | None) -> Ranges:
    if ranges is None:
        raise click.UsageError("say what the inputs can be, with --range LOW HIGH or --ranges FILE")
    return ranges


def _read_ranges(path: Path) -> Ranges:
    with located(str(path)):
        document, *others = json_documents("".join(Text(path, None)))
        if others:
            raise InvalidValueError("it holds several JSON documents; keep one")
        if isinstance(document, dict) and document.keys() != {"low", "high"}:
            return {name: _pair(entry) for name, entry in document.items()}
        return _pair(document)


def _pair(entry: Any) -> list[Any]:
    match entry:
        case {"low": low, "high": high} if len(entry) == 2:
            return [low, high]
        # Two lists might be the ends, or the ranges of two features.
        case [low, high] if not isinstance(low, list) and not isinstance(high, list):
            return [low, high]
    raise InvalidValueError('write a range as [0, 1], or as {"low": [0, 0], "high": [1, 5]}')


def named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    try:
        return name, [int(size) for size in sizes.replace("x", ",").split(",")]
    except ValueError:
        raise click.BadParameter(f"write it as image=1,3,224,224, not {text!r}") from None
