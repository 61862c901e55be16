"""A run's outputs, taken in batch by batch without being kept in memory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np

from fixtensor.fixedpoint.files import file_errors
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.digest import RunDigest
from fixtensor.runtime.hashing.json_values import as_tensor, compact
from fixtensor.tensor.tensor import AnyTensor, Tensor

# The outputs of one batch, by name, each ready to follow the last along its first axis.
Piece = Mapping[str, Value]

_SPOOL_BYTES = 2**20


def spool() -> IO[bytes]:
    """A buffer that moves to disk as it grows."""
    return SpooledTemporaryFile(_SPOOL_BYTES)


class Results:
    def __init__(self, keeps_json: bool) -> None:
        self._digest = RunDigest()
        self.outputs = self._digest.outputs
        self._texts: dict[str, IO[bytes]] | None = defaultdict(spool) if keeps_json else None

    def add(self, piece: Piece) -> None:
        for name, text in self._digest.add(piece).items():
            if self._texts is not None:
                with file_errors("hold the outputs in a temporary file"):
                    self._texts[name].writelines(text)

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    def json_text(self) -> Iterator[bytes]:
        assert self._texts is not None
        yield b'{"outputs":{'
        for position, (name, output) in enumerate(self.outputs.items()):
            entry = f"{',' if position else ''}{compact(name)}:{compact(output.head)}".encode()
            if output.key is None:
                yield entry
                continue
            yield entry.removesuffix(b"null}") + b"["
            self._texts[name].seek(0)
            while text := self._texts[name].read(_SPOOL_BYTES):
                yield text
            yield b"]}"
        yield f'}},"digest":"{self.digest}"}}\n'.encode()

    def close(self) -> None:
        for text in (self._texts or {}).values():
            text.close()


class Grid(NamedTuple):
    """An output as one tensor. Maps lie along its last axis, which `keys` then labels."""

    tensor: AnyTensor
    keys: tuple[int | str, ...] | None = None


def as_grid(value: Value) -> Grid | None:
    """None where the items of a sequence or map differ in type, shape or keys."""
    if value is None:
        return None
    if not isinstance(value, list | Mapping):
        return Grid(as_tensor(value))
    items = [as_grid(item) for item in (value.values() if isinstance(value, Mapping) else value)]
    grids = [grid for grid in items if grid is not None]
    kinds = {(grid.tensor.dtype, grid.tensor.shape, grid.keys) for grid in grids}
    if len(kinds) != 1 or len(grids) != len(items):
        return None
    dtype, shape, keys = kinds.pop()
    if isinstance(value, Mapping):
        if shape:
            return None
        keys = tuple(value)
    return Grid(Tensor.from_raw(np.stack([grid.tensor.raw for grid in grids]), dtype), keys)
