"""One request on its way through a model."""

from collections.abc import Callable

from fixtensor.runtime.generation.requests import Answer, Request
from fixtensor.runtime.generation.states import Cache
from fixtensor.tensor.tensor import AnyTensor


class Continuation:
    """`watch` is shown each token and the logits that chose it, before the answer has it."""

    def __init__(
        self, request: Request, watch: Callable[[int, AnyTensor], None] | None = None
    ) -> None:
        self.answer, self._watch = Answer(request), watch
        self.cache = Cache()
        """Empty while a batch holds it."""
        self.error: Exception | None = None

    @property
    def request(self) -> Request:
        return self.answer.request

    @property
    def sequence(self) -> tuple[int, ...]:
        """All the decoder's tokens so far."""
        return (*self.request.start, *self.answer.tokens)

    @property
    def is_over(self) -> bool:
        return bool(self.answer.finish_reason or self.error)

    def take(self, logits: AnyTensor, token: int | None = None) -> None:
        """Choose the next token from its logits, unless it is known already."""
        if token is None:
            token = self.request.sampling.token(logits, len(self.answer.tokens))
        if self._watch:
            self._watch(token, logits)
        self.answer.add(token)
