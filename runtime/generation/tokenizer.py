"""A language model's text side: its tokenizer, its chat template and its end tokens."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from fixtensor.fixedpoint.errors import FileError, InvalidValueError, UnsupportedError, located
from fixtensor.fixedpoint.public import public
from fixtensor.runtime.generation.configuration import Configuration, text_of
from fixtensor.runtime.loading.folders import companion_folders
from fixtensor.runtime.loading.hub import local_path

_FILE = "tokenizer.json"
_SETTINGS = (("tokenizer_config.json",), ("special_tokens_map.json",), ("chat_template.json",))
_SPECIAL_TOKENS = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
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

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")  # SentencePiece's
# GPT-2's alphabet: a visible byte is its Latin-1 letter, and the others follow from U+0100.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + rank): byte for rank, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}


@public("fixtensor")
class Tokenizer:
    """Reads a language model's tokenizer, chat template and end tokens. Needs the `generate` extra.

    Args:
        model: The model's file, folder or "hf://owner/name", beside which they lie.
        file: A tokenizer.json, in place of the model's own. The files beside it count too.

    Attributes:
        sha256: The hash of the text of tokenizer.json.
        template: The chat template, or None.
        template_sha256: Its hash, or None.
        end_tokens: The ids that end a text.
        context: The most tokens that the model takes, or None if no file says.

    >>> import fixtensor as ft
    >>> ft.Tokenizer("chat-model").end_tokens
    (0,)
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        file: str | os.PathLike[str] | None = None,
    ) -> None:
        if (place := None if model is None else local_path(model)) and not place.exists():
            raise FileError(f"cannot read the model: there is no file or folder {place}")
        folders = companion_folders(place) if place else []
        paths = [] if file is None else [local_path(file)]
        files = Configuration([*folders, *(path.parent for path in paths)])
        if not (paths := paths or files.files(_FILE)):
            raise FileError(
                f"there is no {_FILE} beside the model; copy it there, or name it with "
                "--tokenizer, or with Tokenizer(file=...)"
            )
        self._content = text_of(paths[0])
        with located(str(paths[0])):
            self._parse()
        self.sha256 = _sha256(self._content)
        self.template = _template(files)
        self.template_sha256 = self.template and _sha256(self.template)
        self.context = files.context()
        named = {key: files.value(key, _SETTINGS) for key in _SPECIAL_TOKENS}
        named = {key: x.get("content") if isinstance(x, dict) else x for key, x in named.items()}
        self._special_tokens = {key: x for key, x in named.items() if isinstance(x, str)}
        self.end_tokens = self._end_tokens(files.tokens("eos_token_id"))

    def _parse(self) -> None:
        with _extra_needed():
            import tokenizers
        try:
            self._parsed = tokenizers.Tokenizer.from_str(self._content)
        except Exception as error:  # the library raises nothing narrower
            raise InvalidValueError(f"it is not a {_FILE} ({error})") from None
        self._parsed.no_padding()
        self._parsed.no_truncation()
        self._added = self._parsed.get_added_tokens_decoder()

    def _end_tokens(self, configured: tuple[int, ...]) -> tuple[int, ...]:
        """A chat model's configuration may name only the end token of the model that it was."""
        usual = [number for number, token in self._added.items() if token.content in _USUAL_ENDS]
        named = self._parsed.token_to_id(self._special_tokens.get("eos_token", ""))
        return tuple(sorted({*(configured or usual), *([] if named is None else [named])}))

    def encode(self, prompt: str | Sequence[Mapping[str, str]]) -> list[int]:
        """Return the ids of a text, or of a conversation up to the assistant's next answer.

        Args:
            prompt: A text, which gets the start and end tokens that the tokenizer adds unless it
                has them. Or messages, each with a "role" and a "content".

        >>> import fixtensor as ft
        >>> tokenizer = ft.Tokenizer("chat-model")
        >>> tokenizer.encode("cad"), tokenizer.encode([{"role": "user", "content": "cad"}])
        ([3, 1, 4], [6, 8, 3, 1, 4, 0, 7, 8])
        """
        text = prompt if isinstance(prompt, str) else self._rendered(prompt)
        try:
            encoding = self._parsed.encode(text, add_special_tokens=isinstance(prompt, str))
        except Exception as error:
            raise InvalidValueError(f"the tokenizer cannot read the prompt ({error})") from None
        ids, is_added = list(encoding.ids), [source is None for source in encoding.sequence_ids]
        before, after = (len(list(takewhile(bool, x))) for x in (is_added, is_added[::-1]))
        if before and ids[:before] == ids[before : 2 * before]:
            ids = ids[before:]
        if after and ids[-after:] == ids[-2 * after : -after]:
            ids = ids[:-after]
        return ids

    def _rendered(self, messages: Sequence[Mapping[str, str]]) -> str:
        if not self.template:
            raise UnsupportedError(
                "the model has no chat template; give a plain prompt, or put a "
                "chat_template.jinja beside it"
            )
        with _extra_needed():
            from fixtensor.runtime.generation.templates import rendered
        return rendered(self.template, messages, self._special_tokens)

    def _is_silent(self, token: int) -> bool:
        """Whether it is no part of a text: a special token, or an id beyond the vocabulary."""
        if token in self._added:
            return bool(self._added[token].special)
        return token >= 2**32 or self._parsed.id_to_token(token) is None

    def __getstate__(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if key not in ("_parsed", "_added")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._parse()


def last_spoken(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[int]:
    """Return the text's last token, if it has any, on which the next one's space depends."""
    return next(([token] for token in reversed(tokens) if not tokenizer._is_silent(token)), [])


def token_bytes(tokenizer: Tokenizer, token: int, before: list[int]) -> bytes:
    """Return what a token adds to a text whose `last_spoken` is `before`, in UTF-8."""
    if tokenizer._is_silent(token):
        return b""
    decode, name = tokenizer._parsed.decode, token_name(tokenizer, token)
    if (found := _BYTE_TOKEN.fullmatch(name)) and decode([token]) != name:
        return bytes.fromhex(found[1])
    if _UNFINISHED in decode([token]) and _BYTE_OF_LETTER.keys() >= set(name):
        return bytes(map(_BYTE_OF_LETTER.__getitem__, name))  # only some of a character's
    return str(decode([*before, token])[len(decode(before)) :]).encode()


def token_name(tokenizer: Tokenizer, token: int) -> str:
    """Return a token as the vocabulary spells it."""
    return tokenizer._parsed.id_to_token(token) or ""


def _template(files: Configuration) -> str | None:
    for path in files.files("chat_template.jinja"):
        return text_of(path)
    found = files.value("chat_template", _SETTINGS)
    if isinstance(found, list):
        usual = (x for x in found if isinstance(x, dict) and x.get("name") == "default")
        found = next(usual, {}).get("template")
    return found if isinstance(found, str) else None


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


@contextmanager
def _extra_needed() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise UnsupportedError("text needs an extra: pip install 'fixtensor[generate]'") from None
