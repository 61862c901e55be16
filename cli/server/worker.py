"""The one thread that runs a language model, for all requests."""

import contextvars
import threading
from collections.abc import Callable
from queue import SimpleQueue

from fixtensor.runtime.generation.continuation import Continuation
from fixtensor.runtime.generation.scheduler import Scheduler


class Worker:
    """It keeps the limits that are in force when it is made. Any thread may call its methods."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._orders: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._listeners: dict[Continuation, Callable[[], None]] = {}
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=[self._work])
        self._thread.start()

    def add(self, continuation: Continuation, listener: Callable[[], None]) -> None:
        """The listener is called on the worker's thread, after each of the request's steps."""

        def order() -> None:
            self._listeners[continuation] = listener
            self.scheduler.add(continuation)

        self._orders.put(order)

    def remove(self, continuation: Continuation) -> None:
        self._orders.put(lambda: self._drop(continuation))

    def close(self) -> None:
        self._orders.put(None)
        self._thread.join()

    def _drop(self, continuation: Continuation) -> None:
        self._listeners.pop(continuation, None)
        self.scheduler.remove(continuation)

    def _work(self) -> None:
        while True:
            try:
                while not (self._orders.empty() and len(self.scheduler)):
                    if (order := self._orders.get()) is None:
                        return
                    order()
                for each in self.scheduler.step():
                    self._listeners[each]()
            except Exception as error:  # of no one request; were the thread to end, all would hang
                for each, listener in list(self._listeners.items()):
                    each.error = each.error or error
                    self._drop(each)
                    listener()
