"""Reads a model's inputs from files, as people save them."""

import atexit
import re
import shutil
import sys
import warnings
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from fixtensor.cli.readers.arrays import NPY_MAGIC, ZIP_MAGIC, NpzFile, read_npy
from fixtensor.cli.readers.columns import Features
from fixtensor.cli.readers.documents import EZKL_KEY, ezkl_values, json_documents, json_value
from fixtensor.cli.readers.lines import Text
from fixtensor.cli.readers.protobuf import read_protobuf, stored_name
from fixtensor.cli.readers.records import are_records, read_records, records_of_frame
from fixtensor.cli.readers.tables import TableStyle, read_table
from fixtensor.fixedpoint.errors import FileError, FixtensorWarning, InvalidValueError, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.sessions import Session, model_of
from fixtensor.tensor.files import are_saved_tensors, saved_tensors

__all__ = ["TableStyle", "read_inputs"]

_STANDARD_INPUT, _PIPED = Path("-"), "piped text"
_ARRAYS, _TABLES = (".npy", ".npz", ".pb"), (".csv", ".tsv", ".txt")
_JSON_LINES = (".jsonl", ".ndjson")


def read_inputs(
    arguments: Sequence[str],
    session: Session,
    style: TableStyle | None = None,
    inputs: Sequence[ValueInfo] | None = None,
) -> dict[str, Any]:
    """A feed from arguments that are each FILE or NAME=FILE. Large arrays stay in their files.

    It has all the model's inputs, or else these `inputs`.
    """
    declared = {info.name: info for info in (session.get_inputs() if inputs is None else inputs)}
    style = style or TableStyle()
    given = [_name_and_path(argument, declared) for argument in arguments]
    files = {path: _file_and_kind(path) for path in dict.fromkeys(path for _, path in given)}
    kinds = {kind for _, kind in files.values()}
    if style.columns and kinds <= set(_ARRAYS):
        raise InvalidValueError("--columns is for a table or JSON file, and there is none")
    if style.skipped and kinds.isdisjoint((*_TABLES, _PIPED)):
        raise InvalidValueError("--skip-rows is for a table, and there is none")
    metadata = {entry.key: entry.value for entry in model_of(session).outline.metadata_props}
    features = Features(metadata, list(declared.values()))
    features = features.or_none() if style.columns else features
    feed: dict[str, Any] = {}
    for name, path in sorted(given, key=lambda entry: entry[0] is None):
        wanted = [
            info
            for info in declared.values()
            if info.name not in feed and name in (None, info.name)
        ]
        if not wanted:
            raise InvalidValueError(f"{path} is one file too many for the inputs {list(declared)}")
        with located(label := "standard input" if path == _STANDARD_INPUT else str(path)):
            values, doubts = _read(*files[path], wanted, session.dtype, style, features)
        feed |= values
        for doubt in doubts:
            warnings.warn(f"{label}: {doubt}", FixtensorWarning, stacklevel=1)
    for info in declared.values():
        if info.name not in feed and not info.type.startswith("optional"):
            raise InvalidValueError(
                f"there is no file for the input {info.name!r}; add {info.name}=FILE"
            )
    return feed


def read_text(path: Path, encoding: str | None) -> str:
    """The text of a file or of standard input, less the line break that ends it."""
    with located("standard input" if path == _STANDARD_INPUT else str(path)):
        if path == _STANDARD_INPUT:
            path = _copy_of_standard_input()
        elif path.exists() and not path.is_file():
            raise FileError("it is not a plain file; pipe it, and give -")
        return "".join(Text(path, encoding)).removesuffix("\n")


def _name_and_path(argument: str, names: Collection[str]) -> tuple[str | None, Path]:
    """Either may itself have an equals sign in it."""
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(argument.removeprefix(f"{name}=")).expanduser()
    name, _, file = argument.partition("=")
    if file and not Path(argument).exists() and Path(file).exists():
        raise InvalidValueError(f"the model has no input {name!r}; it takes {list(names)}")
    return None, Path(argument)


def _file_and_kind(path: Path) -> tuple[Path, str]:
    """The file to read, and the suffix that describes it."""
    if is_piped := path == _STANDARD_INPUT:
        path = _copy_of_standard_input()
    with file_errors(f"read {path}"):
        if path.exists() and not path.is_file():
            raise FileError(f"cannot read {path}: it is not a plain file; pipe it, and give -")
        with path.open("rb") as file:
            start = file.read(len(NPY_MAGIC))
    if start == NPY_MAGIC or start.startswith(ZIP_MAGIC):
        return path, ".npy" if start == NPY_MAGIC else ".npz"
    if is_piped:
        return path, _PIPED
    if path.suffix.lower() not in (known := (*_ARRAYS, ".json", *_JSON_LINES, *_TABLES)):
        raise InvalidValueError(f"cannot read {path}: save it as one of {', '.join(known)}")
    return path, path.suffix.lower()


def _copy_of_standard_input() -> Path:
    """A table is read twice, and a pipe can be read only once."""
    with file_errors("keep a copy of standard input"):
        copy = Path(mkdtemp(prefix="fixtensor-"), "input")
        atexit.register(shutil.rmtree, copy.parent, ignore_errors=True)
        with copy.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
    return copy


def _read(
    path: Path,
    kind: str,
    wanted: list[ValueInfo],
    fixed: type[Fixed],
    style: TableStyle,
    features: Features,
) -> tuple[dict[str, Any], Collection[str]]:
    """A feed, and what was doubtful."""
    if kind in _ARRAYS:
        return _read_arrays(path, kind, wanted), ()
    text = Text(path, style.encoding)
    if kind in _TABLES or (kind == _PIPED and not _starts_as_json(text)):
        return read_table(text, wanted, style, features)
    documents = json_documents("".join(text))
    is_lines = len(documents) > 1 or (kind in _JSON_LINES and not are_records(documents[0]))
    document = documents if is_lines else documents[0]
    if all(info.type.startswith("tensor") for info in wanted):
        document = records_of_frame(document, [info.name for info in wanted])
    if style.columns or (are_records(document) and wanted[0].type.startswith("tensor")):
        return read_records(document, wanted, style.columns, features)
    return _read_json(document, wanted, fixed), ()


def _starts_as_json(text: Text) -> bool:
    """A title such as [Data] does not."""
    top = "".join(islice(text, 10))
    return bool(re.match(r'\s*(\{\s*"|\[\s*([-\d\[{"]|null))', top))


def _read_arrays(path: Path, kind: str, wanted: list[ValueInfo]) -> dict[str, Any]:
    if kind == ".npz":
        archive = NpzFile(path)
        if are_saved_tensors(archive.names):
            saved = saved_tensors(path)
            named = saved if isinstance(saved, dict) else {_only(wanted).name: saved}
            return {info.name: named[key] for key, info in _matched(list(named), wanted)}
        return {info.name: archive.read(key) for key, info in _matched(archive.names, wanted)}
    if kind == ".pb":  # ONNX's test data comes in the order of the inputs
        name = stored_name(path) if len(wanted) > 1 else None
        info = next((info for info in wanted if info.name == name), wanted[0])
        return {info.name: read_protobuf(path, info)}
    return {_only(wanted).name: read_npy(path)}


def _read_json(document: Any, wanted: list[ValueInfo], fixed: type[Fixed]) -> dict[str, Any]:
    names = {info.name for info in wanted}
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
