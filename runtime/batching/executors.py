"""Runs a session on a stream of batches, here or on the workers of an executor."""

import functools
import os
import pickle
import uuid
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import asdict, dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.limits import Limits, current_limits, limits
from fixtensor.runtime.batching.runnable import Runnable
from fixtensor.runtime.batching.splitting import Batches, Feed
from fixtensor.runtime.binding.bound_node import Value

Outputs = list[Value]

# Tasks name their session by a key, so that a process that has it need not be sent it again.
_keys: WeakKeyDictionary[Runnable, str] = WeakKeyDictionary()
_sessions: WeakValueDictionary[str, Runnable] = WeakValueDictionary()
_received: deque[Runnable] = deque(maxlen=4)  # keeps a worker's latest sessions alive


def run_batches(
    session: Runnable,
    input_feed: Feed | Iterable[Feed],
    *,
    batch_size: int | None = None,
    executor: Executor | None = None,
) -> Iterator[Outputs]:
    """Yield what `session.run` gives for each batch, in order.

    One feed is cut into batches as `Batches` describes. An iterable holds a batch an item, and is
    read only a little ahead of the results.
    """
    feeds = (
        Batches(session, input_feed, batch_size) if isinstance(input_feed, Mapping) else input_feed
    )
    return (outputs for _, outputs in answered(session, feeds, executor))


def answered(
    session: Runnable, feeds: Iterable[Feed], executor: Executor | None = None
) -> Iterator[tuple[Feed, Outputs]]:
    """Each feed with its outputs. An error names the batch in which it arose."""
    if executor is None:
        results = ((feed, _attempt(session, feed)) for feed in feeds)
    else:
        results = _Dispatcher(session, executor).results(feeds)
    try:
        for batch, (feed, result) in enumerate(results):
            if isinstance(result, FixtensorError):
                raise in_batch(result, feeds, batch)
            yield feed, result
    finally:
        results.close()


def in_batch(error: FixtensorError, feeds: Iterable[Feed], batch: int) -> FixtensorError:
    """Say where in the whole input an error lies, as its own indices count from the batch."""
    if not isinstance(feeds, Batches):
        error.locate(f"batch {batch}")
    elif len(feeds) > 1:
        rows = feeds.span(batch)
        error.locate(f"row {rows[0]}" if len(rows) == 1 else f"rows {rows[0]} to {rows[-1]}")
    return error


def _attempt(session: Runnable, feed: Feed) -> Outputs | FixtensorError:
    try:
        return session.run(None, feed)
    except FixtensorError as error:
        return error


def session_key(session: Runnable) -> str:
    key = _keys.setdefault(session, uuid.uuid4().hex)
    _sessions[key] = session
    return key


def receive(key: str, pickled: bytes, bounds: Limits) -> Runnable:
    """Build, in a worker, the session that the caller's process pickled."""
    if (session := _sessions.get(key)) is None:
        with limits(**asdict(bounds)):
            session = _sessions[key] = pickle.loads(pickled)
        _received.append(session)
    return session


def _work(
    key: str, pickled: bytes | None, bounds: Limits, feed: Feed
) -> Outputs | FixtensorError | None:
    """One task. None asks for it to be sent again with the session."""
    session = _sessions.get(key) if pickled is None else receive(key, pickled, bounds)
    with limits(**asdict(bounds)):
        return None if session is None else _attempt(session, feed)


@dataclass
class _Task:
    feed: Feed
    future: Future[Outputs | FixtensorError | None]


class _Dispatcher:
    """Keeps an executor's workers busy, with no more tasks in flight than that takes."""

    def __init__(self, session: Runnable, executor: Executor) -> None:
        self._session, self._executor = session, executor
        self._tasks: deque[_Task] = deque()
        # Executors have no public size, but the standard ones and their imitators agree on this.
        self._window = 2 * (getattr(executor, "_max_workers", None) or os.cpu_count() or 1)

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self._session)

    def results(
        self, feeds: Iterable[Feed]
    ) -> Generator[tuple[Feed, Outputs | FixtensorError], None, None]:
        try:
            for feed in feeds:
                self._tasks.append(_Task(feed, self._submit(feed, None)))
                if len(self._tasks) >= self._window:
                    yield self._oldest()
            while self._tasks:
                yield self._oldest()
        finally:
            for task in self._tasks:
                task.future.cancel()

    def _submit(self, feed: Feed, pickled: bytes | None) -> Future[Outputs | FixtensorError | None]:
        key = session_key(self._session)
        return self._executor.submit(functools.partial(_work, key, pickled, current_limits(), feed))

    def _oldest(self) -> tuple[Feed, Outputs | FixtensorError]:
        while (result := self._tasks[0].future.result()) is None:
            for task in self._tasks:
                if task.future.done() and task.future.result() is None:
                    task.future = self._submit(task.feed, self._pickled)
        return self._tasks.popleft().feed, result
