"""Makes the receipt of a run, or of a generation."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor

import numpy as np

from fixtensor.fixedpoint.arithmetic import arithmetic
from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError
from fixtensor.ops.layout.joining import concat
from fixtensor.receipts.generated import Ending, Generated
from fixtensor.receipts.receipt import Receipt, issued
from fixtensor.runtime.batching.executors import answered, in_batch
from fixtensor.runtime.batching.splitting import Batches, Feed
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.generations import Generation, continuation_of
from fixtensor.runtime.generation.requests import Request
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.hashing.digest import RunDigest
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.hashing.runs import HashedRuns, NamedHashes
from fixtensor.runtime.hashing.values import array_summary, summary, text_hash
from fixtensor.runtime.sessions import Session


def receipt_batches(session: Session, feed: Feed, batch_size: int | None) -> Batches:
    """Nodes' results depend on the cut, so `batch_size` counts only where outputs may as well."""
    usual = Batches(session, feed)
    if batch_size is None or len(usual) > 1 or usual.has_independent_rows:
        return usual
    return Batches(session, feed, batch_size)


class ReceiptedRun:
    """Without `nodes` these are ordinary runs, on the session's ordinary plans."""

    def __init__(self, session: Session, batches: Batches, *, nodes: bool) -> None:
        self._session, self._batches = session, batches
        self._names = [info.name for info in session.get_outputs()]
        self._inputs = NamedHashes([info.name for info in session.get_inputs()])
        self._outputs = NamedHashes(self._names)
        self._nodes = HashedRuns(session) if nodes else None

    def pieces(self, executor: Executor | None = None) -> Iterator[dict[str, Value]]:
        """Run each batch, and yield its outputs, ready to follow the last along the first axis."""
        runs = self._watched(self._nodes) if self._nodes else self._plain(executor)
        for batch, (feed, outputs) in enumerate(runs):
            self._inputs.add(input_summaries(self._session, feed, self._session.get_inputs()))
            self._outputs.add({name: summary(value) for name, value in outputs.items()})
            yield {name: self._batches.joinable(value, batch) for name, value in outputs.items()}

    def _plain(self, executor: Executor | None) -> Iterator[tuple[Feed, Mapping[str, Value]]]:
        for feed, values in answered(self._session, self._batches, executor):
            yield feed, dict(zip(self._names, values, strict=True))

    def _watched(self, runs: HashedRuns) -> Iterator[tuple[Feed, Mapping[str, Value]]]:
        for batch, feed in enumerate(self._batches):
            try:
                outputs = runs.run(feed)
            except FixtensorError as error:
                in_batch(error, self._batches, batch)
                raise
            yield feed, outputs

    def receipt(self, **outcome: Json) -> Receipt:
        """Once all pieces are done. The `outcome` is their `digest`, or else the `generation`."""
        lists = {
            key: [{"name": name, "sha256": x} for name, x in hashes.hashes().items()]
            for key, hashes in (("inputs", self._inputs), ("outputs", self._outputs))
        }
        if self._nodes:
            lists["nodes"] = [node.encode() for node in self._nodes.nodes().values()]
        batch_size = self._batches.size if len(self._batches) > 1 else None
        return issued(self._session, batch_size, **outcome, **lists)


def input_summaries(session: Session, feed: Feed, declared: Sequence[ValueInfo]) -> dict[str, str]:
    """Of the inputs after rounding. Warning of them is left to the run."""
    if len(feed) == len(declared) and all(_is_as_declared(feed.get(x.name), x) for x in declared):
        return {info.name: array_summary(feed[info.name], "int64") for info in declared}
    with arithmetic(session.arithmetic):
        inputs = converted_feeds(feed, declared, session.formats)
    return {name: summary(value) for name, value in inputs.items()}


def _is_as_declared(value: Value, info: ValueInfo) -> bool:
    """Token ids need no converting, which would take longer than all else in their receipt."""
    return type(value) is np.ndarray and value.dtype == np.int64 and info.type == "tensor(int64)"


def run(
    session: Session, input_feed: Feed, *, batch_size: int | None = None, nodes: bool = False
) -> tuple[list[Value], Receipt]:
    """Return a run's outputs and its receipt, which is that of `fixtensor run --receipt`.

    Args:
        session: The model, in its formats and arithmetic.
        input_feed: The inputs by name, for one sample or many.
        batch_size: How many rows to run at a time, for a model whose rows may depend on each
            other. It is ignored where it cannot change an output.
        nodes: Add the hashes of each node, with which `diff` finds where two runs part.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts
        >>> feed = {"image": np.load("samples.npy")}
        >>> (logits,), receipt = receipts.run(Session("model.onnx"), feed)
        >>> logits.shape, len(receipt.root)
        ((20, 10), 64)
    """
    work = ReceiptedRun(session, receipt_batches(session, input_feed, batch_size), nodes=nodes)
    pieces, digest = list(work.pieces()), RunDigest()
    for piece in pieces:
        digest.add(piece)
    outputs = [_joined([piece[name] for piece in pieces]) for name in pieces[0]]
    return outputs, work.receipt(digest=digest.hexdigest())


def _joined(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return concat(*parts, axis=0)


def of_generation(generation: Generation, *, nodes: bool = False) -> Receipt:
    """The receipt of what has been generated so far. The model does not run.

    If the generation has a tokenizer, the receipt binds its messages and its text too.

    Args:
        generation: What `fixtensor.generate` returned, after at least one token.
        nodes: Add the hashes of each node, from one more run on all tokens at once.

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
    session, answer = generation.session, continuation_of(generation).answer
    if not answer.tokens:
        raise InvalidValueError("no token has been generated yet; take the tokens first")
    generated = Generated.of(answer, input_hashes(session, answer.request))
    return of_generated(session, generated, answer.request, nodes=nodes)


def input_hashes(session: Session, request: Request) -> dict[str, str]:
    declared = [info for info in session.get_inputs() if info.name in request.inputs]
    summaries = input_summaries(session, request.inputs, declared)
    return {name: text_hash(text) for name, text in summaries.items()}


def of_generated(
    session: Session, generated: Generated, request: Request, *, nodes: bool
) -> Receipt:
    """The tokens are not checked."""
    # Version 1 does not say why a text ended. Any text ends so, if no more tokens are asked for.
    ending = generated.ending or Ending(len(generated.tokens), (), "length")
    members = {"generation": generated._replace(ending=ending).encode()}
    if not nodes:
        return issued(session, None, **members)
    work = ReceiptedRun(session, replay_batches(session, generated, request), nodes=True)
    deque(work.pieces(), maxlen=0)
    return work.receipt(**members)


def replay_batches(session: Session, generated: Generated, request: Request) -> Batches:
    """The one run on all tokens, whose nodes a generation's receipt may hold."""
    return Batches(session, Decoder(session).replay_feed(request, generated.tokens))
