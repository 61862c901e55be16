"""Verifies a receipt, with code that the user has chosen to trust."""

from __future__ import annotations

import os
import warnings
from typing import TypeAlias
from weakref import WeakKeyDictionary

from fixtensor.engine.checked_build import checked_build
from fixtensor.fixedpoint.errors import FixtensorWarning, InvalidValueError
from fixtensor.receipts import differences, recomputing
from fixtensor.receipts.receipt import Receipt
from fixtensor.receipts.replaying import check_words
from fixtensor.receipts.settings import Settings
from fixtensor.receipts.signatures import PublicKey
from fixtensor.runtime.batching.splitting import Feed
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.hashing.runs import model_hashes
from fixtensor.runtime.loading.model_file import ModelSource
from fixtensor.runtime.sessions import Session, model_of, reloaded
from fixtensor.vectors.case import MismatchError
from fixtensor.vectors.releases import written_by

Stored: TypeAlias = Receipt | str | os.PathLike[str]

# For a user's session, the one that the checked build has loaded. No other build ever runs it.
_checked_sessions: WeakKeyDictionary[Session, Session] = WeakKeyDictionary()


def verify(
    receipt: Stored,
    model: ModelSource | Session,
    input_feed: Feed | None = None,
    *,
    fast: bool = False,
    key: PublicKey | None = None,
    tokenizer: Tokenizer | None = None,
) -> None:
    """Recompute a receipt, and raise a MismatchError that names the first thing that differs.

    Args:
        receipt: A receipt, or its file.
        model: What `Session` takes; or a session with the receipt's settings. Unless `fast` is
            set, that is loaded once more, and the copy is kept for as long as the session.
        input_feed: The run's inputs. A generation has none but an encoder's, such as features.
        fast: Trust the code that is tuned for this machine, unless it finds a mismatch.
        key: The public key that must have signed it, as `Receipt.check_signature` takes it.
        tokenizer: For a receipt that holds a text. By default the one beside the model.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts
        >>> images = np.load("samples.npy")
        >>> _, receipt = receipts.run(Session("model.onnx"), {"image": images})
        >>> receipts.verify(receipt, "model.onnx", {"image": images})
        >>> receipts.verify(receipt, "model.onnx", {"image": images[::-1]})
        Traceback (most recent call last):
        ...
        fixtensor.vectors.MismatchError: the input 'image' differs from the receipt's
    """
    stored = _opened(receipt)
    if key is not None:
        stored.check_signature(key)
    recompute(stored, loaded(stored, model, fast), input_feed, fast, tokenizer)


def with_nodes(
    receipt: Stored,
    model: ModelSource | Session,
    input_feed: Feed | None = None,
    *,
    fast: bool = False,
) -> Receipt:
    """Do a receipt's run again, and return this machine's receipt of it, with each node's hashes.

    `diff` of two such receipts names the first node at which the two sides part.

    Args:
        receipt: A receipt, or its file. A generation's tokens are taken from it unchecked.
        model: As for `verify`.
        input_feed: Likewise.
        fast: Use the code that is tuned for this machine, as the receipt's maker did.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts
        >>> feed = {"image": np.load("samples.npy")}
        >>> _, receipt = receipts.run(Session("model.onnx"), feed)
        >>> receipts.with_nodes(receipt, "model.onnx", feed).document["nodes"][0]["name"]
        'conv'
    """
    stored = _opened(receipt)
    return hashed_nodes(stored, loaded(stored, model, fast), input_feed, fast)


def _opened(receipt: Stored) -> Receipt:
    """A receipt is read anew, since its owner may have changed its document."""
    return Receipt(receipt.document) if isinstance(receipt, Receipt) else Receipt.load(receipt)


def loaded(receipt: Receipt, model: ModelSource | Session, fast: bool) -> Session:
    """The model in the receipt's settings, if it is the receipt's model."""
    with checked_build(not fast):
        if not isinstance(session := model, Session):
            fuse = receipt.patterns or False
            session = Session(session, receipt.formats, receipt.arithmetic, fuse=fuse)
        elif not fast:  # tuned code has rounded its weights and folded its constants
            if session not in _checked_sessions:
                _checked_sessions[session] = reloaded(session, session.formats, session.arithmetic)
            session = _checked_sessions[session]
        found = model_hashes(session).model
    if found != receipt.model:
        raise MismatchError(
            f"the model differs from the receipt's: its hash is {found}, not {receipt.model}"
        )
    for difference in differences.in_settings(receipt, Settings.of(session)):
        raise MismatchError(f"between the receipt and the session, {difference}")
    return session


def recompute(
    stored: Receipt, session: Session, feed: Feed | None, fast: bool, tokenizer: Tokenizer | None
) -> None:
    """Verify with a session that was `loaded` alike."""
    if generated := stored.generated:
        if generated.transcript and tokenizer is None:
            tokenizer = _tokenizer_of(session)
        with written_by(stored.release):
            check_words(generated, tokenizer)
    try:
        _compare(stored, session, feed, fast)
        return
    except MismatchError as error:
        if not fast:
            raise
        suspicion = str(error)
    _compare(stored, loaded(stored, session, fast=False), feed, fast=False)
    warnings.warn(
        f"the receipt is right, but this machine's tuned code found a mismatch ({suspicion}). "
        "Ordinary runs may be wrong here: please report this with the output of "
        "`fixtensor selftest`",
        FixtensorWarning,
        stacklevel=3,
    )


def _tokenizer_of(session: Session) -> Tokenizer:
    if (path := model_of(session).path) is None:
        raise InvalidValueError(
            "the receipt holds a text, and the model came from no folder; give its tokenizer too"
        )
    return Tokenizer(path)


def hashed_nodes(stored: Receipt, session: Session, feed: Feed | None, fast: bool) -> Receipt:
    """`with_nodes`, for a session that was `loaded` alike."""
    with checked_build(not fast):
        return recomputing.with_nodes(stored, session, feed)


def _compare(stored: Receipt, session: Session, feed: Feed | None, fast: bool) -> None:
    with checked_build(not fast), written_by(stored.release):
        recomputing.compare(stored, session, feed)
