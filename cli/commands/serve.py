"""`fixtensor serve`."""

import gc
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.options import Command
from fixtensor.cli.output.terminal import printable
from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.files import file_errors
from fixtensor.runtime.generation.scheduler import PREFIX_BYTES, ROWS
from fixtensor.runtime.generation.tokenizer import Tokenizer
from fixtensor.runtime.loading.folders import companion_folders
from fixtensor.runtime.loading.hub import SCHEME

_CONTEXT = 4096
_MEBIBYTE = 2**20


def _count(
    flag: str, default: int | None, text: str, least: int = 1
) -> Callable[[Command], Command]:
    kind = click.IntRange(min=least)
    return click.option(flag, type=kind, default=default, show_default=True, metavar="N", help=text)


@click.command("serve", epilog=options.MODEL_HELP)
@click.argument("model", type=options.MODEL)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 for any."
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs an API key.",
)
@click.option(
    "--api-key",
    envvar="FIXTENSOR_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="Answer only requests that have this key.",
)
@click.option("--name", help="The model's name in requests. By default its folder's, or the hub's.")
@options.tokenizer_option
@options.sign_option
@_count(
    "--context", None, f"The most tokens in a request. By default the model's, up to {_CONTEXT}."
)
@_count("--batch-size", ROWS, "The requests that run at once.")
@_count("--queue", 64, "The requests that may wait.", least=0)
@_count("--body-bytes", _MEBIBYTE, "The largest request.")
@_count("--prefix-mib", PREFIX_BYTES // _MEBIBYTE, "The memory for recent prompts.", least=0)
@options.session_options
def command(
    model: Path,
    host: str,
    port: int,
    name: str | None,
    tokenizer: Path | None,
    sign: Path | None,
    context: int | None,
    prefix_mib: int,
    **given: Any,
) -> None:
    """Answer OpenAI's requests for completions or embeddings, each with a receipt."""
    try:
        from fixtensor.cli.server.app import Settings, server_of
        from fixtensor.cli.server.guard import is_loopback
    except ImportError:
        raise UnsupportedError("a server needs an extra: pip install 'fixtensor[serve]'") from None
    if not (given["api_key"] or is_loopback(host)):
        raise click.UsageError("others can reach this --host; set FIXTENSOR_API_KEY or --api-key")
    key, vocabulary = options.signing_key(sign), Tokenizer(model, tokenizer)
    if context and context > (most := vocabulary.context or context):
        raise click.UsageError(f"the model takes {most:,} tokens, so --context can be no more")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with file_errors(f"listen on port {port} of {host}"):
        listener = socket.create_server((host, port), family=family)
    with listener:
        session = options.opened(model, *map(given.pop, ("dtype", "arithmetic", "fuse")))
        settings = Settings(
            name=name or _usual_name(model),
            signing_key=key,
            context=context or min(vocabulary.context or _CONTEXT, _CONTEXT),
            prefix_bytes=prefix_mib * _MEBIBYTE,
            **given,
        )
        with server_of(session, vocabulary, settings) as server, suppress(KeyboardInterrupt):
            gc.collect()
            gc.freeze()  # or all answers would stall whenever the collector walks the model
            url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
            click.echo(f"Serving {printable(settings.name)} at {url}")
            server.run([listener])


def _usual_name(model: Path) -> str:
    given: str = click.get_current_context().meta[options.MODEL_AS_GIVEN]
    if given.startswith(SCHEME):
        return given.removeprefix(SCHEME)
    return companion_folders(model)[-1].resolve().name
