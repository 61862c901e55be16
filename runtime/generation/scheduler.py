"""Continuous batching: requests come and go between steps, and none affects another's bits."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fixtensor.fixedpoint.errors import InvalidIndexError, located
from fixtensor.runtime.generation.batch import Batch
from fixtensor.runtime.generation.continuation import Continuation
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.prefixes import Prefixes
from fixtensor.runtime.generation.sharing import Sharing
from fixtensor.runtime.generation.states import Cache

ROWS, PREFIX_BYTES = 16, 2**29
_PROMPT_TOKENS = 256  # that are run between two steps of the batches
_MOST_PADDING = 2048  # tokens in a batch; more would take longer than a pass over the weights


class Scheduler:
    """Runs up to `rows` requests at once, and the others in turn. Threads take its `lock`.

    A prompt is run alone, from the longest prefix that is known. Then its request joins a batch.
    With no `sharing`, each prompt is run whole and each request stays alone.
    """

    def __init__(
        self,
        decoder: Decoder,
        sharing: Sharing | None = None,
        rows: int = ROWS,
        prefix_bytes: int = PREFIX_BYTES,
    ) -> None:
        self.decoder, self._sharing, self._rows = decoder, sharing, rows
        self._prefixes = Prefixes(decoder.states, prefix_bytes)
        self._waiting, self._running = deque[Continuation](), list[Continuation]()
        self._batches: list[Batch[Continuation]] = []
        self.lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._running)

    def add(self, continuation: Continuation) -> None:
        self._waiting.append(continuation)

    def remove(self, continuation: Continuation) -> None:
        """Free a request's place, if it still has one."""
        if continuation in self._waiting:
            self._waiting.remove(continuation)
        elif continuation in self._running:
            self._running.remove(continuation)
            batch, cache, continuation.cache = (
                self._batch_of(continuation),
                continuation.cache,
                Cache(),
            )
            if batch:
                cache = batch.remove(continuation)
                self._batches = [other for other in self._batches if other.lengths]
            self._remember(continuation, cache)

    def step(self) -> list[Continuation]:
        """Take each running request a token further, or part of its prompt. Return those."""
        while self._waiting and len(self._running) < self._rows:
            self._running.append(self._waiting.popleft())
        running = list(self._running)
        try:
            for batch in list(self._batches):
                self._step_together(batch)
            budget = _PROMPT_TOKENS
            for each in running:
                if not (each.is_over or self._batch_of(each)):
                    budget -= self._step_alone(each, budget)
        except BaseException:  # an interrupt may have come between a cache and its token
            self._batches = []
            for each in running:
                each.cache = Cache()
            raise
        for each in running:
            if each.is_over:
                self.remove(each)
        return running

    def _step_together(self, batch: Batch[Continuation]) -> None:
        """If the batch cannot go on, its members are left to go alone, and to fail alone."""
        if self._sharing and self._sharing.can_batch(max(batch.width, *batch.lengths.values()) + 1):
            with suppress(Exception):
                tokens = {each: each.answer.tokens[-1] for each in batch.lengths}
                for each, logits in batch.step(tokens).items():
                    with _failing(each):
                        each.take(logits)
                return
        self._batches.remove(batch)
        for each in list(batch.lengths):
            each.cache = batch.remove(each)

    def _step_alone(self, each: Continuation, budget: int) -> int:
        """Run a request's next token; or some of its prompt, and then return how much."""
        sequence, prompt = each.sequence, len(each.request.start)
        is_prompt = bool(self.decoder.states) and each.cache.length < prompt
        if is_prompt and budget <= 0:
            return 0
        stop = max(prompt, each.cache.length + 1) if self.decoder.states else len(sequence)
        if is_prompt and self._sharing and self._sharing.can_split(prompt):
            known = self._prefixes.longest(sequence[: prompt - 1])
            each.cache = max(each.cache, known, key=lambda cache: cache.length)
            stop = min(prompt, each.cache.length + _PROMPT_TOKENS)
        count = stop - each.cache.length
        with _failing(each):
            try:
                logits, each.cache = self.decoder.run(sequence[:stop], each.cache, each.request)
            except InvalidIndexError:
                if not self._is_context_full(each):
                    raise
                each.answer.cut_short()
                return 0
            if stop == len(sequence):
                each.take(logits)
                if is_prompt:
                    self._remember(each, each.cache)
                self._seat(each)
        return count * is_prompt

    def _is_context_full(self, each: Continuation) -> bool:
        """Say whether an index was out of bounds for the last token's position, and not its id."""
        if each.answer.tokens:
            self.decoder.run(each.answer.tokens[-1:], Cache(), each.request)
        return bool(each.answer.tokens)

    def _seat(self, each: Continuation) -> None:
        sharing, length = self._sharing, each.cache.length
        if each.is_over or not (sharing and sharing.side and sharing.can_batch(length + 1)):
            return
        batch = next((x for x in self._batches if _padding(x, length) <= _MOST_PADDING), None)
        if batch is None:
            self._batches.append(batch := Batch(self.decoder, sharing.side))
        batch.add(each, each.cache)
        each.cache = Cache()

    def _batch_of(self, each: Continuation) -> Batch[Continuation] | None:
        return next((batch for batch in self._batches if each in batch.lengths), None)

    def _remember(self, each: Continuation, cache: Cache) -> None:
        if cache.length and self._sharing and self._sharing.can_split(cache.length):
            with suppress(MemoryError):  # no answer needs it
                self._prefixes.keep(each.sequence, cache)


@contextmanager
def _failing(continuation: Continuation) -> Iterator[None]:
    """End one request with any error, and let the others go on."""
    try:
        with located(f"token {len(continuation.answer.tokens)}"):
            yield
    except Exception as error:
        continuation.error = error


def _padding(batch: Batch[Continuation], length: int) -> int:
    """Count the padding that a batch would have with one more member."""
    lengths = [*batch.lengths.values(), length]
    return max(lengths) * len(lengths) - sum(lengths)
