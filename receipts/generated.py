"""The member `generation` of a receipt."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, get_args

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.generation.requests import Answer, FinishReason, Request, Transcript
from fixtensor.runtime.generation.sampling import Sampling, token_ids, whole_number
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.vectors.folder.encoding import member, optional, sha256_member

IN_VERSION_1 = ("temperature", "top_k", "top_p", "seed", "prompt", "tokens")


class Ending(NamedTuple):
    max_tokens: int
    end_tokens: tuple[int, ...]
    finish_reason: FinishReason | None
    """None if the text had not ended."""


class Generated(NamedTuple):
    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    sampling: Sampling
    ending: Ending | None = None
    """Version 1 has none, nor anything below."""
    transcript: Transcript | None = None
    decoder_prompt: tuple[int, ...] = ()
    inputs: Mapping[str, str] = {}
    """The hash of each of an encoder's inputs that are no tokens."""

    @classmethod
    def of(cls, answer: Answer, inputs: Mapping[str, str]) -> Generated:
        asked, tokens = answer.request, tuple(answer.tokens)
        ending = Ending(asked.max_tokens, asked.end_tokens, answer.finish_reason)
        rest = answer.transcript, asked.decoder_prompt, inputs
        return cls(asked.prompt, tokens, asked.sampling, ending, *rest)

    def request(self, **given: Any) -> Request:
        """What was asked, once it is `given` the `inputs` or the `tokenizer` that it needs."""
        limit, ends, _ = self.ending or (len(self.tokens), (), None)
        return Request(self.prompt, self.sampling, limit, ends, self.decoder_prompt, **given)

    def encode(self) -> Json:
        settings = asdict(self.sampling)
        document = settings | {name: str(settings[name]) for name in ("temperature", "top_p")}
        document |= {"prompt": list(self.prompt), "tokens": list(self.tokens)}
        if self.ending:
            document |= self.ending._asdict() | {"end_tokens": list(self.ending.end_tokens)}
        others = {
            "transcript": self.transcript and _encode_transcript(self.transcript),
            "decoder_prompt": list(self.decoder_prompt),
            "inputs": dict(self.inputs),
        }
        return document | {key: value for key, value in others.items() if value}

    @classmethod
    def decode(cls, document: Json, version: int) -> Generated:
        prompt, tokens = _ids(document, "prompt"), _ids(document, "tokens")
        if not (prompt and tokens):
            raise InvalidValueError("a generation has a prompt and at least one token")
        kinds: dict[str, type] = {"temperature": str, "top_k": int, "top_p": str, "seed": int}
        sampling = Sampling.of(**{key: member(document, key, kind) for key, kind in kinds.items()})
        if version == 1:
            return cls(prompt, tokens, sampling)
        if (reason := document.get("finish_reason")) not in (None, *get_args(FinishReason)):
            raise InvalidValueError("'finish_reason' is no reason that a text ends for")
        limit = whole_number("max_tokens", member(document, "max_tokens", int))
        words, inputs = (optional(document, key, dict) for key in ("transcript", "inputs"))
        return cls(
            prompt,
            tokens,
            sampling,
            Ending(limit, _ids(document, "end_tokens"), reason),
            None if words is None else _decode_transcript(words),
            _ids(document, "decoder_prompt") if "decoder_prompt" in document else (),
            {name: sha256_member(inputs, name) for name in inputs or ()},
        )


def _ids(document: Json, key: str) -> tuple[int, ...]:
    return token_ids(key, member(document, key, list))


def _encode_transcript(transcript: Transcript) -> Json:
    messages = transcript.messages and list(map(dict, transcript.messages))
    document = vars(transcript) | {"messages": messages, "stop": list(transcript.stop)}
    return {key: value for key, value in document.items() if value is not None}


def _decode_transcript(document: Json) -> Transcript:
    messages, prompt = optional(document, "messages", list), optional(document, "prompt", str)
    if messages is not None and not (messages and prompt is None and all(map(_is_turn, messages))):
        raise InvalidValueError("a transcript has a prompt, or messages with a role and a content")
    if not all(isinstance(x, str) and x for x in member(document, "stop", list)):
        raise InvalidValueError("'stop' is not an array of strings")
    return Transcript(
        tuple(map(dict, messages)) if messages else None,
        prompt,
        member(document, "text", str),
        tuple(document["stop"]),
        sha256_member(document, "tokenizer"),
        sha256_member(document, "template") if messages else None,
    )


def _is_turn(message: Json) -> bool:
    is_whole = isinstance(message, dict) and message.keys() >= {"role", "content"}
    return is_whole and all(isinstance(value, str) for value in message.values())
