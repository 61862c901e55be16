"""Checks a generation's tokens."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice

from fixtensor.fixedpoint.errors import located
from fixtensor.receipts import differences
from fixtensor.receipts.generated import Generated
from fixtensor.receipts.issuing import replay_feed, replayed_with_nodes
from fixtensor.receipts.receipt import Receipt, issued
from fixtensor.runtime.generation import generate
from fixtensor.runtime.generation.decoder import generated_logits
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor
from fixtensor.vectors.case import MismatchError


def checked_generation(session: Session, stored: Receipt, generated: Generated) -> Receipt:
    """Check each token, and return the receipt that they should have."""
    if stored.nodes is None:
        receipt = issued(session, None, generation=generated.encode())
        outputs = {"logits": session.run(["logits"], replay_feed(session, generated))[0]}
    else:
        receipt, outputs = replayed_with_nodes(session, generated)
    logits = generated_logits(outputs, generated.request, len(generated.tokens))
    if tuple(_chosen(generated, logits)) == generated.tokens:
        return receipt
    count, sampling = len(generated.tokens), asdict(generated.sampling)
    in_turn = generate(session, generated.prompt, max_tokens=count, **sampling)
    for position, (claimed, token) in enumerate(zip(generated.tokens, in_turn, strict=True)):
        if claimed != token:
            wrong = f"token {position} is wrong: the receipt has {claimed}, the model gives {token}"
            # Where the receipt's run was on these very tokens, one of its nodes is to blame.
            suspect = stored if stored.inputs == receipt.inputs else receipt
            blame = islice(differences.in_nodes_of(suspect, receipt), 1)
            raise MismatchError("; ".join([wrong, *blame]))
    return receipt


def _chosen(generated: Generated, logits: AnyTensor) -> Iterator[int]:
    for position, row in enumerate(logits):
        with located(f"token {position}"):
            token = generated.sampling.token(row, position)
        yield token
