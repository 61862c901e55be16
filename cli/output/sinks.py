"""Writes a run's outputs to a .json, .csv or .npz file, batch by batch."""

import csv
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fixtensor.cli.output.results import Grid, Piece, Results, as_grid, spool
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.files import staged
from fixtensor.fixedpoint.mantissas.decimals import exact_decimals
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.hashing.json_values import decimal_strings
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.files import check_array_names
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor

Sink = Callable[[Piece], None]

_UNIX = 3  # as the zip format numbers systems


def suffix_of(path: Path | None) -> str:
    return "" if path is None else path.suffix.lower()


@contextmanager
def file_sink(path: Path | None, results: Results) -> Iterator[Sink]:
    """Give a function that takes each batch. The file appears when the block ends well."""
    if path is None:
        yield lambda piece: None
        return
    if suffix_of(path) not in _SINKS:
        raise InvalidValueError(f"cannot write {path}: end its name in {' or '.join(_SINKS)}")
    with staged(path) as stage, _SINKS[suffix_of(path)](stage, results) as sink:
        yield sink


def _grids(piece: Piece) -> dict[str, Grid]:
    grids = {}
    for name, value in piece.items():
        if (grid := as_grid(value)) is None:
            raise InvalidValueError(f"output {name!r} is not rectangular; write a .json file")
        grids[name] = grid
    return grids


@contextmanager
def _json_sink(path: Path, results: Results) -> Iterator[Sink]:
    yield lambda piece: None
    with path.open("wb") as file:
        file.writelines(results.json_text())


def inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    is_live = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_live else text


def _texts(tensor: AnyTensor) -> list[str]:
    if isinstance(kind := element(tensor), FixedElement):
        return exact_decimals(tensor.raw.ravel().tolist(), kind.format)
    texts = decimal_strings(tensor.raw)
    return list(map(inert, texts)) if kind.name == "string" else texts


def _labels(name: str, grid: Grid, first_axis: int) -> Iterator[str]:
    for index in np.ndindex(grid.tensor.shape[first_axis:]):
        parts = [*index[:-1], grid.keys[index[-1]]] if grid.keys and index else index
        yield inert(name + "".join(f"[{part}]" for part in parts))


@contextmanager
def _csv_sink(path: Path, results: Results) -> Iterator[Sink]:
    """A line for each row that the outputs have in common; with none, one line for them all."""
    header: list[str] = []

    def write(piece: Piece) -> None:
        grids = _grids(piece)
        lengths = {grid.tensor.shape[:1] for grid in grids.values()}
        common = lengths.pop() if len(lengths) == 1 else ()
        labels = [x for name, grid in grids.items() for x in _labels(name, grid, len(common))]
        if not header:
            header.extend(labels)
            # Quoted, so that no part of a name starts a cell where another separator is usual.
            csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(labels)
        elif labels != header:
            raise InvalidValueError("the batches have different columns; write a .json file")
        if rows := next(iter(common), 1):
            blocks = [np.array(_texts(g.tensor), object).reshape(rows, -1) for g in grids.values()]
            lines = np.hstack(blocks).tolist()
            has_text = any(element(grid.tensor).name == "string" for grid in grids.values())
            quoting: Any = csv.QUOTE_ALL if has_text else csv.QUOTE_MINIMAL
            csv.writer(file, lineterminator="\n", quoting=quoting).writerows(lines)

    with path.open("w", encoding="utf-8", newline="") as file:
        yield write


class _GrowingArray:
    """Pieces on disk, since a .npy file begins with a length and a width that are not yet known."""

    def __init__(self, first: Array) -> None:
        self._file, self._pieces = spool(), 0
        self._shape, self._dtype = first.shape, first.dtype

    def append(self, piece: Array) -> None:
        if self._pieces:
            if piece.shape[1:] != self._shape[1:]:
                raise InvalidValueError("the batches have different shapes; write a .json file")
            self._shape = (self._shape[0] + len(piece), *self._shape[1:])
            self._dtype = np.promote_types(self._dtype, piece.dtype)
        np.lib.format.write_array(self._file, piece, allow_pickle=False)
        self._pieces += 1

    def move_into(self, archive: zipfile.ZipFile, name: str) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": self._shape}
        entry = zipfile.ZipInfo(name)  # its date is fixed, so the same run gives the same bytes
        entry.create_system = _UNIX  # on Windows too
        with self._file, archive.open(entry, "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            self._file.seek(0)
            for _ in range(self._pieces):
                member.write(np.lib.format.read_array(self._file).astype(self._dtype).tobytes())


def _arrays(name: str, grid: Grid) -> Iterator[tuple[str, Array]]:
    """What has no NumPy type becomes text, so that loading never takes pickle."""
    raw = grid.tensor.raw
    raw = raw.astype(str) if raw.dtype == object else raw
    if isinstance(element(grid.tensor), FixedElement):
        yield name, grid.tensor.numpy()
        yield f"{name}.raw", raw
    else:
        yield name, raw


@contextmanager
def _npz_sink(path: Path, results: Results) -> Iterator[Sink]:
    arrays: dict[str, _GrowingArray] = {}

    def write(piece: Piece) -> None:
        is_first, grids = not arrays, _grids(piece)
        entries = [entry for name, grid in grids.items() for entry in _arrays(name, grid)]
        if is_first:
            entries += [
                (f"{n}.keys", np.array(grid.keys)) for n, grid in grids.items() if grid.keys
            ]
            check_array_names(dict(entries), "write a .json file")
            arrays.update((name, _GrowingArray(array)) for name, array in entries)
            if len(arrays) < len(entries):
                raise InvalidValueError("the outputs' names collide in a .npz; write a .json file")
        for name, array in entries:
            arrays[name].append(array)

    yield write
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            array.move_into(archive, f"{name}.npy")


_SINKS: dict[str, Callable[[Path, Results], AbstractContextManager[Sink]]] = {
    ".npz": _npz_sink,
    ".json": _json_sink,
    ".csv": _csv_sink,
}
