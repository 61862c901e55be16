"""The inputs and outputs of a decoder-only language model, by the names that Optimum gives them."""

from collections.abc import Mapping, Sequence

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor

_PAST, _PRESENT = "past_key_values", "present"
_SEQUENCE_INPUTS = ("input_ids", "attention_mask", "position_ids", "use_cache_branch")
_REMEDY = "generation needs a decoder-only model with Optimum's input and output names"


class Decoder:
    def __init__(self, session: Session) -> None:
        inputs = {info.name: info for info in session.get_inputs()}
        self._output_names = [info.name for info in session.get_outputs()]
        self._session, self._input_names = session, list(inputs)
        self._presents = {
            name: _PRESENT + name.removeprefix(_PAST) for name in inputs if name.startswith(_PAST)
        }
        if "input_ids" not in inputs:
            raise UnsupportedError(f"the model has no input 'input_ids'; {_REMEDY}")
        for name in inputs:
            if name not in _SEQUENCE_INPUTS and name not in self._presents:
                raise UnsupportedError(f"the model takes the input {name!r}; {_REMEDY}")
        for name in ("logits", *self._presents.values()):
            if name not in self._output_names:
                raise UnsupportedError(f"the model has no output {name!r}; {_REMEDY}")
        self._empty_cache = {name: _empty_cache(inputs[name]) for name in self._presents}

    def feed(
        self, tokens: Sequence[int], cached: int = 0, cache: Mapping[str, Value] | None = None
    ) -> dict[str, Value]:
        """The inputs for these tokens, of which the first `cached` are in the cache."""
        feed = {
            "input_ids": np.array([tokens[cached:]], np.int64),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(cached, len(tokens))[None],
            "use_cache_branch": np.array([cached > 0]),
            **(cache or self._empty_cache),
        }
        return {name: feed[name] for name in self._input_names}

    def run(
        self, tokens: Sequence[int], cached: int, cache: Mapping[str, Value]
    ) -> tuple[AnyTensor, dict[str, Value]]:
        """The logits after the last token, and the cache of all. A model may have no cache."""
        results = self._session.run(None, self.feed(tokens, cached if cache else 0, cache))
        outputs = dict(zip(self._output_names, results, strict=True))
        return logit_rows(outputs)[-1], {past: outputs[now] for past, now in self._presents.items()}


def logit_rows(outputs: Mapping[str, Value]) -> AnyTensor:
    logits: AnyTensor = outputs["logits"]
    shape = getattr(logits, "shape", ())
    if len(shape) != 3 or 0 in shape:
        raise InvalidValueError(f"'logits' is not [batch, tokens, vocabulary]; {_REMEDY}")
    return logits[0]


def _empty_cache(info: ValueInfo) -> Array:
    """One sequence and no tokens. The one open axis after the batch's counts the tokens."""
    batch, *sizes = info.shape or [1]
    if sum(not isinstance(size, int) for size in sizes) != 1:
        raise UnsupportedError(
            f"the cache {info.name!r} is declared as {info.shape}, so its empty shape is unknown; "
            "export the model with only the batch and the number of past tokens left open"
        )
    rest = [size if isinstance(size, int) else 0 for size in sizes]
    return np.zeros([batch if isinstance(batch, int) else 1, *rest], np.float32)
