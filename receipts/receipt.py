"""The receipt's file, in versions 1 and 2. schema.json and docs/receipts.md describe the same."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, located
from fixtensor.fixedpoint.files import staged
from fixtensor.fixedpoint.public import public
from fixtensor.receipts import signatures
from fixtensor.receipts.generated import IN_VERSION_1, Generated
from fixtensor.receipts.settings import Settings, session_members
from fixtensor.receipts.signatures import PrivateKey, PublicKey, Signature
from fixtensor.runtime.generation.sampling import whole_number
from fixtensor.runtime.hashing.json_values import Json, compact
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.hashing.values import canonical, json_hash, text_hash
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.folder import manifest
from fixtensor.vectors.folder.encoding import member, optional, sha256_member
from fixtensor.vectors.folder.json_lines import read_json
from fixtensor.vectors.releases import this_release

FORMAT, VERSION = "fixtensor-receipt", 2

_ALWAYS = ("format", "version", "root", "model", "dtype", "arithmetic", "patterns", "batch_size")
_LISTS = ("inputs", "outputs", "nodes")
_OUTSIDE_ROOT = ("root", "signature")


@public("fixtensor.receipts")
class Receipt:
    """Binds a model, its settings, and the inputs and outputs of a run or a generation.

    Args:
        document: A receipt's JSON, parsed. A damaged one, or one from a newer version, is refused.

    Attributes:
        document: The same.
        root: The SHA-256 that binds all the rest, but for a signature.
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
            manifest.check_version(document, FORMAT, VERSION, "receipt")
            if unknown := document.keys() ^ _members_wanted(document):
                raise InvalidValueError(f"{min(unknown)!r} is missing, or does not belong")
            self._read(document, Settings.decode(document))
            if _root_of(document) != self.root:
                raise InvalidValueError("its root is not the hash of the rest")
        except InvalidValueError as error:
            raise _damaged(str(error)) from None

    def _read(self, document: Json, settings: Settings) -> None:
        self.document = document
        self.version: int = document["version"]
        self.root, self.model = sha256_member(document, "root"), sha256_member(document, "model")
        self.release = manifest.decode_release(document) if self.version > 1 else None
        self.formats, self.arithmetic, self.patterns = settings
        self.batch_size = optional(document, "batch_size", int)
        if self.batch_size is not None and not whole_number("batch_size", self.batch_size):
            raise InvalidValueError("a batch has at least one row")
        self.inputs, self.outputs = (
            _hashes(document, key) if key in document else {} for key in _LISTS[:2]
        )
        self.nodes = _nodes(document, self.version) if "nodes" in document else None
        self.digest = sha256_member(document, "digest") if "digest" in document else None
        self.generated = (
            None if self.digest else Generated.decode(document["generation"], self.version)
        )
        is_signed = "signature" in document
        self.signature = Signature.decode(document["signature"]) if is_signed else None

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
        """Write the receipt as JSON, with a line for each member and each node.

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

    def signed(self, key: PrivateKey) -> Receipt:
        """Return the same receipt with an Ed25519 signature of its root, in place of any other.

        Args:
            key: A private key of `cryptography`, or its file as `signing_key` takes it.

        Example:
            >>> import numpy as np
            >>> from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
            >>> from fixtensor import Session, receipts
            >>> _, receipt = receipts.run(Session("model.onnx"), {"image": np.load("samples.npy")})
            >>> receipt.signed(Ed25519PrivateKey.generate()).root == receipt.root
            True
        """
        if self.version < VERSION:
            raise InvalidValueError("a receipt of version 1 holds no signature; make it again")
        return Receipt({**self.document, "signature": Signature.of(self.root, key).encode()})

    def check_signature(self, key: PublicKey) -> None:
        """Raise a MismatchError unless this key has signed the receipt. Nothing is recomputed.

        Args:
            key: A public key of `cryptography`, its file in OpenSSH's format or PEM, or its 64 hex
                digits. Get it from the signer, and not from the receipt.

        Example:
            >>> import numpy as np
            >>> from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
            >>> from fixtensor import Session, receipts
            >>> _, receipt = receipts.run(Session("model.onnx"), {"image": np.load("samples.npy")})
            >>> key = Ed25519PrivateKey.generate()
            >>> receipt.signed(key).check_signature(key.public_key())
        """
        current = Receipt(self.document)  # which its owner may have changed
        signatures.check(current.signature, current.root, key)

    def __repr__(self) -> str:
        return f"<Receipt {self.root}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Receipt, (self.document,)


def issued(session: Session, batch_size: int | None, **members: Json) -> Receipt:
    """The `members` are the `digest` or the `generation`, and the lists of hashes."""
    head = {"format": FORMAT, "version": VERSION, "release": this_release()}
    shared, own = session_members(session), {"batch_size": batch_size, **members}
    texts = shared.texts | {key: canonical(value) for key, value in (head | own).items()}
    root = text_hash("{" + ",".join([f'"{key}":{texts[key]}' for key in sorted(texts)]) + "}")
    receipt = Receipt.__new__(Receipt)  # decoding our own formats would take as long as a short run
    receipt._read({**head, "root": root, **json.loads(shared.json), **own}, shared.settings)
    return receipt


def statement(receipt: Receipt, other: Receipt) -> dict[str, Json]:
    """All that a receipt says of its run, as far as the other one can say it too."""
    left_out = {"version", "release", *_OUTSIDE_ROOT}
    if other.nodes is None:
        left_out.update(_LISTS if other.generated else ["nodes"])
    said = {key: value for key, value in receipt.document.items() if key not in left_out}
    if other.version < receipt.version and receipt.generated:
        said["generation"] = {key: said["generation"][key] for key in IN_VERSION_1}
    if other.version < receipt.version and "nodes" in said:
        said["nodes"] = [
            {k: v for k, v in entry.items() if k != "operands"} | node.in_version_1().encode()
            for entry, node in zip(said["nodes"], receipt.nodes or (), strict=True)
        ]
    return said


def is_receipt(path: Path) -> bool:
    try:
        return member(read_json(path), "format", str) == FORMAT
    except FixtensorError:
        return False


def _damaged(reason: str) -> InvalidValueError:
    return InvalidValueError(f"the receipt is damaged: {reason}; get it again from its maker")


def _members_wanted(document: Json) -> set[str]:
    """Those that it must have, given its kind and the ones that it chose to have."""
    kind = "generation" if "generation" in document else "digest"
    wanted = {*_ALWAYS, kind, *document.keys() & {"formats"}}
    if document["version"] > 1:
        wanted |= {"release", *document.keys() & {"signature"}}
    if document["version"] == 1 or "nodes" in document:
        return wanted.union(_LISTS)
    return wanted.union(_LISTS[:2] if kind == "digest" else ())


def _root_of(document: Json) -> str:
    return json_hash({key: value for key, value in document.items() if key not in _OUTSIDE_ROOT})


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
