"""Tensors in .npz files, bit for bit and without pickle.

A tensor is two arrays: `dtype`, the name of its type, and `raw`. Where `raw` would hold Python
objects (wide mantissas, or strings), it holds the JSON text of each. A named tensor has the arrays
`NAME.dtype` and `NAME.raw`.
"""

import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from fixtensor.fixedpoint.errors import FixtensorError, InvalidTypeError, InvalidValueError, located
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor

# What NumPy's header parser and zipfile raise for a file that is not what it should be.
_DAMAGE = (
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),
    *(EOFError, RuntimeError, zipfile.BadZipFile, zlib.error),
)
_LONGEST_MEMBER_NAME = 2**16 - 1  # in bytes


@contextmanager
def reading_arrays(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report what goes wrong while a .npy or .npz file is read."""
    with file_errors(f"read {path}"):
        try:
            yield
        except FixtensorError:
            raise
        except _DAMAGE as error:
            raise InvalidValueError(
                f"it is damaged or is not NumPy's ({error}); save it again"
            ) from error


def check_array_names(names: Collection[str], remedy: str) -> None:
    """Refuse names that would not come back from a .npz, or would lead out of it when unzipped.

    Slashes are allowed, since exporters put them in most names.
    """
    for name in names:
        if "\0" in name or "\\" in name or ".." in name.split("/")[:-1]:
            reason = "has '../', a backslash or a NUL"
        elif len(f"{name}.npy".encode()) > _LONGEST_MEMBER_NAME:
            reason = "is too long"
        elif name.endswith(".npy") and name.removesuffix(".npy") in names:
            reason = "would be taken for that of another array"
        else:
            continue
        raise InvalidValueError(f"the name {name[:80]!r} {reason}, so no .npz holds it; {remedy}")


def save(path: str | os.PathLike[str], tensors: AnyTensor | Mapping[str, AnyTensor]) -> None:
    """Write tensors to a .npz file, which appears only when it is whole.

    Args:
        path: The file to write. No suffix is added.
        tensors: One tensor, or a dict of them by name.

    >>> import fixtensor as ft
    >>> ft.save("third.npz", ft.ones(1, ft.FP64x64) / 3)
    >>> ft.load("third.npz").raw
    array([6148914691236517205], dtype=object)
    """
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"save takes a path first, not {type(path).__name__}")
    named = tensors.items() if isinstance(tensors, Mapping) else [(None, tensors)]
    if isinstance(tensors, Mapping) and not (tensors and all(map(_is_name, tensors))):
        raise InvalidValueError("give at least one tensor, and printable text for each name")
    arrays: dict[str, Any] = {}
    for name, tensor in named:
        prefix = "" if name is None else f"{name}."
        arrays[f"{prefix}dtype"] = np.array(element(tensor).name)
        arrays[f"{prefix}raw"] = _stored(tensor.raw)
    check_array_names(arrays, "rename the tensor")
    with staged(path) as stage, stage.open("wb") as file:
        np.savez(file, **arrays)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable()


def _stored(raw: Array) -> Array:
    if raw.dtype != object:
        return raw
    return np.array([json.dumps(x) for x in raw.ravel()], str).reshape(raw.shape)


def _restored(raw: Array) -> Array:
    if raw.dtype.kind != "U":
        return raw
    return np.fromiter(map(json.loads, raw.ravel()), object).reshape(raw.shape)


def are_saved_tensors(names: list[str]) -> bool:
    """Whether a .npz with these arrays is laid out as `save` writes it."""
    prefixes = _prefixes(names)
    return bool(names) and sorted(names) == sorted(
        p + x for p in prefixes for x in ("dtype", "raw")
    )


def _prefixes(names: list[str]) -> list[str]:
    return [""] if "dtype" in names else [x[:-5] for x in names if x.endswith(".dtype")]


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote: one tensor, or a dict of them. Nothing is ever unpickled.

    Args:
        path: The file to read.

    >>> import fixtensor as ft
    >>> ft.save("layer.npz", {"weights": ft.eye(2), "bias": ft.ones(2, ft.FP8x23)})
    >>> ft.load("layer.npz")["bias"]
    Tensor([1.0, 1.0], FP8x23)
    """
    with located(str(path)):
        return saved_tensors(path)


def saved_tensors(path: str | os.PathLike[str]) -> Any:
    with reading_arrays(path), Path(path).open("rb") as file, NpzFile(file) as archive:
        if not are_saved_tensors(archive.files):
            raise InvalidValueError("save did not write it; use Tensor(np.load(...), dtype)")
        tensors = {
            prefix: Tensor.from_raw(
                _restored(archive[f"{prefix}raw"]), str(archive[f"{prefix}dtype"])
            )
            for prefix in _prefixes(archive.files)
        }
    return tensors[""] if "" in tensors else {prefix[:-1]: x for prefix, x in tensors.items()}
