"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import io
import math
import weakref
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from fixtensor.cli.readers.rows import Rows
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.files import reading_arrays

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"


class _NpyRows(Rows):
    """Plain reads, as the pages of a memory map would stay resident and memory grow with them."""

    def __init__(self, path: Path, file: IO[bytes], file_size: int) -> None:
        self.path, self._file = path, file
        weakref.finalize(self, file.close)
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        formats: Any = np.lib.format
        read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        self.shape, self.is_fortran, self._dtype = read(file)
        if self._dtype.hasobject:
            raise InvalidValueError(
                "it holds pickled Python objects, which are never loaded; save an array of numbers"
            )
        self._start = file.tell()
        if min(self.shape, default=0) < 0:
            raise ValueError(f"its shape is {self.shape}")
        if self._start + math.prod(self.shape) * self._dtype.itemsize > file_size:
            raise EOFError("it is cut short")

    def _elements(self, first: int, shape: tuple[int, ...]) -> Array:
        check_size(shape)
        with reading_arrays(self.path):
            offset = self._start + first * self._dtype.itemsize
            if self._file.tell() != offset:  # a seek would turn off a zip member's CRC check
                self._file.seek(offset)
            data = self._file.read(math.prod(shape) * self._dtype.itemsize)
            array = np.frombuffer(data, self._dtype).reshape(shape)
            return plain_array(array.astype(str) if array.dtype.kind == "S" else array)

    def read(self, start: int, stop: int) -> Array:
        return self._elements(start * math.prod(self.shape[1:]), (stop - start, *self.shape[1:]))

    def or_array(self) -> Rows | Array:
        """Only an array in C order has its rows one after another."""
        if self.is_fortran or not self.shape:
            return self._elements(0, self.shape[::-1]).T
        return self


def read_npy(path: Path) -> Rows | Array:
    with reading_arrays(path):
        file = path.open("rb")
        return _NpyRows(path, file, _size_of(file)).or_array()


def _size_of(file: IO[bytes]) -> int:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


class NpzFile:
    """The arrays of a .npz by name. One that nobody asks for may hold anything."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with reading_arrays(path), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        self.names = [name.removesuffix(".npy") for name in names if name.endswith(".npy")]
        if not self.names:
            raise InvalidValueError("it holds no arrays; save a spreadsheet as CSV")

    def read(self, name: str) -> Rows | Array:
        with reading_arrays(self._path), zipfile.ZipFile(self._path) as archive:
            member = archive.getinfo(f"{name}.npy")
            return _NpyRows(self._path, archive.open(member), member.file_size).or_array()
