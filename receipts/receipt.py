"""The receipt's file, in versions 1 and 2. schema.json and docs/receipts.md describe the same."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, located
from fixtensor.fixedpoint.files import staged
from fixtensor.fixedpoint.public import public
from fixtensor.runtime.generation import token_ids
from fixtensor.runtime.generation.sampling import Sampling, whole_number
from fixtensor.runtime.hashing.json_values import Json, compact
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.hashing.runs import HashedRuns, model_hashes
from fixtensor.runtime.hashing.values import json_hash
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.folder import manifest
from fixtensor.vectors.folder.encoding import member, optional, sha256_member
from fixtensor.vectors.folder.json_lines import read_json
from fixtensor.vectors.releases import this_release

FORMAT, VERSION = "fixtensor-receipt", 2

_SETTINGS = ("format", "version", "root", "model", "dtype", "arithmetic", "patterns", "batch_size")
_LISTS = ("inputs", "outputs", "nodes")


class Generated(NamedTuple):
    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    sampling: Sampling

    def encode(self) -> Json:
        settings = asdict(self.sampling)
        fractions = {name: str(settings[name]) for name in ("temperature", "top_p")}
        return {**settings, **fractions, "prompt": list(self.prompt), "tokens": list(self.tokens)}

    @classmethod
    def decode(cls, document: Json) -> Generated:
        prompt, tokens = (token_ids(k, member(document, k, list)) for k in ("prompt", "tokens"))
        if not (prompt and tokens):
            raise InvalidValueError("a generation has a prompt and at least one token")
        kinds: dict[str, type] = {"temperature": str, "top_k": int, "top_p": str, "seed": int}
        sampling = Sampling.of(**{key: member(document, key, kind) for key, kind in kinds.items()})
        return cls(prompt, tokens, sampling)


@public("fixtensor.receipts")
class Receipt:
    """The hashes of a run: of its model, inputs and outputs, and of each node.

    Args:
        document: A receipt's JSON, parsed. A damaged one, or one from a newer version, is refused.

    Attributes:
        document: The same.
        root: The SHA-256 that binds all the rest. Equal roots mean equal receipts.
        formats: The run's `Formats`.
        release: The version of fixtensor that made it, or None if that was before 0.2.0.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts
        >>> _, receipt = receipts.run(Session("model.onnx"), {"image": np.load("samples.npy")})
        >>> receipts.Receipt(receipt.document).root == receipt.root
        True
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        try:
            self._read(document)
            self.nodes = _nodes(document, self.version)
            if json_hash({k: v for k, v in document.items() if k != "root"}) != self.root:
                raise InvalidValueError("its root is not the hash of the rest")
        except InvalidValueError as error:
            raise _damaged(str(error)) from None

    def _read(self, document: Json) -> None:
        self.document = document
        manifest.check_version(document, FORMAT, VERSION, "receipt")
        kind = "generation" if "generation" in document else "digest"
        self.version: int = document["version"]
        added = ["release"] if self.version > 1 else []
        chosen = document.keys() & {"formats"}
        if unknown := document.keys() ^ {*_SETTINGS, *_LISTS, kind, *added, *chosen}:
            raise InvalidValueError(f"{min(unknown)!r} is missing, or does not belong")
        self.root, self.model = sha256_member(document, "root"), sha256_member(document, "model")
        self.release = manifest.decode_release(document) if added else None
        self.formats = manifest.decode_formats(document)
        self.arithmetic = manifest.decode_arithmetic(document)
        self.patterns = manifest.known_patterns(member(document, "patterns", list))
        self.batch_size = optional(document, "batch_size", int)
        if self.batch_size is not None and not whole_number("batch_size", self.batch_size):
            raise InvalidValueError("a batch has at least one row")
        self.inputs, self.outputs = _hashes(document, "inputs"), _hashes(document, "outputs")
        self.digest = sha256_member(document, kind) if kind == "digest" else None
        self.generated = None if self.digest else Generated.decode(document[kind])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Receipt:
        """Read a receipt's file.

        Args:
            path: A file that `save` or `--receipt` wrote.

        Example:
            >>> Receipt.load("missing.json")
            Traceback (most recent call last):
            ...
            fixtensor.errors.FileError: cannot read missing.json: No such file...
        """
        document = read_json(Path(path))
        with located(str(path)):
            return cls(document)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the receipt as JSON, with a line for each node.

        Args:
            path: The file, which appears whole or not at all.

        Example:
            >>> import numpy as np
            >>> from fixtensor import Session, receipts
            >>> _, receipt = receipts.run(Session("model.onnx"), {"image": np.load("samples.npy")})
            >>> receipt.save("receipt.json")
            >>> receipts.Receipt.load("receipt.json").root == receipt.root
            True
        """
        members = ",\n".join(_lines(key, value) for key, value in self.document.items())
        with staged(path) as stage:
            stage.write_bytes(f"{{\n{members}\n}}\n".encode())

    def __repr__(self) -> str:
        return f"<Receipt {self.root}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Receipt, (self.document,)


def issued(session: Session, runs: HashedRuns, batch_size: int | None, **outcome: Json) -> Receipt:
    """The `outcome` is the `digest` or the `generation`."""
    head = {"format": FORMAT, "version": VERSION, "release": this_release()}
    nodes = list(runs.nodes().values())
    body = {
        "model": model_hashes(session).model,
        **manifest.encode_numbers(session.formats, session.arithmetic),
        "patterns": sorted(session.patterns),
        "batch_size": batch_size,
        **outcome,
        "inputs": [{"name": k, "sha256": v} for k, v in runs.inputs.hashes().items()],
        "outputs": [{"name": k, "sha256": v} for k, v in runs.outputs.hashes().items()],
        "nodes": [node.encode() for node in nodes],
    }
    receipt = Receipt.__new__(Receipt)  # checking our own nodes would take as long as a short run
    receipt._read({**head, "root": json_hash(head | body), **body})
    receipt.nodes = nodes
    return receipt


def statement(receipt: Receipt, version: int) -> dict[str, Json]:
    """All that a receipt says of its run, as far as this version can say it."""
    said = {k: v for k, v in receipt.document.items() if k not in ("version", "release", "root")}
    if version < receipt.version:
        said["nodes"] = [
            {k: v for k, v in entry.items() if k != "operands"} | node.in_version_1().encode()
            for entry, node in zip(said["nodes"], receipt.nodes, strict=True)
        ]
    return said


def is_receipt(path: Path) -> bool:
    try:
        return member(read_json(path), "format", str) == FORMAT
    except FixtensorError:
        return False


def _damaged(reason: str) -> InvalidValueError:
    return InvalidValueError(f"the receipt is damaged: {reason}; get it again from its maker")


def _hashes(document: Json, key: str) -> dict[str, str]:
    entries = member(document, key, list)
    hashes = {member(entry, "name", str): sha256_member(entry, "sha256") for entry in entries}
    if len(hashes) < len(entries):
        raise InvalidValueError(f"two of its {key} have one name")
    return hashes


def _nodes(document: Json, version: int) -> list[NodeHashes]:
    nodes = list(map(manifest.decode_node_hashes, member(document, "nodes", list)))
    if len({node.name for node in nodes}) < len(nodes):
        raise InvalidValueError("two of its nodes have one name")
    if version == 1 and any(node.operands for node in nodes):
        raise InvalidValueError("'operands' does not belong")
    return nodes


def _lines(key: str, value: Json) -> str:
    if key in _LISTS and value:
        return f"{compact(key)}:[\n" + ",\n".join(map(compact, value)) + "\n]"
    return f"{compact(key)}:{compact(value)}"
