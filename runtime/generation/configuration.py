"""The JSON files in which exporters say where a model's text ends, and how it begins."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.runtime.generation.sampling import token_ids

# Each is a file, and the members that lead to an object in it. The first that has a value counts.
_SECTIONS = (
    ("generation_config.json",),
    ("genai_config.json", "model"),
    ("config.json",),
    ("config.json", "text_config"),
)
_CONTEXTS = ("context_length", "max_target_positions", "max_position_embeddings", "n_positions")


class Configuration:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list(dict.fromkeys(folders))

    def files(self, name: str) -> list[Path]:
        return [folder / name for folder in self._folders if (folder / name).is_file()]

    def value(self, key: str, sections: Sequence[Sequence[str]] = _SECTIONS) -> Any:
        """Find a setting. None if no file has it."""
        for name, *members in sections:
            for found in map(_json_object, self.files(name)):
                for member in (*members, key):
                    found = found.get(member) if isinstance(found, dict) else None
                if found not in (None, [], ""):
                    return found
        return None

    def tokens(self, key: str) -> tuple[int, ...]:
        found = self.value(key)
        with located("the model's configuration"):
            return token_ids(key, [found] if isinstance(found, int) else found or ())

    def context(self) -> int | None:
        """Return the most tokens that the model can be given."""
        return next((n for n in map(self.value, _CONTEXTS) if type(n) is int and n > 0), None)

    def decoder_start(self) -> tuple[int | None, ...]:
        """Return a decoder's first tokens. None is left to the model, as Whisper's language is."""
        start: list[int | None] = [*self.tokens("decoder_start_token_id")]
        with located("the model's configuration"):
            try:
                forced = [token for _, token in sorted(self.value("forced_decoder_ids") or ())]
            except (TypeError, ValueError):
                raise InvalidValueError("forced_decoder_ids must be a list of pairs") from None
            token_ids("forced_decoder_ids", (token for token in forced if token is not None))
        start += forced or self.tokens("forced_bos_token_id")
        start += [token for token in self.tokens("no_timestamps_token_id") if token not in start]
        return tuple(start)

    def languages(self) -> list[int]:
        """Return the tokens by which Whisper names them."""
        found = self.value("lang_to_id")
        return sorted(token_ids("lang_to_id", found.values() if isinstance(found, dict) else ()))


def text_of(path: Path) -> str:
    with file_errors(f"read {path}"):
        try:
            return path.read_text("utf-8-sig")
        except UnicodeError:
            raise InvalidValueError(f"{path} is not UTF-8 text") from None


def _json_object(path: Path) -> Any:
    with file_errors(f"read {path}"):
        try:
            document = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            document = None
    if not isinstance(document, dict):
        raise InvalidValueError(f"{path}: it is no JSON object; mend it, or delete it")
    return document
