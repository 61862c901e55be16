"""Checks what a user asks of a model, and makes a request of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, LimitError
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.runtime.generation.configuration import Configuration
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.requests import Request, Transcript
from fixtensor.runtime.generation.sampling import Sampling, token_ids
from fixtensor.runtime.generation.states import Cache
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.loading.folders import companion_folders
from fixtensor.runtime.sessions import Session, model_of
from fixtensor.tensor.tensor import Tensor

Prompt: TypeAlias = str | Iterable[int] | Iterable[Mapping[str, str]]

_GREEDY = Sampling.of(0, None, None, 0)


def is_in_words(prompt: Any) -> bool:
    return isinstance(prompt, str) or (
        isinstance(prompt, Sequence) and any(isinstance(item, Mapping) for item in prompt[:1])
    )


def tokenizer_of(session: Session) -> Tokenizer:
    """Read the tokenizer that lies beside a session's model."""
    if (path := model_of(session).path) is None:
        raise InvalidTypeError(
            "the model came from no folder, so give a list of token ids, or a tokenizer too"
        )
    return Tokenizer(path)


def completed(
    decoder: Decoder, settings: Request, prompt: Prompt, stop: str | Iterable[str] = ()
) -> Request:
    """Put a prompt into a request that has only settings, and fill in the model's own."""
    request = _with_prompt(settings, prompt, _stop_strings(stop))
    if set(request.inputs) != set(wanted := [info.name for info in decoder.other_inputs]):
        raise InvalidValueError(
            f"beside its prompt the model takes the inputs {wanted}, not {list(request.inputs)}; "
            "give those with --input, or as `inputs`"
        )
    inputs = {x.name: _one_sample(request.inputs[x.name], x) for x in decoder.other_inputs}
    request = replace(request, inputs=inputs)
    if request.decoder_prompt and not decoder.encodes_prompt:
        raise InvalidValueError("the prompt goes to the decoder already; leave out decoder_prompt")
    if not request.prompt and decoder.other_inputs and not decoder.encodes_prompt:
        request = replace(request, prompt=_usual_start(decoder, request))
    if not request.prompt:
        raise InvalidValueError("the prompt has no tokens; give at least one")
    if decoder.encodes_prompt and not request.decoder_prompt:
        request = replace(request, decoder_prompt=_usual_start(decoder, request))
    return request


def within_context(request: Request) -> Request:
    """Ask for no more tokens than the model has room for. The last one is never fed to it."""
    if not (request.tokenizer and (context := request.tokenizer.context)):
        return request
    if len(request.start) > context:
        raise LimitError(
            f"the prompt has {len(request.start):,} tokens, but the model takes at most "
            f"{context:,}; shorten it"
        )
    return replace(request, max_tokens=min(request.max_tokens, context - len(request.start) + 1))


def _with_prompt(settings: Request, prompt: Any, stop: tuple[str, ...]) -> Request:
    if (tokenizer := settings.tokenizer) is None:
        return replace(settings, prompt=token_ids("prompt", prompt))
    text = prompt if isinstance(prompt, str) else None
    messages = tuple(map(_message, prompt)) if text is None and is_in_words(prompt) else None
    words = messages or text
    template = tokenizer.template_sha256 if messages else None
    return replace(
        settings,
        prompt=token_ids("prompt", prompt if words is None else tokenizer.encode(words)),
        end_tokens=settings.end_tokens or tokenizer.end_tokens,
        transcript=Transcript(messages, text, "", stop, tokenizer.sha256, template),
    )


def _one_sample(given: Any, info: ValueInfo) -> Any:
    """Copy an input, since it is read at every step, and give it a batch of one."""
    given = given[:] if getattr(given, "shape", ()) else given  # which reads one that is in a file
    values = given if isinstance(given, Tensor) else as_array(given).copy()
    if info.shape and values.ndim == len(info.shape) - 1:
        return values[None]
    if values.shape[:1] != (1,):
        raise InvalidValueError(f"{info.name!r} must be one sample, not of shape {values.shape}")
    return values


def _message(given: Any) -> dict[str, str]:
    if not (
        isinstance(given, Mapping)
        and given.keys() >= {"role", "content"}
        and all(map(_is_text, (*given, *given.values())))
    ):
        raise InvalidValueError('a message is a dict of strings, with a "role" and a "content"')
    return dict(given)


def _stop_strings(stop: Any) -> tuple[str, ...]:
    strings = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else (stop,)
    if not all(_is_text(string) and string for string in strings):
        raise InvalidValueError(
            f"stop is a string that is not empty, or a list of such, not {stop!r}"
        )
    return strings


def _is_text(value: Any) -> bool:
    """Half of a surrogate pair is none."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _usual_start(decoder: Decoder, request: Request) -> tuple[int, ...]:
    path = model_of(decoder.session).path
    start: list[int] = []
    files = Configuration(companion_folders(path) if path else [])
    for token in files.decoder_start():
        if token is None:
            logits, _ = decoder.run(start, Cache(), request)
            languages = list(files.languages() or range(len(logits)))
            token = languages[_GREEDY.token(logits[languages], 0)]
        start.append(token)
    if not start:
        name = "decoder_prompt" if decoder.encodes_prompt else "prompt"
        raise InvalidValueError(
            f"no config.json beside the model has a decoder_start_token_id; give a {name}"
        )
    return tuple(start)
