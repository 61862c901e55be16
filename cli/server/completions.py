"""Answers /v1/chat/completions and /v1/completions."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from starlette.responses import JSONResponse, Response, StreamingResponse

from fixtensor.cli.server.choices import Logprob, Progress, chat_choice, logprob_of, text_choice
from fixtensor.cli.server.errors import ApiError, too_long
from fixtensor.cli.server.parameters import ChatCompletion, Completion
from fixtensor.cli.server.worker import Worker
from fixtensor.receipts import Receipt, of_generation
from fixtensor.runtime.generation import Generation
from fixtensor.runtime.generation.continuation import Continuation
from fixtensor.runtime.generation.prompts import completed
from fixtensor.runtime.generation.requests import Request
from fixtensor.runtime.generation.sampling import Sampling
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.tensor.tensor import AnyTensor

Sign = Callable[[Receipt], Receipt]


class Completer:
    """`context` bounds a prompt's tokens and its answer's together."""

    def __init__(self, worker: Worker, tokenizer: Tokenizer, context: int, sign: Sign) -> None:
        self._worker, self._tokenizer, self._context, self._sign = worker, tokenizer, context, sign

    async def respond(self, given: Completion, exits: ExitStack) -> Response:
        job = _Job(await asyncio.to_thread(self._request, given), given, self._tokenizer)
        exits.callback(self._worker.remove, job.continuation)
        self._worker.add(job.continuation, job.report)
        first = await job.progress()  # so that a prompt that fails gets a status of its own
        if given.stream:
            events = self._events(job, first)
            headers = {"Cache-Control": "no-cache"}
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        receipt = await asyncio.to_thread(self._receipt, job)
        return JSONResponse(job.body(first) | {"usage": job.usage(), "receipt": receipt})

    def _request(self, given: Completion) -> Request:
        sampling = Sampling.of(given.temperature, given.top_k, given.top_p, given.seed)
        settings = Request((), sampling, 0, tokenizer=self._tokenizer)
        request = completed(
            self._worker.scheduler.decoder, settings, given.prompt_given, given.stop
        )
        count = given.max_tokens or max(self._context - len(request.prompt), 1)
        if (total := len(request.prompt) + count) > self._context:
            param = "messages" if isinstance(given, ChatCompletion) else "prompt"
            raise too_long(total, self._context, param)
        return replace(request, max_tokens=count)

    def _receipt(self, job: "_Job") -> Any:
        generation = Generation(self._worker.scheduler, job.continuation)
        return self._sign(of_generation(generation)).document

    async def _events(self, job: "_Job", progress: Progress) -> AsyncIterator[str]:
        try:
            while not progress.finish_reason:
                yield _event(job.body(progress))
                progress = await job.progress()
            receipt = await asyncio.to_thread(self._receipt, job)
        except Exception as error:
            yield _event(ApiError.of(error).body)
            return
        yield _event(job.body(progress) | {"receipt": receipt})
        if job.given.stream_options.include_usage:
            yield _event(job.body(None) | {"usage": job.usage()})
        yield "data: [DONE]\n\n"


class _Job:
    """Carries one request's progress from the worker's thread to the event loop."""

    def __init__(self, request: Request, given: Completion, tokenizer: Tokenizer) -> None:
        self.given, self._tokenizer = given, tokenizer
        self.continuation = Continuation(request, self._note_logprob)
        self._loop, self._queue = asyncio.get_running_loop(), asyncio.Queue[Progress | Exception]()
        self._logprobs: list[Logprob] = []
        self._reported, self._is_first = 0, True
        self._id, self._created = secrets.token_hex(12), int(time.time())

    def _note_logprob(self, token: int, logits: AnyTensor) -> None:
        answer, count = self.continuation.answer, self.given.alternatives
        if count is not None and token not in answer.request.end_tokens:
            self._logprobs.append(logprob_of(self._tokenizer, answer, token, logits, count))

    def report(self) -> None:
        answer = self.continuation.answer
        text = answer.text[self._reported :]
        if self.continuation.is_over or (self.given.stream and text):
            logprobs = None if self.given.alternatives is None else self._logprobs
            news = self.continuation.error or Progress(text, logprobs, answer.finish_reason)
            self._reported, self._logprobs = len(answer.text), []
            with suppress(RuntimeError):  # the server has stopped during this step
                self._loop.call_soon_threadsafe(self._queue.put_nowait, news)

    async def progress(self) -> Progress:
        if isinstance(news := await self._queue.get(), Exception):
            raise news
        return news

    def body(self, progress: Progress | None) -> dict[str, Any]:
        is_chunk, is_first, self._is_first = self.given.stream, self._is_first, False
        if isinstance(self.given, ChatCompletion):
            prefix, kind = "chatcmpl", "chat.completion" + ".chunk" * is_chunk
            choice = progress and chat_choice(progress, is_chunk=is_chunk, is_first=is_first)
        else:
            prefix, kind, choice = "cmpl", "text_completion", progress and text_choice(progress)
        return {
            "id": f"{prefix}-{self._id}",
            "object": kind,
            "created": self._created,
            "model": self.given.model,
            "choices": [choice] if choice else [],
        }

    def usage(self) -> dict[str, int]:
        """It has no cached tokens, which would tell of others' prompts."""
        read, written = len(self.continuation.request.prompt), len(self.continuation.answer.tokens)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _event(data: Any) -> str:
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"
