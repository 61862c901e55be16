"""Answers /v1/embeddings."""

import asyncio
import base64
import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from starlette.responses import JSONResponse, Response

from fixtensor.cli.server.errors import ApiError, too_long
from fixtensor.cli.server.parameters import Embedding
from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.scalar import FP64x64
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.nn.normalization import lp_normalization
from fixtensor.receipts import Receipt, run
from fixtensor.runtime.generation.configuration import Configuration
from fixtensor.runtime.generation.sampling import token_ids
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.loading.folders import companion_folders
from fixtensor.runtime.sessions import Session, model_of
from fixtensor.tensor.tensor import AnyTensor

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_OUTPUTS = ("sentence_embedding", "last_hidden_state", "token_embeddings")
_MOST_TOKENS = 2**15  # of one request, with their padding

_POOLING_FILE = [("1_Pooling/config.json",)]  # that of sentence-transformers
_POOLED_TOKENS = {"cls_token": np.s_[:1], "mean_tokens": np.s_[:], "lasttoken": np.s_[-1:]}
_OTHER_POOLINGS = ("max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens")


class Embedder:
    """Requests take turns on the `executor`."""

    def __init__(
        self,
        session: Session,
        tokenizer: Tokenizer,
        context: int,
        sign: Callable[[Receipt], Receipt],
        executor: Executor,
    ) -> None:
        self._session, self._tokenizer, self._context = session, tokenizer, context
        self._sign, self._executor = sign, executor
        self._inputs = [info.name for info in session.get_inputs()]
        outputs = [info.name for info in session.get_outputs()]
        usable = [outputs.index(name) for name in _OUTPUTS if name in outputs]
        if not (usable and set(_INPUTS[:2]) <= set(self._inputs) <= set(_INPUTS)):
            raise UnsupportedError(
                "the model has no output 'logits', and an embedding model takes input_ids and "
                f"attention_mask, and gives one of {', '.join(_OUTPUTS)}"
            )
        self._output, self._pooled = usable[0], _pooled_tokens(session)

    async def respond(self, given: Embedding) -> Response:
        within_limits = contextvars.copy_context().run
        work = self._executor.submit(lambda: within_limits(self._response, given))
        return await asyncio.wrap_future(work)

    def _response(self, given: Embedding) -> Response:
        texts = list(map(self._ids, given.input))
        if (size := len(texts) * max(map(len, texts))) > _MOST_TOKENS:
            message = f"padded, the inputs have {size:,} tokens; send at most {_MOST_TOKENS:,}"
            raise ApiError(400, "max_tokens_per_request", message, "input")
        outputs, receipt = run(self._session, self._feed(texts))
        rows = zip(outputs[self._output], texts, strict=True)
        vectors = (self._unit_vector(row, len(ids)) for row, ids in rows)
        data = [
            {"object": "embedding", "index": index, "embedding": _encoded(x, given.encoding_format)}
            for index, x in enumerate(vectors)
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, texts)))
        body = {"object": "list", "data": data, "model": given.model, "usage": usage}
        return JSONResponse(body | {"receipt": self._sign(receipt).document})

    def _ids(self, text: str | list[int]) -> Sequence[int]:
        ids = self._tokenizer.encode(text) if isinstance(text, str) else token_ids("input", text)
        if not (text and ids):
            raise ApiError(400, "invalid_value", "input: a text is empty", "input")
        if len(ids) > self._context:
            raise too_long(len(ids), self._context, "input")
        return ids

    def _feed(self, texts: list[Sequence[int]]) -> dict[str, Array]:
        positions = np.arange(max(map(len, texts)))
        mask = positions < np.array(list(map(len, texts)))[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(texts)
        values = ids, mask.astype(np.int64), np.zeros_like(ids), positions * mask
        return {name: x for name, x in zip(_INPUTS, values, strict=True) if name in self._inputs}

    def _unit_vector(self, row: AnyTensor, count: int) -> Array:
        exact = (
            row.astype(FP64x64)
            if row.ndim == 1
            else row[:count][self._pooled].astype(FP64x64).sum(0)
        )
        return np.asarray(lp_normalization(exact).numpy(), "<f4")


def _pooled_tokens(session: Session) -> slice:
    path = model_of(session).path
    files = Configuration(companion_folders(path) if path else [])
    known = (*_POOLED_TOKENS, *_OTHER_POOLINGS)
    modes = [mode for mode in known if files.value(f"pooling_mode_{mode}", _POOLING_FILE)]
    if len(modes) > 1 or set(modes) & set(_OTHER_POOLINGS):
        raise UnsupportedError(
            f"pooling by {' and '.join(modes)} is not supported; export the model with its "
            "pooling, as the output 'sentence_embedding'"
        )
    return _POOLED_TOKENS[modes[0] if modes else "mean_tokens"]


def _encoded(vector: Array, encoding: str) -> Any:
    return base64.b64encode(vector.tobytes()).decode() if encoding == "base64" else vector.tolist()
