"""Ed25519 signatures of receipts' roots, and the files of their keys."""

from __future__ import annotations

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.files import file_errors
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.vectors.case import MismatchError
from fixtensor.vectors.folder.encoding import member

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import (
        Ed25519PrivateKey,
        Ed25519PublicKey,
    )

PrivateKey: TypeAlias = "Ed25519PrivateKey | str | os.PathLike[str]"
PublicKey: TypeAlias = "Ed25519PublicKey | str | os.PathLike[str]"

_ALGORITHM = "Ed25519"
_CONTEXT = b"fixtensor-receipt "  # so that nothing else which the key signs can pass for a receipt
_MAKE_ONE = 'make one with `ssh-keygen -t ed25519 -N "" -f FILE`'


class Signature(NamedTuple):
    """Both parts are in lower-case hex."""

    key: str
    value: str

    @classmethod
    def of(cls, root: str, key: PrivateKey) -> Signature:
        private = signing_key(key)
        value = private.sign(_CONTEXT + root.encode())
        return cls(private.public_key().public_bytes_raw().hex(), value.hex())

    def encode(self) -> Json:
        return {"algorithm": _ALGORITHM, **self._asdict()}

    @classmethod
    def decode(cls, document: Json) -> Signature:
        found = cls(*(member(document, name, str) for name in cls._fields))
        is_hex = re.fullmatch("[0-9a-f]{64} [0-9a-f]{128}", " ".join(found))
        if not is_hex or found.encode() != document:
            raise InvalidValueError(f"its 'signature' is not one of {_ALGORITHM}")
        return found


def check(signature: Signature | None, root: str, key: PublicKey) -> None:
    public = _public_key(key)
    from cryptography.exceptions import InvalidSignature

    if signature is None:
        raise MismatchError("the receipt is not signed")
    if signature.key != (wanted := public.public_bytes_raw().hex()):
        raise MismatchError(f"the receipt names the key {signature.key}, and not {wanted}")
    try:
        public.verify(bytes.fromhex(signature.value), _CONTEXT + root.encode())
    except InvalidSignature:
        raise MismatchError("the signature is false: the key did not sign this receipt") from None


def signing_key(key: PrivateKey) -> Ed25519PrivateKey:
    """Read a private key once, to sign many receipts with it.

    Args:
        key: A file in OpenSSH's format or in PEM, with no password. A key of `cryptography` is
            returned as it is.

    Example:
        >>> signing_key("model.onnx")
        Traceback (most recent call last):
        ...
        fixtensor.errors.InvalidValueError: model.onnx holds no Ed25519 private key ...
    """
    _require_extra()
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    if isinstance(key, Ed25519PrivateKey):
        return key
    content = _content(key, "private")
    is_ssh = b"OPENSSH PRIVATE KEY" in content
    load = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
    try:
        if isinstance(found := load(content, None), Ed25519PrivateKey):
            return found
    except (TypeError, ValueError, UnsupportedAlgorithm):  # the first, for want of a password
        pass
    raise InvalidValueError(f"{key} holds no Ed25519 private key without a password; {_MAKE_ONE}")


def _public_key(key: PublicKey) -> Ed25519PublicKey:
    _require_extra()
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if isinstance(key, Ed25519PublicKey):
        return key
    if isinstance(key, str) and re.fullmatch("[0-9a-fA-F]{64}", key):
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    content = _content(key, "public").strip()
    is_pem = b"-----BEGIN" in content
    load = serialization.load_pem_public_key if is_pem else serialization.load_ssh_public_key
    try:
        if isinstance(found := load(content), Ed25519PublicKey):
            return found
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise InvalidValueError(
        f"{key} holds no Ed25519 public key; give the signer's .pub or PEM file, or 64 hex digits"
    )


def _content(key: object, kind: str) -> bytes:
    if not isinstance(key, str | os.PathLike):
        raise InvalidTypeError(f"give an Ed25519 {kind} key or its file, not {type(key).__name__}")
    if "PRIVATE KEY" in str(key):  # which must not reach a log as the name of a missing file
        raise InvalidValueError("give the path of the key's file, and not its text")
    with file_errors(f"read {key}"):
        return Path(key).read_bytes()


def _require_extra() -> None:
    if find_spec("cryptography") is None:
        raise UnsupportedError("signatures need an extra: pip install 'fixtensor[sign]'")
