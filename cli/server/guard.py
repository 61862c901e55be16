"""Stands before the app: admits requests, bounds them, and ends each whose client has left."""

import asyncio
import hmac
import ipaddress
import re
from contextlib import ExitStack, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fixtensor.cli.server.errors import ApiError

_PATIENCE = 30  # seconds, for a body to arrive or for a client to read on


class Guard:
    """The app finds the `body` in the request's state, and `exits`, which runs however it ends."""

    def __init__(self, app: ASGIApp, api_key: str | None, places: int, body_bytes: int) -> None:
        self._app, self._api_key, self._body_bytes = app, api_key, body_bytes
        self._free = places

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def patient_send(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await asyncio.wait_for(send(message), _PATIENCE)

        request = Request(scope, receive)
        try:
            with ExitStack() as request.state.exits:
                self._check_sender(request)
                if request.method == "POST":
                    self._take_place(request.state.exits)
                    request.state.body = await self._body(request)
                await self._while_connected(scope, receive, patient_send)
        except (ClientDisconnect, TimeoutError):
            return
        except Exception as error:
            response = ApiError.of(error).response
            if not has_begun:
                await response(scope, receive, send)

    def _check_sender(self, request: Request) -> None:
        if self._api_key:
            scheme, _, key = request.headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(key.encode("latin-1"), self._api_key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise ApiError(401, "invalid_api_key", "the API key is wrong or missing")
        # A web page can have its own name lead to this machine, but cannot hide that name.
        elif not is_loopback(re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]")):
            message = "a server with no API key answers only as localhost; give it --api-key"
            raise ApiError(403, "invalid_host", message)

    def _take_place(self, exits: ExitStack) -> None:
        if not self._free:
            raise ApiError(429, "rate_limit_exceeded", "the server's queue is full; try again")
        self._free -= 1
        exits.callback(self._free_place)

    def _free_place(self) -> None:
        self._free += 1

    async def _body(self, request: Request) -> bytes:
        # A web page may send other types to any address, without the server's consent.
        media_type = request.headers.get("content-type", "").partition(";")[0]
        if media_type.strip().lower() != "application/json":
            raise ApiError(415, "unsupported_media_type", "send Content-Type: application/json")
        body = bytearray()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                async for chunk in request.stream():
                    if len(body) + len(chunk) > self._body_bytes:
                        message = f"the body has more than {self._body_bytes:,} bytes"
                        raise ApiError(413, "request_too_large", message)
                    body += chunk
            return bytes(body).removeprefix("\N{BYTE ORDER MARK}".encode())
        raise ApiError(408, "request_timeout", f"the body took more than {_PATIENCE} seconds")

    async def _while_connected(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def departure() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        answer = asyncio.ensure_future(self._app(scope, asyncio.Future, send))
        tasks = answer, asyncio.ensure_future(departure())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not answer.cancelled():
            answer.result()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
