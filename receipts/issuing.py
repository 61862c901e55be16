"""Makes the receipt of a run, or of a generation."""

from collections.abc import Iterator, Sequence

from fixtensor.fixedpoint.errors import (
    FixtensorError,
    InvalidValueError,
    UnsupportedError,
    located,
)
from fixtensor.ops.layout.joining import concat
from fixtensor.receipts.receipt import Generated, Receipt, issued
from fixtensor.runtime.batching.executors import in_batch
from fixtensor.runtime.batching.splitting import Batches, Feed
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.generation import Generation
from fixtensor.runtime.generation.decoder import Decoder, logit_rows
from fixtensor.runtime.hashing.digest import RunDigest
from fixtensor.runtime.hashing.runs import HashedRuns
from fixtensor.runtime.sessions import Session


def receipt_batches(session: Session, feed: Feed, batch_size: int | None) -> Batches:
    """Nodes' results depend on the cut, so `batch_size` counts only where outputs may as well."""
    usual = Batches(session, feed)
    if batch_size is None or len(usual) > 1 or usual.has_independent_rows:
        return usual
    return Batches(session, feed, batch_size)


class ReceiptedRun:
    def __init__(self, session: Session, batches: Batches) -> None:
        self._session, self._batches, self._runs = session, batches, HashedRuns(session)

    def pieces(self) -> Iterator[dict[str, Value]]:
        """Run each batch, and yield its outputs, ready to follow the last along the first axis."""
        for batch, feed in enumerate(self._batches):
            try:
                outputs = self._runs.run(feed)
            except FixtensorError as error:
                in_batch(error, self._batches, batch)
                raise
            yield {name: self._batches.joinable(value, batch) for name, value in outputs.items()}

    def receipt(self, digest: str) -> Receipt:
        """Once all pieces are done, and given their digest."""
        batch_size = self._batches.size if len(self._batches) > 1 else None
        return issued(self._session, self._runs, batch_size, digest=digest)


def run(
    session: Session, input_feed: Feed, *, batch_size: int | None = None
) -> tuple[list[Value], Receipt]:
    """Return a run's outputs and its receipt, which is that of `fixtensor run --receipt`.

    Args:
        session: The model, in its formats and arithmetic.
        input_feed: The inputs by name, for one sample or many.
        batch_size: How many rows to run at a time, for a model whose rows may depend on each
            other. It is ignored where it cannot change an output.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts
        >>> feed = {"image": np.load("samples.npy")}
        >>> (logits,), receipt = receipts.run(Session("model.onnx"), feed)
        >>> logits.shape, len(receipt.root)
        ((20, 10), 64)
    """
    work = ReceiptedRun(session, receipt_batches(session, input_feed, batch_size))
    pieces, digest = list(work.pieces()), RunDigest()
    for piece in pieces:
        digest.add(piece)
    outputs = [_joined([piece[name] for piece in pieces]) for name in pieces[0]]
    return outputs, work.receipt(digest.hexdigest())


def _joined(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return concat(*parts, axis=0)


def of_generation(generation: Generation) -> Receipt:
    """The receipt of the tokens that have been generated so far. It costs one more run.

    Args:
        generation: What `fixtensor.generate` returned, after at least one token.

    Example:
        >>> import onnx.parser
        >>> from fixtensor import Session, generate, receipts
        >>> bigrams = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
        ...     g (int64[1, N] input_ids) => (float[1, N, 2] logits)
        ...     <float[2, 2] next = {0, 1, 1, 0}> { logits = Gather(next, input_ids) }''')
        >>> generation = generate(Session(bigrams), [0], max_tokens=3)
        >>> list(generation)
        [1, 0, 1]
        >>> receipts.verify(receipts.of_generation(generation), bigrams)
    """
    if not generation.tokens:
        raise InvalidValueError("no token has been generated yet; take the tokens first")
    generated = Generated(generation.prompt, generation.tokens, generation.sampling)
    receipt, chosen = replayed(generation.session, generated)
    if tuple(chosen) != generation.tokens:
        raise UnsupportedError(
            "this model chooses other tokens when it is given them all at once, as a dynamically "
            "quantised one may, so no receipt of its text could be verified"
        )
    return receipt


def replay_feed(session: Session, generated: Generated) -> Feed:
    """The inputs of the one run that gives every token's logits."""
    return Decoder(session).feed(generated.prompt + generated.tokens[:-1])


def replayed(session: Session, generated: Generated) -> tuple[Receipt, Iterator[int]]:
    """Replay a generation in one run: give its receipt, and the choice after each prefix."""
    runs = HashedRuns(session)
    logits = logit_rows(runs.run(replay_feed(session, generated)))
    if len(logits) != len(generated.prompt) + len(generated.tokens) - 1:
        raise UnsupportedError("a receipt needs a model that gives the logits after every token")

    def chosen() -> Iterator[int]:
        for position, row in enumerate(logits[len(generated.prompt) - 1 :]):
            with located(f"token {position}"):
                token = generated.sampling.token(row, position)
            yield token

    return issued(session, runs, None, generation=generated.encode()), chosen()
