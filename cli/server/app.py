"""The routes of one model, and the server that listens for them."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from fixtensor.cli.server.completions import Completer
from fixtensor.cli.server.embeddings import Embedder
from fixtensor.cli.server.errors import ApiError
from fixtensor.cli.server.guard import Guard
from fixtensor.cli.server.parameters import ChatCompletion, Completion, Embedding, TextCompletion
from fixtensor.cli.server.worker import Worker
from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.receipts import Receipt
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.scheduler import Scheduler
from fixtensor.runtime.generation.sharing import Sharing
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.hashing.runs import model_hashes
from fixtensor.runtime.sessions import Session

_ENDPOINTS: dict[str, type[Completion | Embedding]] = {
    "/v1/chat/completions": ChatCompletion,
    "/v1/completions": TextCompletion,
    "/v1/embeddings": Embedding,
}
_GRACE = 5  # seconds in which answers may end, once the server is told to stop


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str
    api_key: str | None
    signing_key: Any
    context: int
    batch_size: int
    queue: int
    body_bytes: int
    prefix_bytes: int


@contextmanager
def server_of(session: Session, tokenizer: Tokenizer, given: Settings) -> Iterator[uvicorn.Server]:
    """Give a server that is ready to `run`. It logs no request."""
    model_hashes(session)  # they are kept, so that no answer waits for them
    with _service(session, tokenizer, given) as service:
        routes = _Routes(given.name, service)
        app = Guard(routes.router, given.api_key, given.batch_size + given.queue, given.body_bytes)
        quiet: dict[str, Any] = {"access_log": False, "log_level": "warning"}
        config = uvicorn.Config(
            app, lifespan="off", ws="none", timeout_graceful_shutdown=_GRACE, **quiet
        )
        yield uvicorn.Server(config)


@contextmanager
def _service(
    session: Session, tokenizer: Tokenizer, given: Settings
) -> Iterator[Completer | Embedder]:
    def sign(receipt: Receipt) -> Receipt:
        return receipt.signed(given.signing_key) if given.signing_key else receipt

    if "logits" not in (info.name for info in session.get_outputs()):
        with ThreadPoolExecutor(1) as executor:
            yield Embedder(session, tokenizer, given.context, sign, executor)
        return
    decoder = Decoder(session)
    if decoder.other_inputs:
        raise UnsupportedError("the model takes features, which no request has; use `generate`")
    sharing = Sharing(decoder, given.context)
    sharing.warm_up()
    scheduler = Scheduler(decoder, sharing, given.batch_size, given.prefix_bytes)
    with closing(Worker(scheduler)) as worker:
        yield Completer(worker, tokenizer, given.context, sign)


class _Routes:
    def __init__(self, name: str, service: Completer | Embedder) -> None:
        self._name, self._service = name, service
        self._card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": ""}
        routes = [
            Route(path, partial(self._answer, kind), methods=["POST"])
            for path, kind in _ENDPOINTS.items()
        ]
        routes += Route("/v1/models", self._models), Route("/v1/models/{name:path}", self._model)
        routes += [Route("/{path:path}", _unknown, methods=["GET", "POST", "PUT", "DELETE"])]
        self.router = Router(routes)

    async def _answer(self, kind: type[Completion | Embedding], request: Request) -> Response:
        given, service = kind.of(request.state.body), self._service
        self._check_name(given.model)
        if isinstance(service, Embedder) and isinstance(given, Embedding):
            return await service.respond(given)
        if isinstance(service, Completer) and isinstance(given, Completion):
            return await service.respond(given, request.state.exits)
        gift = "embeddings" if isinstance(service, Embedder) else "completions"
        raise ApiError(400, "unsupported_model", f"this model gives only {gift}", "model")

    async def _models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._card]})

    async def _model(self, request: Request) -> Response:
        self._check_name(request.path_params["name"])
        return JSONResponse(self._card)

    def _check_name(self, name: str) -> None:
        if name != self._name:
            message = f"there is no such model; this server has {self._name!r}"
            raise ApiError(404, "model_not_found", message, "model")


async def _unknown(request: Request) -> NoReturn:
    message = f"this server has GET /v1/models, and POST {', '.join(_ENDPOINTS)}"
    raise ApiError(404, "unknown_url", message)
