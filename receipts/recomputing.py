"""Does a receipt's runs again, in the build that is in force."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

from fixtensor.fixedpoint.errors import FixtensorError, FixtensorWarning, InvalidValueError
from fixtensor.receipts import differences
from fixtensor.receipts.generated import Generated
from fixtensor.receipts.issuing import (
    ReceiptedRun,
    input_hashes,
    input_summaries,
    of_generated,
    replay_batches,
)
from fixtensor.receipts.receipt import Receipt
from fixtensor.receipts.replaying import first_wrong_token
from fixtensor.runtime.batching.splitting import Batches, Feed
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.prompts import completed
from fixtensor.runtime.generation.requests import Request
from fixtensor.runtime.hashing.digest import RunDigest
from fixtensor.runtime.hashing.runs import NamedHashes
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.case import MismatchError

_ALL_ROWS = 2**63
_NO_INPUTS = "a receipt holds only the hashes of its inputs; give them too, as with --input"


def with_nodes(stored: Receipt, session: Session, feed: Feed | None) -> Receipt:
    if generated := stored.generated:
        request = _request(generated, Decoder(session), feed)
        return of_generated(session, generated, request, nodes=True)
    return _of_run(session, batches_for(stored, session, feed), nodes=True)


def compare(stored: Receipt, session: Session, feed: Feed | None) -> None:
    """Raise a MismatchError at the first difference. A generation's words are not checked."""
    if stored.generated:
        decoder = Decoder(session)
        request = _request(stored.generated, decoder, feed)
        with _failure_as_mismatch():
            computed = _of_generation(stored, stored.generated, decoder, request)
    else:
        batches = batches_for(stored, session, feed)
        with _failure_as_mismatch():
            computed = _of_run(session, batches, nodes=stored.nodes is not None)
    for difference in differences.in_receipts(stored, computed):
        advice = differences.advice_on_nodes(stored, computed)
        raise MismatchError("; ".join([f"recomputed, {difference}", *advice]))


@contextmanager
def _failure_as_mismatch() -> Iterator[None]:
    try:
        yield
    except FixtensorError as error:
        if isinstance(error, ArithmeticError | IndexError):
            raise MismatchError(f"the receipt's run cannot be done: {error}") from error
        raise


def _request(generated: Generated, decoder: Decoder, feed: Feed | None) -> Request:
    """What the receipt's generation was asked, if these are its inputs."""
    if feed and not decoder.other_inputs:
        raise InvalidValueError("a generation's receipt holds its prompt; leave out the input")
    if generated.inputs and not feed:
        raise InvalidValueError(_NO_INPUTS)
    if decoder.encodes_prompt != bool(generated.decoder_prompt):
        raise MismatchError("a decoder_prompt goes with an encoder of tokens, and only with one")
    request = completed(decoder, generated.request(inputs=feed or {}), generated.prompt)
    _check_inputs(generated.inputs, input_hashes(decoder.session, request))
    return request


def _of_generation(
    stored: Receipt, generated: Generated, decoder: Decoder, request: Request
) -> Receipt:
    """Check each token, and return the receipt that they should have."""
    wrong = first_wrong_token(decoder, request, generated.tokens)
    try:
        receipt = of_generated(decoder.session, generated, request, nodes=stored.nodes is not None)
    except FixtensorError:
        if not wrong:
            raise
        receipt = stored  # a wrong token may be one that the model cannot even take
    if wrong:
        # Where the receipt's run was on these very tokens, one of its nodes is to blame.
        suspect = stored if stored.inputs == receipt.inputs else receipt
        blame = islice(differences.in_nodes_of(suspect, receipt), 1)
        raise MismatchError("; ".join([wrong, *blame]))
    return receipt


def batches_for(receipt: Receipt, session: Session, feed: Feed | None) -> Batches:
    """The receipt's runs, if these are its inputs."""
    if generated := receipt.generated:
        return replay_batches(session, generated, _request(generated, Decoder(session), feed))
    if receipt.inputs and feed is None:
        raise InvalidValueError(_NO_INPUTS)
    with warnings.catch_warnings(action="ignore", category=FixtensorWarning):
        batches = Batches(session, feed or {}, receipt.batch_size or _ALL_ROWS)
    inputs = NamedHashes([info.name for info in session.get_inputs()])
    for part in batches:
        inputs.add(input_summaries(session, part, session.get_inputs()))
    _check_inputs(receipt.inputs, inputs.hashes())
    return batches


def _check_inputs(claimed: Mapping[str, str], found: Mapping[str, str]) -> None:
    for name in {**found, **claimed}:
        if claimed.get(name) != found.get(name):
            raise MismatchError(f"the input {name!r} differs from the receipt's")


def _of_run(session: Session, batches: Batches, *, nodes: bool) -> Receipt:
    work, digest = ReceiptedRun(session, batches, nodes=nodes), RunDigest()
    for piece in work.pieces():
        digest.add(piece)
    return work.receipt(digest=digest.hexdigest())
