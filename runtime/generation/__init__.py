"""Text generation: `decoder` feeds a language model, and `sampling` chooses each token."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from fractions import Fraction
from functools import partial
from typing import Any

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, located
from fixtensor.fixedpoint.public import public
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.sampling import Sampling, whole_number
from fixtensor.runtime.sessions import Session


@public("fixtensor.results")
class Generation(Iterator[int]):
    """What `generate` returns. Each token is computed when it is asked for.

    Attributes:
        prompt: The prompt's token ids.
        tokens: Those generated so far.
    """

    def __init__(
        self,
        session: Session,
        prompt: tuple[int, ...],
        sampling: Sampling,
        max_tokens: int,
        end_tokens: tuple[int, ...],
    ) -> None:
        self.session, self.prompt, self.sampling = session, prompt, sampling
        self.tokens: tuple[int, ...] = ()
        self._max_tokens, self._end_tokens = max_tokens, end_tokens
        self._decoder = Decoder(session)
        self._cache: dict[str, Value] = {}

    def __next__(self) -> int:
        position, sequence = len(self.tokens), self.prompt + self.tokens
        if position == self._max_tokens or (position and sequence[-1] in self._end_tokens):
            self._cache = {}
            raise StopIteration
        with located(f"token {position}"):
            logits, cache = self._decoder.run(sequence, len(sequence) - 1, self._cache)
            token = self.sampling.token(logits, position)
        self._cache, self.tokens = cache, (*self.tokens, token)
        return token

    def __reduce__(self) -> tuple[Any, ...]:
        limit, ends = self._max_tokens, self._end_tokens
        begin = partial(generate, max_tokens=limit, end_tokens=ends, **asdict(self.sampling))
        return begin, (self.session, self.prompt), {"tokens": self.tokens, "_cache": self._cache}


@public("fixtensor")
def generate(
    session: Session,
    prompt: Iterable[int],
    *,
    max_tokens: int = 100,
    end_tokens: Iterable[int] = (),
    temperature: float | Fraction | str | None = None,
    top_k: int | None = None,
    top_p: float | Fraction | str | None = None,
    seed: int = 0,
) -> Generation:
    """Yield the token ids with which a language model continues a prompt, alike on every machine.

    Args:
        session: A decoder-only model with Optimum's input and output names.
        prompt: At least one token id.
        max_tokens: The most tokens to generate.
        end_tokens: Ids that end the text. The one that does is yielded too.
        temperature: What the logits are divided by; 0 takes the likeliest token. By default 0, or
            1 if `top_k` or `top_p` is given. A float counts as the decimal that it prints as.
        top_k: Draw from only this many of the likeliest tokens.
        top_p: Draw from only the fewest likeliest tokens that have this share of the weight.
        seed: The key of the random numbers, from 0 to 2^53 - 1.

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
    if not (ids := token_ids("prompt", prompt)):
        raise InvalidValueError("the prompt has no tokens; give at least one")
    sampling = Sampling.of(temperature, top_k, top_p, seed)
    limit = whole_number("max_tokens", max_tokens)
    return Generation(session, ids, sampling, limit, token_ids("end_tokens", end_tokens))


def token_ids(name: str, ids: Iterable[int]) -> tuple[int, ...]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InvalidTypeError(f"{name} is a list of token ids, not {type(ids).__name__}")
    return tuple(whole_number(f"a token of {name}", token) for token in ids)
