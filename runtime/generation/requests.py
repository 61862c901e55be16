"""All that decides a generation besides the model, and the answer that its tokens make."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from fixtensor.fixedpoint.public import public
from fixtensor.runtime.generation.sampling import Sampling
from fixtensor.runtime.generation.tokenizer import Tokenizer, last_spoken, token_bytes

FinishReason: TypeAlias = Literal["stop", "length"]


@public("fixtensor.results")
@dataclass(frozen=True)
class Transcript:
    """A generation in words. It has neither messages nor a prompt if it was given ids."""

    messages: tuple[Mapping[str, str], ...] | None
    """The conversation that the text answers."""
    prompt: str | None
    """Or else the text that it continues."""
    text: str
    """What was generated, without an end token or a stop string."""
    stop: tuple[str, ...]
    """The strings that end the text."""
    tokenizer: str
    """The SHA-256 of tokenizer.json."""
    template: str | None
    """That of the chat template, if there are messages."""


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    sampling: Sampling
    max_tokens: int
    end_tokens: tuple[int, ...] = ()
    decoder_prompt: tuple[int, ...] = ()
    """What the decoder starts from, if the prompt goes to an encoder."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """An encoder's other inputs, such as Whisper's features."""
    tokenizer: Tokenizer | None = None
    transcript: Transcript | None = None
    """Given with the tokenizer. Its text is ignored."""

    @property
    def start(self) -> tuple[int, ...]:
        """The tokens that the generated ones follow."""
        return self.decoder_prompt or self.prompt


class Answer:
    """Takes tokens one by one, and keeps their text, and why it has ended."""

    def __init__(self, request: Request) -> None:
        self.request, self.tokens, self.text = request, list[int](), ""
        self.finish_reason: FinishReason | None = None if request.max_tokens else "length"
        self.before: list[int] = []
        """The last token that is part of the text, if any."""
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""  # what may yet become a stop string
        transcript = request.transcript
        self._stops = transcript.stop if transcript else ()
        if request.tokenizer and transcript and transcript.messages is None:
            self.before = last_spoken(request.tokenizer, request.start)

    @property
    def transcript(self) -> Transcript | None:
        return self.request.transcript and replace(self.request.transcript, text=self.text)

    @property
    def characters(self) -> int:
        """Those so far, with any that are held back."""
        return len(self.text) + len(self._held)

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if token in self.request.end_tokens:
            self._write(b"", "stop")
            return
        piece = b""
        if tokenizer := self.request.tokenizer:
            piece = token_bytes(tokenizer, token, self.before)
            self.before = last_spoken(tokenizer, [*self.before, token])
        self._write(piece, "length" if len(self.tokens) == self.request.max_tokens else None)

    def cut_short(self) -> None:
        """End here, as if no more tokens had been asked for."""
        self.request = replace(self.request, max_tokens=len(self.tokens))
        self._write(b"", "length")

    def _write(self, piece: bytes, reason: FinishReason | None) -> None:
        text = self._held + self._characters.decode(piece, final=reason is not None)
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            end, reason = min(found), "stop"
        else:
            end = len(text) if reason else self._settled(text)
        self.text, self._held, self.finish_reason = self.text + text[:end], text[end:], reason

    def _settled(self, text: str) -> int:
        """Count the characters at which no stop string can begin."""
        starts = (n for n in range(len(text)) for stop in self._stops if stop.startswith(text[n:]))
        return next(starts, len(text))


class Recomputed(NamedTuple):
    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    """Those that were given, up to the one that ends the text."""
    text: str
    finish_reason: FinishReason | None


def recomputed(request: Request, tokens: Sequence[int]) -> Recomputed:
    """Work out all that follows from a request's words and its tokens, with no model.

    A claim is true if it has this prompt, these tokens, this text and this reason, and if the
    tokenizer has the transcript's hashes.
    """
    if request.tokenizer and (transcript := request.transcript):
        words = transcript.prompt if transcript.messages is None else transcript.messages
        if words is not None:
            request = replace(request, prompt=tuple(request.tokenizer.encode(words)))
    answer = Answer(request)
    for token in tokens:
        if not answer.finish_reason:
            answer.add(token)
    return Recomputed(request.prompt, tuple(answer.tokens), answer.text, answer.finish_reason)
