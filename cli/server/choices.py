"""Words a text and its logprobs as the one choice of a completion, or of a chunk of one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fixtensor.runtime.generation.requests import Answer
from fixtensor.runtime.generation.sampling import log_probabilities
from fixtensor.runtime.generation.tokenizer import Tokenizer, token_bytes, token_name
from fixtensor.tensor.tensor import AnyTensor


class Logprob(NamedTuple):
    spelling: bytes
    logprob: float
    top: Sequence["Logprob"] = ()
    offset: int = 0
    """The characters before it, with the prompt's."""

    @property
    def token(self) -> str:
        return self.spelling.decode(errors="replace")

    def member(self) -> dict[str, Any]:
        return {"token": self.token, "logprob": self.logprob, "bytes": list(self.spelling)}


class Progress(NamedTuple):
    """What an answer has gained."""

    text: str
    logprobs: Sequence[Logprob] | None
    finish_reason: str | None


def logprob_of(
    tokenizer: Tokenizer, answer: Answer, token: int, logits: AnyTensor, alternatives: int
) -> Logprob:
    """Describe the token that an answer is about to take."""
    chosen, *top = (
        Logprob(token_bytes(tokenizer, x, answer.before) or token_name(tokenizer, x).encode(), log)
        for x, log in log_probabilities(logits, token, alternatives)
    )
    prompt = answer.request.transcript and answer.request.transcript.prompt
    return chosen._replace(top=top, offset=len(prompt or "") + answer.characters)


def chat_choice(progress: Progress, *, is_chunk: bool, is_first: bool) -> dict[str, Any]:
    text, logprobs, reason = progress
    message = {"role": "assistant", "content": text} if is_first else {"content": text}
    content = [x.member() | {"top_logprobs": [y.member() for y in x.top]} for x in logprobs or ()]
    return {
        "index": 0,
        "delta" if is_chunk else "message": message,
        "logprobs": None if logprobs is None else {"content": content},
        "finish_reason": reason,
    }


def text_choice(progress: Progress) -> dict[str, Any]:
    text, logprobs, reason = progress
    listed = None
    if logprobs is not None:
        listed = {
            "tokens": [x.token for x in logprobs],
            "token_logprobs": [x.logprob for x in logprobs],
            # Of tokens that are spelled alike, the chosen one or else the likeliest is listed.
            "top_logprobs": [{y.token: y.logprob for y in (*x.top[::-1], x)} for x in logprobs],
            "text_offset": [x.offset for x in logprobs],
        }
    return {"index": 0, "text": text, "logprobs": listed, "finish_reason": reason}
