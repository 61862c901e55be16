"""A language model's tokenizer.json, and the files beside it that name its end tokens."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.runtime.generation import token_ids

_CONFIGS = ("generation_config.json", "config.json")
_USUAL_ENDS = (
    "<|endoftext|>",
    "<|im_end|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|end|>",
    "</s>",
    "<eos>",
    "<end_of_turn>",
)
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # a token may hold only some of a character's bytes


class Vocabulary:
    def __init__(self, path: Path) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise UnsupportedError(
                "reading a tokenizer needs an extra: pip install 'fixtensor[generate]'"
            ) from None
        with file_errors(f"read {path}"):
            self._path, content = path, path.read_bytes()
        try:
            self._tokenizer = Tokenizer.from_str(content.decode("utf-8-sig"))
        except Exception as error:  # the library raises nothing narrower
            raise InvalidValueError(f"{path} is not a tokenizer.json ({error})") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def encode(self, text: str) -> list[int]:
        try:
            return list(self._tokenizer.encode(text).ids)
        except Exception as error:
            raise InvalidValueError(f"the tokenizer cannot read the prompt ({error})") from None

    def end_tokens(self, model: Path) -> tuple[int, ...]:
        """Find the end tokens: as configured beside the model or tokenizer, or else the usual."""
        for path in (file.parent / name for name in _CONFIGS for file in (model, self._path)):
            if path.is_file() and (ends := _configured_ends(path)):
                return ends
        added = self._tokenizer.get_added_tokens_decoder()
        return tuple(number for number, token in added.items() if token.content in _USUAL_ENDS)

    def pieces(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text as it comes. It is decoded after the prompt, on which its spaces may depend."""
        sequence = list(prompt)
        text = self._tokenizer.decode(sequence)
        shown = len(text)
        for token in tokens:
            sequence.append(token)
            text = self._tokenizer.decode(sequence)
            whole = max(len(text.rstrip(_UNFINISHED)), shown)
            yield text[shown:whole]
            shown = whole
        yield text[shown:]


def _configured_ends(path: Path) -> tuple[int, ...]:
    with file_errors(f"read {path}"), located(str(path)):
        try:
            ends = json.loads(path.read_bytes()).get("eos_token_id")
        except (ValueError, AttributeError, RecursionError):
            raise InvalidValueError("it is no JSON object; mend it, or give --end-token") from None
        return token_ids("eos_token_id", [ends] if isinstance(ends, int) else ends or ())
