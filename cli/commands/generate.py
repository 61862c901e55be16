"""`fixtensor generate`."""

import json
import re
from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import printable
from fixtensor.cli.readers.tokenizer import Vocabulary
from fixtensor.runtime.generation import generate


@click.command("generate")
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "--tokenizer",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The model's tokenizer.json.",
)
@click.option("--prompt", required=True, help="The text to continue, as it stands.")
@click.option(
    "--max-tokens",
    type=click.IntRange(min=1),
    default=100,
    show_default=True,
    metavar="N",
    help="Stop after this many tokens, if no end token has come.",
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
@options.session_options
def command(
    model: Path,
    tokenizer: Path,
    prompt: str,
    end_tokens: tuple[int, ...],
    as_json: bool,
    receipt: Path | None,
    **given: Any,
) -> None:
    """Continue a text with a language model, alike on every machine."""
    options.check_not_an_input(receipt, model, [str(tokenizer)])
    vocabulary = Vocabulary(tokenizer)
    ends = end_tokens or vocabulary.end_tokens(model)
    session = options.opened(model, *map(given.pop, ("dtype", "arithmetic", "fuse")))
    generation = generate(session, vocabulary.encode(prompt), end_tokens=ends, **given)
    pieces = vocabulary.pieces(generation.prompt, (t for t in generation if t not in ends))
    if as_json:
        text = "".join(pieces)
        click.echo(json.dumps({"tokens": generation.tokens, "text": text}))
    else:
        for piece in pieces:
            click.echo(_harmless(piece), nl=False)
        click.echo()
    if receipt:
        from fixtensor.receipts import of_generation  # this brings in all of `vectors`

        of_generation(generation).save(receipt)


def _harmless(text: str) -> str:
    """A model's text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: printable(found[0]), text)
