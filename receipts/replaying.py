"""Checks a generation: its words with the tokenizer, and its tokens with the model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from weakref import WeakKeyDictionary

from fixtensor.fixedpoint.errors import FixtensorError, located
from fixtensor.receipts.generated import Generated
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.requests import Request, recomputed
from fixtensor.runtime.generation.states import Cache
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor
from fixtensor.vectors.case import MismatchError

_PIECE = 512  # tokens in a run, whose logits and attention scores are in memory together
_TRIED = 3  # tokens at the start of each
_SHOWN = 30  # characters

_Rows = dict[int, AnyTensor]  # some of a piece's logits
# A session's last trial of a text's first tokens. All chats open with those of their template.
_openings: WeakKeyDictionary[Session, tuple[tuple[int, ...], _Rows]] = WeakKeyDictionary()


def check_words(generated: Generated, tokenizer: Tokenizer | None) -> None:
    """Check all that follows from the messages and the tokens. A transcript needs the tokenizer."""
    if (transcript := generated.transcript) and tokenizer:
        _check_hash("tokenizer", transcript.tokenizer, tokenizer.sha256)
        if transcript.messages:
            _check_hash("chat template", transcript.template, tokenizer.template_sha256)
    request = generated.request(tokenizer=tokenizer if transcript else None, transcript=transcript)
    found = recomputed(request, generated.tokens)
    if found.prompt != generated.prompt:
        raise MismatchError("the prompt's tokens are not those of its text or its messages")
    if found.tokens != generated.tokens:
        raise MismatchError(f"the text ends before token {len(found.tokens)}, but the tokens go on")
    if transcript and found.text != transcript.text:
        at = next(n for n, (x, y) in enumerate(zip_longest(found.text, transcript.text)) if x != y)
        claimed, true = (text[at : at + _SHOWN] for text in (transcript.text, found.text))
        raise MismatchError(
            f"the text is wrong from character {at}: the receipt has {claimed!r}, "
            f"the tokens give {true!r}"
        )
    if generated.ending and found.finish_reason != generated.ending.finish_reason:
        raise MismatchError(
            f"the finish reason is wrong: the receipt has {generated.ending.finish_reason!r}, "
            f"the tokens give {found.finish_reason!r}"
        )


def _check_hash(subject: str, claimed: str | None, found: str | None) -> None:
    if found != claimed:
        ours = f"its hash is {found}" if found else "there is none"
        raise MismatchError(f"the {subject} differs from the receipt's: {ours}, not {claimed}")


def first_wrong_token(decoder: Decoder, request: Request, tokens: Sequence[int]) -> str | None:
    """Say which is the first that the model does not choose.

    Token by token is what counts. Many at once is a shortcut, which can only agree.
    """
    with suppress(FixtensorError):
        if tuple(_agreeing(request, tokens, _at_once(decoder, request, tokens))) == tuple(tokens):
            return None
    *_, last = chosen = list(_agreeing(request, tokens, _in_turn(decoder, request, tokens)))
    if (claimed := tokens[position := len(chosen) - 1]) == last:
        return None
    return f"token {position} is wrong: the receipt has {claimed}, the model gives {last}"


def _agreeing(request: Request, tokens: Sequence[int], rows: Iterator[AnyTensor]) -> Iterator[int]:
    """Yield the choice from each row of logits, up to the first that is another token."""
    for position, (claimed, logits) in enumerate(zip(tokens, rows, strict=False)):
        with located(f"token {position}"):
            token = request.sampling.token(logits, position)
        yield token
        if token != claimed:
            return


def _in_turn(decoder: Decoder, request: Request, tokens: Sequence[int]) -> Iterator[AnyTensor]:
    cache = Cache()
    for position in range(len(tokens)):
        with located(f"token {position}"):
            logits, cache = decoder.run((*request.start, *tokens[:position]), cache, request)
        yield logits


def _at_once(decoder: Decoder, request: Request, tokens: Sequence[int]) -> Iterator[AnyTensor]:
    """Yield each token's logits, but stop if the model lets later tokens change them.

    One that takes a quantisation scale from a whole tensor does, as does one that looks ahead. It
    might agree with tokens that it would never generate. So each piece's start is run in steps too.
    """
    sequence, cache = (*request.start, *tokens[:-1]), Cache()
    size = _PIECE if decoder.states else len(sequence)
    for start in range(0, len(sequence), size):
        known = sequence[: start + size]
        rows, following = decoder.run_for_rows(known, cache, request)
        if len(rows) != len(known) - start:
            return
        for row, alone in _trial(decoder, request, known[: start + _TRIED], cache).items():
            if not alone.identical(rows[row]):
                return
        yield from rows[max(len(request.start) - 1 - start, 0) :]
        cache = following


def _trial(decoder: Decoder, request: Request, tokens: tuple[int, ...], cache: Cache) -> _Rows:
    """Run the tokens past the cache in steps, as generation does: two of them, and then one."""
    is_opening = not (cache.length or request.decoder_prompt or request.inputs)
    tried, rows = _openings.get(decoder.session, ((), {}))
    if is_opening and tried == tokens:
        return rows
    start, rows = cache.length, {}
    for count in {1: (), 2: (1, 2)}.get(len(tokens) - start, (2, 3)):
        rows[count - 1], cache = decoder.run(tokens[: start + count], cache, request)
    if is_opening:
        _openings[decoder.session] = tokens, rows
    return rows
