"""`generate`, and the iterators that it returns."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from fractions import Fraction
from functools import partial
from typing import Any, overload

from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.public import public
from fixtensor.runtime.generation.continuation import Continuation
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.prompts import (
    Prompt,
    completed,
    is_in_words,
    tokenizer_of,
    within_context,
)
from fixtensor.runtime.generation.requests import FinishReason, Request, Transcript
from fixtensor.runtime.generation.sampling import Sampling, token_ids, whole_number
from fixtensor.runtime.generation.scheduler import Scheduler
from fixtensor.runtime.generation.sharing import Sharing
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.sessions import Session


@public("fixtensor.results")
class Generation(Iterator[int]):
    """What `generate` returns. Each token is computed when it is asked for, or with another's."""

    def __init__(self, scheduler: Scheduler, continuation: Continuation) -> None:
        self.session, self.sampling = scheduler.decoder.session, continuation.request.sampling
        self._scheduler, self._continuation, self._taken = scheduler, continuation, 0

    @property
    def prompt(self) -> tuple[int, ...]:
        """The prompt's token ids."""
        return self._continuation.request.prompt

    @property
    def tokens(self) -> tuple[int, ...]:
        """Those generated so far."""
        return tuple(self._continuation.answer.tokens)

    @property
    def max_tokens(self) -> int:
        """The most that there can be, which is fewer than were asked for if the context is full."""
        return self._continuation.request.max_tokens

    @property
    def end_tokens(self) -> tuple[int, ...]:
        """The ids that end the text."""
        return self._continuation.request.end_tokens

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why it has ended: "stop" at an end token or a stop string, or "length". Else None."""
        return self._continuation.answer.finish_reason

    @property
    def transcript(self) -> Transcript | None:
        """The words so far. None without a tokenizer."""
        return self._continuation.answer.transcript

    def __next__(self) -> int:
        continuation = self._continuation
        with self._scheduler.lock:
            while self._taken == len(continuation.answer.tokens):
                if continuation.is_over:
                    raise continuation.error or StopIteration
                self._scheduler.step()
            self._taken += 1
            return continuation.answer.tokens[self._taken - 1]

    def pieces(self) -> Iterator[str]:
        """Generate to the end, and yield all the text as it becomes final.

        >>> import fixtensor as ft
        >>> list(ft.generate(ft.Session("chat-model"), "cad").pieces())
        ['c']
        """
        if self.transcript is None:
            raise InvalidValueError("ids have no text; give `generate` a text, or a tokenizer")
        answer, shown, is_going = self._continuation.answer, 0, True
        while is_going:
            is_going = next(self, None) is not None
            if piece := answer.text[shown:]:
                shown += len(piece)
                yield piece

    def __reduce__(self) -> tuple[Any, ...]:
        request, transcript = self._continuation.request, self.transcript
        words = transcript and (transcript.messages or transcript.prompt)
        begin = partial(
            generate,
            max_tokens=request.max_tokens,
            end_tokens=request.end_tokens,
            stop=transcript.stop if transcript else (),
            tokenizer=request.tokenizer,
            inputs=request.inputs,
            decoder_prompt=request.decoder_prompt,
            **asdict(self.sampling),
        )
        state = {"tokens": self.tokens, "taken": self._taken}
        return begin, (self.session, request.prompt if words is None else words), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Run the tokens through the model again, so that a pickle need hold no cache."""
        if "session" in state:  # a pickle of 0.1.0, which has not called `generate`
            limits = {"max_tokens": state["_max_tokens"], "end_tokens": state["_end_tokens"]}
            settings = limits | asdict(state["sampling"])
            vars(self).update(vars(generate(state["session"], state["prompt"], **settings)))
        each, self._taken = self._continuation, state.get("taken", len(state["tokens"]))
        for token in state["tokens"]:
            logits, each.cache = self._scheduler.decoder.run(
                each.sequence, each.cache, each.request
            )
            each.take(logits, token)


def continuation_of(generation: Generation) -> Continuation:
    return generation._continuation


