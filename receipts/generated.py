"""The member `generation` of a receipt."""

from __future__ import annotations

from dataclasses import asdict
from typing import NamedTuple

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.generation.requests import Request
from fixtensor.runtime.generation.sampling import Sampling, token_ids
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.vectors.folder.encoding import member


class Generated(NamedTuple):
    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    sampling: Sampling

    @property
    def request(self) -> Request:
        return Request(self.prompt, self.sampling, len(self.tokens))

    def encode(self) -> Json:
        settings = asdict(self.sampling)
        fractions = {name: str(settings[name]) for name in ("temperature", "top_p")}
        return {**settings, **fractions, "prompt": list(self.prompt), "tokens": list(self.tokens)}

    @classmethod
    def decode(cls, document: Json) -> Generated:
        prompt, tokens = (token_ids(k, member(document, k, list)) for k in ("prompt", "tokens"))
        if not (prompt and tokens):
            raise InvalidValueError("a generation has a prompt and at least one token")
        kinds: dict[str, type] = {"temperature": str, "top_k": int, "top_p": str, "seed": int}
        sampling = Sampling.of(**{key: member(document, key, kind) for key, kind in kinds.items()})
        return cls(prompt, tokens, sampling)
