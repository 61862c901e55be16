"""Tries whether a model's sequences can share work, with no change to a bit.

They cannot where a model looks beyond a token's own past: where it takes a quantisation scale from
a whole tensor, counts positions by the padded length, or changes its rotations for long texts.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, FixtensorError
from fixtensor.fixedpoint.formulas.settings import current_engine, forced_engine
from fixtensor.runtime.generation.batch import Batch, Side
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.states import Cache
from fixtensor.tensor.tensor import AnyTensor

_SIDES: tuple[Side, ...] = ("left", "right")
_SHORTEST = 8  # the tokens in a trial
_FEW = 2
_TRIED_IDS = 1000  # logits may have more columns than there are embeddings


class Sharing:
    """Each trial is made when it is first needed. `context` is the longest that a text can be."""

    def __init__(self, decoder: Decoder, context: int | None) -> None:
        self._decoder, self._context = decoder, context
        self._tried: dict[int, bool] = {}

    @cached_property
    def side(self) -> Side | None:
        """Where the model takes padding, if it does."""
        sides = _SIDES if self._decoder.takes_padding else ()
        return next((x for x in sides if _holds(self._is_batch_alike, x, _SHORTEST)), None)

    def can_batch(self, length: int) -> bool:
        """Whether rows of so many tokens can take a step together."""
        if self.side is None or length > (self._context or length):
            return False
        reach = 1 << (length - 1).bit_length()
        reach = max(min(reach, self._context or reach), _SHORTEST)
        if reach not in self._tried:
            self._tried[reach] = _holds(self._is_batch_alike, self.side, reach)
        return self._tried[reach]

    def can_split(self, length: int) -> bool:
        """Whether a prompt of so many tokens can be run in parts."""
        return self.can_batch(length) and self._is_causal

    def warm_up(self) -> None:
        """Make the first trials now, and compile their plans: they have the shapes of real work."""
        with forced_engine("compiled") if current_engine() == "automatic" else nullcontext():
            self.can_split(_SHORTEST)

    @cached_property
    def _is_causal(self) -> bool:
        return _holds(self._are_parts_alike)

    @cached_property
    def _tokens(self) -> list[int]:
        count = min(len(self._decoder.run([0] * _FEW, Cache())[0]), _TRIED_IDS)
        return [(n * n * 7919 + n + 1) % count for n in range(_SHORTEST)]

    def _are_parts_alike(self) -> bool:
        wanted, whole = self._decoder.run(self._tokens, Cache())
        cache = Cache()
        for stop in (_FEW, _FEW + 1, _SHORTEST):
            logits, cache = self._decoder.run(self._tokens[:stop], cache)
        return _are_identical([logits, *cache.tensors.values()], [wanted, *whole.tensors.values()])

    def _is_batch_alike(self, side: Side, reach: int) -> bool:
        """Run a short sequence beside one that is as long as `reach`, and each alone."""
        tokens, states = self._tokens, self._decoder.states
        _, short = self._decoder.run(tokens[-_FEW:], Cache())
        _, long = self._decoder.run(tokens[:-1], Cache())
        tensors = {
            name: x
            if (axis := states[name].token_axis) is None
            else moves.pad_end(x, axis, reach - 1)
            for name, x in long.tensors.items()
        }
        caches, batch = [short, Cache(tensors, reach - 1)], Batch[int](self._decoder, side)
        for row, cache in enumerate(caches):
            batch.add(row, cache)
        for row, logits in batch.step(dict(enumerate(tokens[:_FEW]))).items():
            wanted, alone = self._decoder.run([tokens[row]] * (caches[row].length + 1), caches[row])
            found = [logits, *batch.remove(row).tensors.values()]
            if not _are_identical(found, [wanted, *alone.tensors.values()]):
                return False
        return True


def _holds(trial: Callable[..., bool], *arguments: object) -> bool:
    try:
        return trial(*arguments)
    except (FixtensorError, *FOREIGN_ERRORS):  # as where the batch's size is fixed at 1
        return False


def _are_identical(found: Sequence[AnyTensor], wanted: Sequence[AnyTensor]) -> bool:
    return all(a.identical(b) for a, b in zip(found, wanted, strict=True))