@overload
def generate(session: Session, prompt: Prompt = (), **settings: Any) -> Generation: ...
@overload
def generate(session: Session, prompt: Iterable[Prompt], **settings: Any) -> list[Generation]: ...
@public("fixtensor")  # type: ignore[misc]  # the overloads leave its keywords unlisted
def generate(
    session: Session,
    prompt: Prompt | Iterable[Prompt] = (),
    *,
    max_tokens: int = 100,
    end_tokens: Iterable[int] = (),
    temperature: float | Fraction | str | None = None,
    top_k: int | None = None,
    top_p: float | Fraction | str | None = None,
    seed: int = 0,
    stop: str | Iterable[str] = (),
    tokenizer: Tokenizer | None = None,
    inputs: Mapping[str, Any] | None = None,
    decoder_prompt: Iterable[int] = (),
) -> Generation | list[Generation]:
    """Yield the token ids with which a language model continues a prompt, alike on every machine.

    Args:
        session: A language model with Optimum's input and output names.
        prompt: Token ids, a text, or messages that each have a "role" and a "content". A list of
            prompts gives a list of generations, which run in batches and are what each is alone.
        max_tokens: The most tokens to generate.
        end_tokens: Ids that end the text. The one that does is yielded too. By default the
            tokenizer's, or none for token ids alone.
        temperature: What the logits are divided by; 0 takes the likeliest token. By default 0, or
            1 if `top_k` or `top_p` is given. A float counts as the decimal that it prints as.
        top_k: Draw from only this many of the likeliest tokens.
        top_p: Draw from only the fewest likeliest tokens that have this share of the weight.
        seed: The key of the random numbers, from 0 to 2^53 - 1.
        stop: Strings that end the text, and are left out of it.
        tokenizer: By default the one beside the model, if the prompt or `stop` needs it.
        inputs: An encoder's inputs that are no tokens: Whisper's "input_features".
        decoder_prompt: The ids that the decoder starts from, where the prompt goes to an encoder.
            By default those of the model's configuration.

    Example:
        >>> import onnx.parser
        >>> import fixtensor as ft
        >>> bigrams = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
        ...     g (int64[1, N] input_ids) => (float[1, N, 3] logits)
        ...     <float[3, 3] next = {0, 2, 1, 1, 0, 2, 2, 1, 0}>
        ...     { logits = Gather(next, input_ids) }''')
        >>> list(ft.generate(ft.Session(bigrams), [0], max_tokens=4))
        [1, 2, 0, 1]
    """
    given = _listed(prompt)
    is_several = isinstance(given, list) and any(map(_is_prompt, given[:1]))
    prompts = list(map(_listed, given)) if is_several else [given]
    if tokenizer is None and (stop or any(map(is_in_words, prompts))):
        tokenizer = tokenizer_of(session)
    settings = Request(
        (),
        Sampling.of(temperature, top_k, top_p, seed),
        whole_number("max_tokens", max_tokens),
        token_ids("end_tokens", end_tokens),
        token_ids("decoder_prompt", decoder_prompt),
        dict(inputs or {}),
        tokenizer,
    )
    decoder, stop, generations = Decoder(session), _listed(stop or ()), []
    context = tokenizer.context if tokenizer else None
    scheduler = Scheduler(decoder, Sharing(decoder, context) if len(prompts) > 1 else None)
    for number, each in enumerate(prompts):
        with located(f"prompt {number}") if is_several else nullcontext():
            continuation = Continuation(within_context(completed(decoder, settings, each, stop)))
        scheduler.add(continuation)
        generations.append(Generation(scheduler, continuation))
    return generations if is_several else generations[0]


def _is_prompt(item: Any) -> bool:
    """Whether it is more than a token or a message."""
    is_number = getattr(item, "ndim", None) == 0
    return isinstance(item, Iterable) and not (is_number or isinstance(item, Mapping))


def _listed(given: Any) -> Any:
    return list(given) if _is_prompt(given) and not isinstance(given, str) else given
