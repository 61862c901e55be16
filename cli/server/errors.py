"""Failures, as OpenAI reports them."""

import logging
import traceback
from typing import Any

from starlette.responses import JSONResponse

from fixtensor.fixedpoint.errors import FixtensorError

_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        if isinstance(error, ApiError):
            return error
        if isinstance(error, FixtensorError):  # it would come again, so the client must not retry
            code = "arithmetic_error" if isinstance(error, ArithmeticError) else "invalid_value"
            return cls(400, code, str(error))
        # Its message is left out, since that may quote a prompt.
        place = "".join(traceback.format_tb(error.__traceback__))
        logging.getLogger("fixtensor").error("%s in a request:\n%s", type(error).__name__, place)
        return cls(500, "server_error", "the server has failed; its log says where")

    @property
    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        message = str(self).encode(errors="backslashreplace").decode()
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}

    @property
    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
        return JSONResponse(self.body, self.status, headers.get(self.status))


def too_long(count: int, context: int, param: str) -> ApiError:
    message = f"this needs {count:,} tokens, but the maximum context length is {context:,} tokens"
    return ApiError(400, "context_length_exceeded", message, param)
