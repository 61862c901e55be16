"""Reads a model's inputs from files, as people save them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from fixtensor.cli.readers.arrays import NPY_MAGIC, ZIP_MAGIC, NpzFile, read_npy
from fixtensor.cli.readers.documents import EZKL_KEY, ezkl_values, json_value, load_json
from fixtensor.cli.readers.protobuf import read_protobuf, stored_name
from fixtensor.cli.readers.tables import TableStyle, read_table
from fixtensor.fixedpoint.errors import FileError, InvalidValueError, located
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.files import file_errors
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.session import Session

__all__ = ["TableStyle", "read_inputs"]

_SUFFIXES = (".npy", ".npz", ".pb", ".json", ".csv", ".tsv", ".txt")


def read_inputs(
    arguments: Sequence[str], session: Session, style: TableStyle | None = None
) -> dict[str, Any]:
    """A feed from arguments that are each FILE or NAME=FILE. Large arrays stay in their files."""
    declared = {info.name: info for info in session.get_inputs()}
    given = [_name_and_path(argument, declared) for argument in arguments]
    feed: dict[str, Any] = {}
    for name, path in sorted(given, key=lambda entry: entry[0] is None):
        wanted = [
            info
            for info in declared.values()
            if info.name not in feed and name in (None, info.name)
        ]
        if not wanted:
            raise InvalidValueError(f"{path} is one file too many for the inputs {list(declared)}")
        kind = _kind_of(path)
        with located(str(path)):
            feed |= _read(path, kind, wanted, session.dtype, style or TableStyle())
    for info in declared.values():
        if info.name not in feed and not info.type.startswith("optional"):
            raise InvalidValueError(
                f"there is no file for the input {info.name!r}; add {info.name}=FILE"
            )
    return feed


def _name_and_path(argument: str, names: Collection[str]) -> tuple[str | None, Path]:
    """Either may itself have an equals sign in it."""
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(argument.removeprefix(f"{name}=")).expanduser()
    name, _, file = argument.partition("=")
    if file and not Path(argument).exists() and Path(file).exists():
        raise InvalidValueError(f"the model has no input {name!r}; it takes {list(names)}")
    return None, Path(argument)


def _kind_of(path: Path) -> str:
    with file_errors(f"read {path}"):
        if path.exists() and not path.is_file():
            raise FileError(f"cannot read {path}: it is not a plain file")
        with path.open("rb") as file:
            start = file.read(len(NPY_MAGIC))
    if start == NPY_MAGIC or start.startswith(ZIP_MAGIC):
        return ".npy" if start == NPY_MAGIC else ".npz"
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidValueError(f"cannot read {path}: save it as one of {', '.join(_SUFFIXES)}")
    return path.suffix.lower()


def _read(
    path: Path, kind: str, wanted: list[ValueInfo], fixed: type[Fixed], style: TableStyle
) -> dict[str, Any]:
    if kind == ".npz":
        archive = NpzFile(path)
        return {info.name: archive.read(key) for key, info in _matched(archive.names, wanted)}
    if kind == ".json":
        return _read_json(path, wanted, fixed)
    if kind == ".pb":  # ONNX's test data comes in the order of the inputs
        name = stored_name(path) if len(wanted) > 1 else None
        info = next((info for info in wanted if info.name == name), wanted[0])
        return {info.name: read_protobuf(path, info)}
    if kind == ".npy":
        return {_only(wanted).name: read_npy(path)}
    return read_table(path, wanted, style)


def _read_json(path: Path, wanted: list[ValueInfo], fixed: type[Fixed]) -> dict[str, Any]:
    document, names = load_json(path), {info.name for info in wanted}
    is_named = isinstance(document, dict) and not names.isdisjoint(document)
    if not isinstance(document, dict) or (not is_named and wanted[0].type.startswith("map")):
        return {_only(wanted).name: json_value(document, wanted[0])}
    if EZKL_KEY in document and not is_named:
        return ezkl_values(document[EZKL_KEY], wanted, fixed)
    feed = {}
    for key, info in _matched(list(document), wanted):
        with located(repr(key)):
            feed[info.name] = json_value(document[key], info)
    return feed


def _only(wanted: list[ValueInfo]) -> ValueInfo:
    if len(wanted) > 1:
        names = [info.name for info in wanted]
        raise InvalidValueError(f"it may be for any of the inputs {names}; write NAME=FILE")
    return wanted[0]


def _matched(keys: list[str], wanted: list[ValueInfo]) -> list[tuple[str, ValueInfo]]:
    """Pair by name; failing that, the only entry with the only input, or np.savez's by order."""
    if named := [(info.name, info) for info in wanted if info.name in keys]:
        return named
    if len(keys) == len(wanted) == 1 or keys == [f"arr_{i}" for i in range(len(wanted))]:
        return list(zip(keys, wanted, strict=True))
    names = [info.name for info in wanted]
    raise InvalidValueError(f"it holds {keys[:20]}, but the model takes {names}; use those names")
