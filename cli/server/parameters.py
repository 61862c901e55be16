"""What a request may say. Any other parameter is refused, as is a value that we do not honour."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from fixtensor.cli.server.errors import ApiError

_MOST_LOGPROBS, _MOST_INPUTS = 20, 2048  # OpenAI's
_MOST_STOPS, _LONGEST_STOP = 16, 256


def _only(*harmless: Any) -> AfterValidator:
    """Admit a parameter that we lack, with the values at which it has no effect."""

    def check(value: Any) -> Any:
        if value not in harmless:
            raise ValueError("this is not supported; leave it out")
        return value

    return AfterValidator(check)


class _Object(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v is not None} if type(given) is dict else given


class Parameters(_Object):
    model: str
    user: str = ""
    """Names the client's own user, and asks for nothing."""

    @classmethod
    def of(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as errors:
            error = max(errors.errors(), key=lambda x: len(x["loc"]))  # a union's nearest miss
        path = [str(x) for x in error["loc"] if isinstance(x, int) or x.isidentifier()]
        param = ".".join(x for x in path if x not in ("str", "int")) or None
        code, message = {
            "extra_forbidden": ("unsupported_parameter", "this is not supported; leave it out"),
            "missing": ("missing_required_parameter", "this is missing"),
            "json_invalid": ("invalid_json", error["msg"]),
        }.get(error["type"], ("invalid_value", error["msg"].removeprefix("Value error, ")))
        raise ApiError(400, code, f"{param or 'the body'}: {message}", param)


class _StreamOptions(_Object):
    include_usage: bool = False
    include_obfuscation: Annotated[bool, _only(False)] = False


class Completion(Parameters):
    temperature: float = Field(1, ge=0)
    top_p: float = Field(1, gt=0, le=1)
    top_k: int = Field(0, ge=0, lt=2**53)
    seed: int = Field(0, ge=0, lt=2**53)
    max_tokens: int | None = Field(None, ge=1)
    stop: list[Annotated[str, Field(min_length=1, max_length=_LONGEST_STOP)]] = Field(
        [], max_length=_MOST_STOPS
    )
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: Annotated[int, _only(1)] = 1
    frequency_penalty: Annotated[float, _only(0)] = 0
    presence_penalty: Annotated[float, _only(0)] = 0
    logit_bias: Annotated[Any, _only({})] = {}

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @property
    def prompt_given(self) -> Any:
        """As `generate` takes it."""
        raise NotImplementedError

    @property
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens to list beside each. None for no logprobs at all."""
        raise NotImplementedError


class _Part(_Object):
    type: Literal["text"]
    text: str


class _Message(_Object):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]
    name: str | None = None
    annotations: Annotated[Any, _only([])] = []
    tool_calls: Annotated[Any, _only([])] = []

    def plain(self) -> dict[str, str]:
        parts = [self.content] if isinstance(self.content, str) else [x.text for x in self.content]
        role = "system" if self.role == "developer" else self.role
        named = {} if self.name is None else {"name": self.name}
        return {"role": role, "content": "\n".join(parts), **named}


class ChatCompletion(Completion):
    messages: list[_Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=_MOST_LOGPROBS)
    response_format: Annotated[Any, _only({"type": "text"})] = None
    tools: Annotated[Any, _only([])] = []
    tool_choice: Annotated[Any, _only("none")] = "none"
    store: Annotated[bool, _only(False)] = False

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("give max_completion_tokens or max_tokens, not both")
        self.max_tokens = self.max_tokens or self.max_completion_tokens
        return self

    @property
    def prompt_given(self) -> Any:
        return [message.plain() for message in self.messages]

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


def _as_texts(given: Any) -> Any:
    """Make a list of texts of one text, or of one text's token ids."""
    is_ids = isinstance(given, list) and any(isinstance(item, int) for item in given[:1])
    return [given] if is_ids or isinstance(given, str) else given


class TextCompletion(Completion):
    prompt: list[str | list[int]] = Field(min_length=1, max_length=1)
    max_tokens: int = Field(16, ge=1)
    logprobs: int | None = Field(None, ge=0, le=_MOST_LOGPROBS)
    echo: Annotated[bool, _only(False)] = False
    best_of: Annotated[int, _only(1)] = 1
    suffix: Annotated[str, _only("")] = ""

    _listed = field_validator("prompt", mode="before")(_as_texts)

    @property
    def prompt_given(self) -> Any:
        return self.prompt[0]

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class Embedding(Parameters):
    input: list[str | list[int]] = Field(min_length=1, max_length=_MOST_INPUTS)
    encoding_format: Literal["float", "base64"] = "float"

    _listed = field_validator("input", mode="before")(_as_texts)
