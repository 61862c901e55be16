"""Recomputes a receipt."""

import os
import warnings
from itertools import islice

from fixtensor.fixedpoint.errors import FixtensorError, FixtensorWarning, InvalidValueError
from fixtensor.fixedpoint.formulas.settings import portable_build
from fixtensor.receipts import differences
from fixtensor.receipts.issuing import ReceiptedRun, replay_feed, replayed
from fixtensor.receipts.receipt import Generated, Receipt
from fixtensor.runtime.batching.splitting import Batches, Feed, converted
from fixtensor.runtime.hashing.digest import RunDigest
from fixtensor.runtime.hashing.runs import NamedHashes, model_hashes
from fixtensor.runtime.hashing.values import summary
from fixtensor.runtime.loading.model_file import ModelSource
from fixtensor.runtime.sessions import Session, reloaded
from fixtensor.vectors.case import MismatchError
from fixtensor.vectors.releases import written_by

_ALL_ROWS = 2**63


def verify(
    receipt: Receipt | str | os.PathLike[str],
    model: ModelSource | Session,
    input_feed: Feed | None = None,
    *,
    fast: bool = False,
) -> None:
    """Recompute a receipt, and raise a MismatchError that names the first thing that differs.

    Args:
        receipt: A receipt, or its file.
        model: A path, bytes or a ModelProto; or a session with the receipt's settings, which is
            loaded again unless `fast` is set.
        input_feed: The run's inputs. A generation's receipt holds its own.
        fast: Use the code that is tuned for this machine, which may have made the receipt.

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
    # A receipt is read anew, since its owner may have changed its document.
    stored = Receipt(receipt.document) if isinstance(receipt, Receipt) else Receipt.load(receipt)
    with portable_build(not fast):
        if isinstance(model, Session) and not fast:  # tuned code has folded its constants
            model = reloaded(model, model.formats, model.arithmetic)
        recompute(stored, session_for(stored, model), input_feed)


def recompute(stored: Receipt, session: Session, feed: Feed | None) -> None:
    """Verify with the code that is in force, and with a session that `session_for` gave."""
    with written_by(stored.release):
        batches = batches_for(stored, session, feed)
        try:
            if stored.generated:
                computed = _of_generation(session, stored, stored.generated)
            else:
                computed = _of_run(session, batches)
        except FixtensorError as error:
            if isinstance(error, ArithmeticError):
                raise MismatchError(f"the receipt's run cannot be done: {error}") from error
            raise
        for difference in differences.in_receipts(stored, computed):
            raise MismatchError(f"recomputed, {difference}")


def session_for(receipt: Receipt, model: ModelSource | Session) -> Session:
    """The model in the receipt's settings, if it is the receipt's model."""
    if not isinstance(session := model, Session):
        fuse = receipt.patterns or False
        session = Session(session, receipt.formats, receipt.arithmetic, fuse=fuse)
    if (found := model_hashes(session).model) != receipt.model:
        raise MismatchError(
            f"the model differs from the receipt's: its hash is {found}, not {receipt.model}"
        )
    for difference in differences.in_settings(receipt, differences.Settings.of(session)):
        raise MismatchError(f"between the receipt and the session, {difference}")
    return session


def batches_for(receipt: Receipt, session: Session, feed: Feed | None) -> Batches:
    """The receipt's runs, if these are its inputs."""
    if receipt.generated:
        if feed:
            raise InvalidValueError("a generation's receipt holds its prompt; leave out the input")
        return Batches(session, replay_feed(session, receipt.generated))
    if receipt.inputs and feed is None:
        raise InvalidValueError(
            "a run's receipt holds only the hashes of its inputs; give them too, as with --input"
        )
    with warnings.catch_warnings(action="ignore", category=FixtensorWarning):
        batches = Batches(session, feed or {}, receipt.batch_size or _ALL_ROWS)
    inputs = NamedHashes([info.name for info in session.get_inputs()])
    for part in batches:
        inputs.add({name: summary(value) for name, value in converted(session, part).items()})
    for name, found in inputs.hashes().items():
        if receipt.inputs.get(name) != found:
            raise MismatchError(f"the input {name!r} differs from the receipt's")
    return batches


def _of_generation(session: Session, stored: Receipt, generated: Generated) -> Receipt:
    receipt, chosen = replayed(session, generated)
    for position, (claimed, token) in enumerate(zip(generated.tokens, chosen, strict=True)):
        if claimed != token:
            wrong = f"token {position} is wrong: the receipt has {claimed}, the model gives {token}"
            # Where the receipt's run was on these very tokens, one of its nodes is to blame.
            suspect = stored if stored.inputs == receipt.inputs else receipt
            blame = islice(differences.in_nodes_of(suspect, receipt), 1)
            raise MismatchError("; ".join([wrong, *blame]))
    return receipt


def _of_run(session: Session, batches: Batches) -> Receipt:
    work, digest = ReceiptedRun(session, batches), RunDigest()
    for piece in work.pieces():
        digest.add(piece)
    return work.receipt(digest.hexdigest())
