"""Feeds a language model, by the names that Optimum and its followers give its inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.generation.requests import Request
from fixtensor.runtime.generation.states import PAST, Cache, State, present_of, states_of
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor

_KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")
_OF_DECODER = ("input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch")
_ENCODER_IDS, _ENCODER_MASK, _FEATURES = (
    "encoder_input_ids",
    "encoder_attention_mask",
    "input_features",
)
_REMEDY = "generation needs a language model with Optimum's input and output names"


class Decoder:
    """A decoder-only model, or an encoder and a decoder in one."""

    def __init__(self, session: Session) -> None:
        inputs = {info.name: info for info in session.get_inputs()}
        self.session, self._output_names = session, [info.name for info in session.get_outputs()]
        pasts = [info for name, info in inputs.items() if name.startswith(PAST)]
        has_prefix = "decoder_input_ids" in inputs
        self._roles = {
            _role(name, has_prefix): x for name, x in inputs.items() if not name.startswith(PAST)
        }
        if "input_ids" not in self._roles:
            raise UnsupportedError(f"the model has no input 'input_ids'; {_REMEDY}")
        known = (*_OF_DECODER, *_KEPT_LOGITS, _ENCODER_IDS, _ENCODER_MASK, _FEATURES)
        for role, info in self._roles.items():
            if role == "encoder_hidden_states":
                raise UnsupportedError("this is only a decoder; give the folder with its encoder")
            if role not in known:
                raise UnsupportedError(f"the model takes the input {info.name!r}; {_REMEDY}")
        for name in ("logits", *(present_of(info.name) for info in pasts)):
            if name not in self._output_names:
                raise UnsupportedError(f"the model has no output {name!r}; {_REMEDY}")
        self.encodes_prompt = _ENCODER_IDS in self._roles
        self.other_inputs = [inputs[_FEATURES]] if _FEATURES in inputs else []
        """Those that a request must bring."""
        self.states: Mapping[str, State] = {}
        one_token = self._feed(np.zeros((1, 1)), np.zeros(1), np.ones((1, 1)), {}, 1)
        self.states = states_of(session, pasts, one_token)
        self.takes_padding = bool(pasts) and "attention_mask" in self._roles
        self.takes_padding &= not (self.encodes_prompt or self.other_inputs)

    def run(
        self, tokens: Sequence[int], cache: Cache, request: Request | None = None
    ) -> tuple[AnyTensor, Cache]:
        """Return the logits after the last token, and the cache of all. A model may have none."""
        rows, cache = self.run_for_rows(tokens, cache, request, kept_logits=1)
        return rows[-1], cache

    def run_for_rows(
        self,
        tokens: Sequence[int],
        cache: Cache,
        request: Request | None,
        kept_logits: int | None = None,
    ) -> tuple[AnyTensor, Cache]:
        """As `run`, but with all rows of logits that the model gives."""
        outputs = self._outputs(self.feed(tokens, cache, request, kept_logits))
        tensors = {
            name: cache.tensors[name]
            if cache.length and state.is_encoders
            else outputs[state.present]
            for name, state in self.states.items()
        }
        return _logits(outputs)[0], Cache(tensors, len(tokens) if tensors else 0)

    def step(
        self, tokens: Array, positions: Array, mask: Array, tensors: Mapping[str, AnyTensor]
    ) -> tuple[AnyTensor, dict[str, AnyTensor]]:
        """Run one token of each of several sequences. Return their logits, and the new states."""
        outputs = self._outputs(self._feed(tokens[:, None], positions, mask, tensors, 1))
        presents = {name: outputs[state.present] for name, state in self.states.items()}
        return _logits(outputs)[:, -1], presents

    def replay_feed(self, request: Request, tokens: Sequence[int]) -> dict[str, Value]:
        """Return the inputs of the one run that gives the logits of all these generated tokens."""
        return self.feed((*request.start, *tokens[:-1]), Cache(), request)

    def feed(
        self,
        tokens: Sequence[int],
        cache: Cache = Cache(),  # noqa: B008 (it is a tuple)
        request: Request | None = None,
        kept_logits: int | None = None,
    ) -> dict[str, Value]:
        """Return the inputs for one sequence. An encoder takes its own from the request."""
        ids, mask = np.array([tokens[cache.length :]]), np.ones((1, len(tokens)))
        kept = kept_logits or len(tokens)
        return self._feed(ids, np.array([cache.length]), mask, cache.tensors, kept, request)

    def _feed(
        self,
        ids: Array,
        firsts: Array,
        mask: Array,
        tensors: Mapping[str, AnyTensor],
        kept_logits: int,
        request: Request | None = None,
    ) -> dict[str, Value]:
        count, total = ids.shape[1], mask.shape[1]
        prompt = request.prompt if request and self.encodes_prompt else ()
        values: dict[str, Any] = {
            "input_ids": ids,
            "attention_mask": mask,
            "position_ids": firsts[:, None] + np.arange(count),
            "cache_position": np.arange(total - count, total),
            "use_cache_branch": [bool(tensors)],
            **dict.fromkeys(_KEPT_LOGITS, np.array([kept_logits])),
            _ENCODER_IDS: [prompt],
            _ENCODER_MASK: [[1] * len(prompt)],
        }
        feed: dict[str, Value] = {}
        for role, info in self._roles.items():
            if role in values:
                array = np.asarray(values[role], bool if info.type == "tensor(bool)" else np.int64)
                feed[info.name] = array.reshape(()) if info.shape == [] else array
        states: Mapping[str, Value] = tensors
        states = states or {name: state.empty for name, state in self.states.items()}
        return {**feed, **states, **(request.inputs if request else {})}

    def _outputs(self, feed: Mapping[str, Value]) -> dict[str, Value]:
        return dict(zip(self._output_names, self.session.run(None, feed), strict=True))


def _logits(outputs: Mapping[str, Value]) -> AnyTensor:
    logits: AnyTensor = outputs["logits"]
    shape = getattr(logits, "shape", ())
    if len(shape) != 3 or 0 in shape:
        raise InvalidValueError(f"'logits' is not [batch, tokens, vocabulary]; {_REMEDY}")
    return logits


def _role(name: str, has_prefix: bool) -> str:
    """Where the decoder's inputs have a prefix, as in transformers, the encoder's have none."""
    if has_prefix and name in ("input_ids", "attention_mask"):
        return f"encoder_{name}"
    return name.removeprefix("decoder_")
