"""Sequences of different lengths that take each step together, with their caches side by side."""

from collections.abc import Hashable, Mapping
from typing import Generic, Literal, TypeAlias, TypeVar

import numpy as np

from fixtensor.engine.caches import Prefix
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import common_arrays
from fixtensor.fixedpoint.sizes.expressions import with_room
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.states import Cache, along
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import AnyTensor, wrap

Side: TypeAlias = Literal["left", "right"]
Key = TypeVar("Key", bound=Hashable)

_WASTE = 1 / 4  # the share of rows or of columns that may be idle before the caches are packed anew


class Batch(Generic[Key]):
    """Shorter sequences are padded on one side.

    To pack the caches takes longer than a step. So a sequence that leaves only vacates its row,
    and the next to come is written into that.
    """

    def __init__(self, decoder: Decoder, side: Side) -> None:
        self._decoder, self._side = decoder, side
        self._tensors: Mapping[str, AnyTensor] = {}
        self._rows: list[Key | None] = []
        self._arrivals: dict[Key, Cache] = {}
        self.lengths: dict[Key, int] = {}
        """The tokens in each member's cache."""
        self.width = 0
        """The tokens in each row, with its padding."""

    def add(self, key: Key, cache: Cache) -> None:
        """Take over a cache, which nobody else may hold."""
        self._arrivals[key], self.lengths[key] = cache, cache.length

    def remove(self, key: Key) -> Cache:
        """Return a view of a member's cache, which holds until the next step."""
        cache = self._cache_of(key)
        del self.lengths[key]
        if self._arrivals.pop(key, None) is None:
            self._rows[self._rows.index(key)] = None
        return cache

    def step(self, tokens: Mapping[Key, int]) -> dict[Key, AnyTensor]:
        """Append a token to each member, and return the logits after it."""
        self._seat_arrivals()
        rows, columns = self._rows, np.arange(self.width + 1)
        ids = np.array([0 if key is None else tokens[key] for key in rows])
        lengths = np.array([0 if key is None else self.lengths[key] for key in rows])
        mask = (columns[::-1] if self._side == "left" else columns) <= lengths[:, None]
        logits, self._tensors = self._decoder.step(ids, lengths, mask, self._tensors)
        self.width += 1
        self.lengths = {key: length + 1 for key, length in self.lengths.items()}
        return {key: logits[row] for row, key in enumerate(rows) if key is not None}

    def _cache_of(self, key: Key) -> Cache:
        if key in self._arrivals:
            return self._arrivals[key]
        row, length = self._rows.index(key), self.lengths[key]
        if len(self._rows) == 1 and length == self.width:
            return Cache(self._tensors, length)
        places = {name: self._place(name, row, length, self.width) for name in self._tensors}
        return Cache({name: x[places[name]] for name, x in self._tensors.items()}, length)

    def _place(self, name: str, row: int, length: int, width: int) -> tuple[slice, ...]:
        start = width - length if self._side == "left" else 0
        span = along(self._decoder.states[name].token_axis, start, start + length)
        return slice(row, row + 1), *span[1:]

    def _seat_arrivals(self) -> None:
        for key, cache in list(self._arrivals.items()):
            if None in self._rows and self._fits(cache):
                self._write(row := self._rows.index(None), cache)
                self._rows[row] = key
                del self._arrivals[key]
        has_idle_rows = len(self.lengths) < (1 - _WASTE) * len(self._rows)
        if (
            self._arrivals
            or has_idle_rows
            or max(self.lengths.values()) < (1 - _WASTE) * self.width
        ):
            self._pack()

    def _fits(self, cache: Cache) -> bool:
        """Whether it can be written in place: to arrays that are ours, within their bounds."""
        pairs = ((integers(x), integers(cache.tensors[name])) for name, x in self._tensors.items())
        return cache.length <= self.width and all(
            isinstance(held, Prefix)
            and (new.bits <= held.bits or Integers.measured(new.array).bits <= held.bits)
            for held, new in pairs
        )

    def _write(self, row: int, cache: Cache) -> None:
        for name, tensor in self._tensors.items():
            array, place = integers(tensor).array, self._place(name, row, cache.length, self.width)
            array[row] = np.zeros((), array.dtype)  # padding is zeros, as in the trials of it
            array[place] = integers(cache.tensors[name]).stored_as(array.dtype)

    def _pack(self) -> None:
        caches, width = list(map(self._cache_of, self.lengths)), max(self.lengths.values())
        first = caches[0].tensors
        tensors = first if len(caches) == 1 else {x: self._packed(x, caches, width) for x in first}
        self._tensors, self._rows, self._arrivals, self.width = tensors, [*self.lengths], {}, width

    def _packed(self, name: str, caches: list[Cache], width: int) -> AnyTensor:
        arrays, bits = common_arrays([integers(cache.tensors[name]) for cache in caches])
        axis, shape = self._decoder.states[name].token_axis, [len(caches), *arrays[0].shape[1:]]
        if axis is not None:
            shape[axis] = int(with_room(width + 1))  # type: ignore[arg-type]
        room = np.zeros(shape, arrays[0].dtype)
        for row, (cache, array) in enumerate(zip(caches, arrays, strict=True)):
            room[self._place(name, row, cache.length, width)] = array
        return wrap(
            element(caches[0].tensors[name]), Prefix(room[along(axis, 0, width)], bits, room)
        )
