"""Reads a vector folder. Cases come one at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fixtensor.fixedpoint.errors import (
    FOREIGN_ERRORS,
    FileError,
    FixtensorError,
    InvalidValueError,
    located,
    unforeseen,
)
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.case import Case, CaseIds, MismatchError
from fixtensor.vectors.folder import manifest
from fixtensor.vectors.folder.checksums import sha256_of
from fixtensor.vectors.folder.encoding import StoredParameter, decode_case, decode_parameter
from fixtensor.vectors.folder.json_lines import parse_json, read_lines
from fixtensor.vectors.folder.manifest import Manifest
from fixtensor.vectors.folder.parameters import Key, rounded_parameters


@contextmanager
def _reading(place: str) -> Iterator[None]:
    with located(place):
        try:
            yield
        except FixtensorError:
            raise
        except (*FOREIGN_ERRORS, RecursionError) as error:
            raise unforeseen(_damaged(error)) from error


def _parsed(parse: Callable[[], Json]) -> Json:
    try:
        return parse()
    except (ValueError, RecursionError) as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> InvalidValueError:
    return InvalidValueError(f"it is damaged ({error}); export the folder again")


@public("fixtensor.vectors")
class VectorFolder:
    """A stored folder. Opening it reads only the manifest, and iterating over it gives each `Case`.

    Args:
        folder: What `export` wrote.

    >>> import numpy as np, fixtensor as ft
    >>> _ = ft.vectors.export(ft.Session("model.onnx"), {"image": np.load("samples.npy")}, "all")
    >>> stored = ft.vectors.VectorFolder("all")
    >>> len(stored), next(iter(stored)).outputs["logits"].shape
    (20, (1, 10))
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder)
        with file_errors(f"read {self.path}"):
            if not (path := self.path / manifest.MANIFEST).is_file():
                problem = f"it has no {path.name}" if self.path.exists() else "it does not exist"
                raise FileError(f"{self.path} is not a vector folder: {problem}")
            text = path.read_bytes()
        with _reading(str(path)):
            self.manifest = Manifest.decode(_parsed(lambda: parse_json(text)))

    @cached_property
    def model(self) -> Path:
        """The copy of the model, checked against its SHA-256."""
        hashes = {
            manifest.MODEL: self.manifest.model_sha256,
            manifest.WEIGHTS: self.manifest.weights_sha256,
        }
        for name, expected in hashes.items():
            with file_errors(f"read {self.path / name}"):
                if expected is not None and sha256_of(self.path / name) != expected:
                    raise MismatchError(
                        f"{self.path / name} does not have the SHA-256 in {manifest.MANIFEST}; "
                        "one of the two is damaged, so export the folder again"
                    )
        return self.path / manifest.MODEL

    @cached_property
    def session(self) -> Session:
        """The model in the folder's formats and arithmetic."""
        settings = self.manifest
        fuse = settings.fuse and settings.patterns
        formats = settings.formats or class_of(settings.dtype)
        return Session(self.model, formats, settings.arithmetic, fuse=fuse)

    def _lines(self, name: str) -> Iterator[tuple[str, Json]]:
        """The documents of a JSON Lines file, each with the words that place it."""
        path = self.path / name
        with file_errors(f"read {path}"), path.open("rb") as file:
            for number, line in enumerate(read_lines(file), start=1):
                if not line.is_blank:
                    with _reading(place := f"{path}, line {number}"):
                        document = _parsed(line.parsed)
                    yield place, document

    def stored_parameters(self) -> Iterator[tuple[str, Value, Json]]:
        """Yield each parameter's name, its rounded value or None, and its exact JSON or None.

        >>> import numpy as np, fixtensor as ft
        >>> session = ft.Session("model.onnx", ft.FP16x16)
        >>> _ = ft.vectors.export(session, {"image": np.ones((1, 1, 8, 8))}, "one")
        >>> name, value, exact = next(ft.vectors.VectorFolder("one").stored_parameters())
        >>> name, value.shape, exact
        ('filters', (8, 1, 3, 3), None)
        """
        for key, value, arrays in parameter_lines(self):
            yield key.name, value, arrays if key.is_exact else None

    @cached_property
    def parameters(self) -> dict[str, Value]:
        """The quantised parameters, which are the model's if the folder does not spell them.

        Each is in the first form that parameters.jsonl has.
        """
        first: dict[str, Value] = {}
        for key, value in self._rounded.items():
            first.setdefault(key.name, value)
        return first

    @cached_property
    def _rounded(self) -> dict[Key, Value]:
        if not self.manifest.has_parameters:
            return rounded_parameters(self.session)
        return {key: value for key, value, _ in parameter_lines(self) if not key.is_exact}

    def _parameter(self, key: Key) -> Value:
        if (found := self._rounded.get(key, self._rounded.get(Key(key.name)))) is None:
            raise InvalidValueError(f"{manifest.PARAMETERS} has no parameter {key.name!r}")
        return found

    def __len__(self) -> int:
        return max(self.manifest.cases, 0)

    def __iter__(self) -> Iterator[Case]:
        return self._cases(tuple)

    def _cases(self, read: Callable[[Sequence[NodeTrace]], Sequence[NodeTrace]]) -> Iterator[Case]:
        ids, has_forged = CaseIds(), False
        for place, document in self._lines(manifest.CASES):
            with _reading(place):
                case = decode_case(document, self._parameter)
                ids.add(case.id)
                has_forged |= bool(case.forged)
                if has_forged and not self.manifest.has_forged:
                    raise InvalidValueError("'forged' does not belong in a version before 3")
                if case.trace is not None:
                    case = replace(case, trace=read(case.trace))
            yield case
        if ids.count != self.manifest.cases:
            raise MismatchError(
                f"{self.path / manifest.CASES} has {ids.count} cases, but {manifest.MANIFEST} "
                f"counts {self.manifest.cases}; export the folder again"
            )
        if self.manifest.has_forged and not has_forged:
            raise InvalidValueError(
                f"{self.path / manifest.MANIFEST} has version 3, but no case has 'forged' values"
            )


def parameter_lines(folder: VectorFolder) -> Iterator[StoredParameter]:
    for place, document in folder._lines(manifest.PARAMETERS):
        with _reading(place):
            parameter = decode_parameter(document)
        yield parameter


def streamed_cases(folder: VectorFolder) -> Iterator[Case]:
    """The cases with their traces left in the file, where they last until the iteration ends."""

    def checked(trace: Sequence[NodeTrace]) -> Sequence[NodeTrace]:
        deque(trace, maxlen=0)  # so that damage is reported as such, and before any mismatch
        return trace

    return folder._cases(checked)
