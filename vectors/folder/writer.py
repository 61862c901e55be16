"""Writes a vector folder, case by case, so that it appears whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from fixtensor.fixedpoint.errors import FileError, InvalidValueError
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.loading.stored_model import StoredModel
from fixtensor.runtime.sessions import Session, model_of
from fixtensor.vectors.case import Case, CaseIds
from fixtensor.vectors.folder import manifest
from fixtensor.vectors.folder.checksums import inside, sha256_of, write_checksums
from fixtensor.vectors.folder.encoding import encode_case, encode_parameter
from fixtensor.vectors.folder.json_lines import write_line
from fixtensor.vectors.folder.manifest import Manifest, PrimeField, StoredRanges, is_vector_folder
from fixtensor.vectors.folder.parameters import parameter_count, parameters_of
from fixtensor.vectors.releases import this_release

_MOST_PARAMETERS_UNASKED = 2**20  # some 8 MB of text
_OWN_FILES = (manifest.MANIFEST, manifest.WEIGHTS, manifest.CHECKSUMS)


def _new_text_file(path: Path) -> TextIO:
    return path.open("x", encoding="utf-8", newline="\n")


class FolderWriter:
    """Takes the cases, and any further files, of a folder that `writing` has begun."""

    def __init__(self, session: Session, stage: Path, cases: TextIO) -> None:
        self._stage, self._cases = stage, cases
        self._parameters = parameters_of(session)
        self._ids = CaseIds()
        self.ranges: StoredRanges | None = None
        """The box for which widths.json is proved."""
        self.has_forged = False

    @property
    def count(self) -> int:
        return self._ids.count

    def add(self, case: Case) -> Case:
        """Store a case whose inputs are tensors. Return it, numbered if it had no id."""
        case = case if case.id else replace(case, id=str(self.count))
        self._ids.add(case.id)
        self.has_forged |= bool(case.forged)
        write_line(self._cases, encode_case(case, self._parameters))
        return case

    def open(self, name: str) -> TextIO:
        """Begin a new text file, such as "circom/0/input.json". The caller closes it."""
        path = inside(self._stage, name)
        if path.exists() or path.relative_to(self._stage).as_posix() in _OWN_FILES:
            raise InvalidValueError(f"the folder already has a file {name!r}")
        path.parent.mkdir(parents=True, exist_ok=True)
        return _new_text_file(path)

    def write(self, name: str, text: str) -> None:
        with self.open(name) as file:
            file.write(text)


@contextmanager
def writing(
    session: Session,
    folder: str | os.PathLike[str],
    *,
    field: PrimeField | None = None,
    node: NodeHashes | None = None,
    parameters: bool | None = None,
    comment: str = "",
    force: bool = False,
) -> Iterator[FolderWriter]:
    """The folder appears when the block ends without an error. Cases are stored as given."""
    _check_destination(Path(folder), force)
    if parameters is None:
        parameters = parameter_count(session) <= _MOST_PARAMETERS_UNASKED
    with staged(folder) as stage:
        stage.mkdir()
        hashes = _write_model(model_of(session), stage)
        with _new_text_file(stage / manifest.PARAMETERS) as file:
            for key, value in parameters_of(session).items() if parameters else ():
                write_line(file, encode_parameter(key, value))
        with _new_text_file(stage / manifest.CASES) as file:
            writer = FolderWriter(session, stage, file)
            yield writer
        settings = format_of(session.dtype), session.arithmetic, bool(session.fuse), field
        document = Manifest(
            *settings,
            *hashes,
            writer.count,
            comment,
            session.patterns,
            bool(parameters),
            node,
            ranges=writer.ranges,
            release=this_release(),
            formats=None if session.formats.is_uniform else session.formats,
            has_forged=writer.has_forged,
        ).encode()
        with _new_text_file(stage / manifest.MANIFEST) as file:
            file.write(json.dumps(document, indent=2) + "\n")
        write_checksums(stage)
        _check_destination(Path(folder), force)  # an export can take hours


def _check_destination(folder: Path, force: bool) -> None:
    with file_errors(f"write {folder}"):
        if not folder.exists():
            return
        if Path.cwd().is_relative_to(folder.resolve()):
            raise FileError(f"cannot replace {folder} from within it; name a new folder")
        if folder.is_dir() and not any(folder.iterdir()):
            return
    if not is_vector_folder(folder):
        raise FileError(
            f"{folder} exists and is not a vector folder, so not even --force replaces it; "
            "name a new folder"
        )
    if not force:
        raise FileError(f"{folder} already holds vectors; replace them with --force (force=True)")


def _write_model(model: StoredModel, stage: Path) -> tuple[str, str | None]:
    """Return the SHA-256 of the model's file, and of its weights' file if it needs one."""
    path, weights = stage / manifest.MODEL, stage / manifest.WEIGHTS
    model.save(path, weights)
    return sha256_of(path), sha256_of(weights) if weights.exists() else None
