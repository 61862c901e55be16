"""Keeps the caches of recent texts, so that a prompt need not be run as far as it repeats one."""

import os
from collections.abc import Mapping

from fixtensor.runtime.generation.states import Cache, State

_MOST_TEXTS = 256  # each is compared with every prompt


class Prefixes:
    """The one that was used longest ago goes first, once they take more than `budget` bytes."""

    def __init__(self, states: Mapping[str, State], budget: int) -> None:
        self._states, self._budget = states, budget
        self._can_cut = all(state.token_axis is not None for state in states.values())
        self._caches: dict[tuple[int, ...], Cache] = {}
        self._size = 0

    def longest(self, tokens: tuple[int, ...]) -> Cache:
        """Return the cache of as many of the first tokens as are known."""
        shared = {text: self._shared(text, tokens) for text in self._caches}
        text = max(shared, key=shared.__getitem__, default=())
        if not shared.get(text):
            return Cache()
        self._caches[text] = cache = self._caches.pop(text)
        return cache.cut(self._states, shared[text])

    def keep(self, tokens: tuple[int, ...], cache: Cache) -> None:
        text = tokens[: cache.length]
        if cache.size > self._budget or self.longest(text).length == len(text):
            return
        for other in list(self._caches) if self._can_cut else ():
            if other == text[: len(other)]:
                self._drop(other)
        self._caches[text], self._size = cache.copy(), self._size + cache.size
        while self._size > self._budget or len(self._caches) > _MOST_TEXTS:
            self._drop(next(iter(self._caches)))

    def _shared(self, text: tuple[int, ...], tokens: tuple[int, ...]) -> int:
        count = len(os.path.commonprefix([text, tokens]))  # noqa: RUF071
        return count if self._can_cut or count == len(text) else 0

    def _drop(self, text: tuple[int, ...]) -> None:
        self._size -= self._caches.pop(text).size
