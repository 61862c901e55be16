"""The first rows and columns of each output, as `run` prints them."""

from collections import defaultdict
from collections.abc import Iterator

from fixtensor.cli.output.results import Piece, Results, as_grid
from fixtensor.cli.output.terminal import aligned, printable
from fixtensor.fixedpoint.errors import counted
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.tensor.tensor import Tensor

_ROWS, _COLUMNS = 20, 12


class Preview:
    def __init__(self) -> None:
        self._rows: dict[str, list[list[str]]] = defaultdict(list)

    def add(self, piece: Piece) -> None:
        for name, value in piece.items():
            has_rows = isinstance(value, list) or (isinstance(value, Tensor) and value.ndim)
            room = _ROWS - len(self._rows[name])
            self._rows[name] += map(_cells, value[:room] if has_rows else [value])

    def lines(self, results: Results) -> Iterator[str]:
        for name, rows in self._rows.items():
            head = results.outputs[name].head
            yield f"{printable(name)}  {_description(head)}"
            width = max(map(len, rows), default=0)
            padded = [[f"{i}:", *row, *[""] * (width - len(row))] for i, row in enumerate(rows)]
            yield from (f"  {line}" for line in aligned(padded))
            if (hidden := results.outputs[name].length - len(rows)) > 0:
                yield f"  ... {counted(hidden, 'more row')}; -o FILE writes them all"
            yield ""
        yield f"digest {results.digest}"


def _description(head: Json) -> str:
    if head is None:
        return "empty"
    if "dtype" in head:
        return f"{head['dtype']} {head['shape']}"
    return "map" if "map" in head else "sequence"


def _cells(row: Value) -> list[str]:
    if (grid := as_grid(row)) is None:
        return ["..."] if row else []
    flat = grid.tensor.reshape(grid.tensor.size)
    cells = [str(scalar) for scalar in flat[:_COLUMNS].tolist()]
    if grid.keys and grid.tensor.ndim == 1:
        cells = [f"{key}={cell}" for key, cell in zip(grid.keys, cells, strict=False)]
    return [*cells, "..."] if flat.size > _COLUMNS else cells
