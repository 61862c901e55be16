"""`fixtensor generate`."""

import json
import re
from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import complain, printable
from fixtensor.cli.readers import read_inputs, read_text
from fixtensor.fixedpoint.errors import counted
from fixtensor.runtime.generation import generate
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.prompts import Prompt
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.loading.folders import companion_files

_CHAT_TOKENS = 1000
_TEXT_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)


@click.command("generate", epilog=options.MODEL_HELP)
@click.argument("model", type=options.MODEL)
@click.option("--chat", metavar="TEXT", help="A message for a chat model to answer.")
@click.option("--system", metavar="TEXT", help="The system message that goes before it.")
@click.option("--prompt", metavar="TEXT", help="A text to continue, as it stands.")
@click.option("--chat-file", type=_TEXT_FILE, help="Read the message; - is standard input.")
@click.option("--prompt-file", type=_TEXT_FILE, help="Likewise, the text to continue.")
@options.encoding_option("such a file")
@click.option(
    "--input",
    "files",
    metavar="[NAME=]FILE",
    multiple=True,
    help="An encoder's input that is no text, such as Whisper's features.",
)
@options.tokenizer_option
@click.option(
    "--max-tokens",
    type=click.IntRange(min=1),
    default=100,
    metavar="N",
    help=f"Stop after this many tokens. By default 100, or {_CHAT_TOKENS} in a chat.",
)
@click.option(
    "--stop",
    multiple=True,
    metavar="TEXT",
    help="Stop before this text. Can be repeated.",
)
@click.option(
    "--end-token",
    "end_tokens",
    type=click.IntRange(min=0),
    multiple=True,
    metavar="ID",
    help="Stop at this token, in place of the model's own end tokens. Can be repeated.",
)
@click.option(
    "--temperature",
    metavar="NUMBER",
    help="Sample, with the logits divided by this. By default 0, which takes the likeliest token, "
    "or 1 with --top-k or --top-p.",
)
@click.option("--top-k", type=int, metavar="N", help="Draw from the N likeliest tokens.")
@click.option(
    "--top-p",
    metavar="NUMBER",
    help="Draw from the likeliest tokens, up to this share of the weight.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="The seed of the draws.")
@click.option("--json", "as_json", is_flag=True, help="Print the token ids and the text as JSON.")
@options.receipt_option
@options.sign_option
@options.session_options
def command(
    model: Path,
    files: tuple[str, ...],
    tokenizer: Path | None,
    as_json: bool,
    receipt: Path | None,
    sign: Path | None,
    **given: Any,
) -> None:
    """Answer a message, or continue a text, with a language model: alike on every machine."""
    if sign and not receipt:
        raise click.UsageError("--sign goes with --receipt")
    key = options.signing_key(sign, receipt)
    read = (tokenizer, given["chat_file"], given["prompt_file"], *companion_files(model))
    options.check_not_an_input(receipt, model, [*files, *map(str, filter(None, read))])
    words = ("chat", "system", "prompt", "chat_file", "prompt_file", "encoding")
    prompt = _prompt(not files, *map(given.pop, words))
    if isinstance(prompt, list) and "max_tokens" not in options.used_options():
        given["max_tokens"] = _CHAT_TOKENS
    given["tokenizer"] = Tokenizer(model, tokenizer)
    session = options.opened(model, *map(given.pop, ("dtype", "arithmetic", "fuse")))
    if files:
        given["inputs"] = read_inputs(files, session, inputs=Decoder(session).other_inputs)
    generation = generate(session, prompt, **given)
    if as_json:
        text, reason = "".join(generation.pieces()), generation.finish_reason
        click.echo(json.dumps({"tokens": generation.tokens, "text": text, "finish_reason": reason}))
    else:
        for piece in generation.pieces():
            click.echo(_harmless(piece), nl=False)
        click.echo()
    if generation.finish_reason == "length":
        is_full = generation.max_tokens < given["max_tokens"]
        cause = "the model's context is full" if is_full else "--max-tokens allows more"
        complain("Cut short", f"after {counted(generation.max_tokens, 'token')}; {cause}")
    if receipt:
        from fixtensor.receipts import of_generation  # this brings in all of `vectors`

        made = of_generation(generation)
        (made.signed(key) if key else made).save(receipt)


def _prompt(
    is_needed: bool,
    chat: str | None,
    system: str | None,
    text: str | None,
    chat_file: Path | None,
    text_file: Path | None,
    encoding: str | None,
) -> Prompt:
    if not is_needed <= sum(x is not None for x in (chat, text, chat_file, text_file)) <= 1:
        raise click.UsageError(
            "give one of --chat, --prompt, --chat-file and --prompt-file; or features, with --input"
        )
    if chat_file:
        chat = read_text(chat_file, encoding)
    if chat is not None:
        turns = {"system": system, "user": chat}
        return [{"role": role, "content": x} for role, x in turns.items() if x is not None]
    if system is not None:
        raise click.UsageError("--system goes with --chat or --chat-file")
    if text_file:
        return read_text(text_file, encoding)
    return () if text is None else text


def _harmless(text: str) -> str:
    """A model's text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: printable(found[0]), text)
