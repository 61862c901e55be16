"""An array that stays in its file, and is read a few rows at a time."""

from abc import ABC, abstractmethod
from pathlib import Path

from fixtensor.fixedpoint.errors import located
from fixtensor.fixedpoint.shapes import Array, Shape


class Rows(ABC):
    path: Path
    shape: Shape

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Read some rows into memory. Reading in order is the fastest."""

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        with located(str(self.path)):
            return self.read(start, max(start, stop))
