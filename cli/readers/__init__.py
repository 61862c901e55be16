"""Reads a model's inputs from files, as people save them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fixtensor.cli.readers.arrays import NpzFile, read_npy
from fixtensor.runtime.graph import ValueInfo


def read_inputs(
    arguments: Sequence[str], declared: Sequence[ValueInfo], decimal: str | None = None
) -> dict[str, Any]:
    """A feed from arguments that are each FILE or NAME=FILE. Large arrays stay in their files."""
    feed: dict[str, Any] = {}
    for info, argument in zip(declared, arguments, strict=False):
        if argument.endswith(".npz"):
            archive = NpzFile(Path(argument))
            return {name: archive.read(name) for name in archive.names}
        feed[info.name] = read_npy(Path(argument))
    return feed
