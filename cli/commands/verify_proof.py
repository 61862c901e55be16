"""`fixtensor verify --circuit`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fixtensor.cli import options
from fixtensor.cli.output.proofs import public_lines
from fixtensor.cli.output.terminal import printable


def proof_options(command: options.Command) -> options.Command:
    """The command gets `circuit` and `commitments`."""
    click.option(
        "--commitment",
        "commitments",
        metavar="NAME=HASH",
        multiple=True,
        callback=lambda ctx, param, texts: dict(map(_named_hash, texts)),
        help="A commitment that the proof must have, to an input or to the weights. Repeatable.",
    )(command)
    return click.option(
        "--circuit",
        metavar="DIR",
        type=click.Path(file_okay=False, path_type=Path),
        help="The circuit of a proof, with its keys.",
    )(command)


def _named_hash(text: str) -> tuple[str, int]:
    name, _, digits = text.rpartition("=")
    try:
        return name, int(digits, 0)
    except ValueError:
        raise click.BadParameter(f"write it as x=1234 or x=0x4d2, not {text!r}") from None


def check_proof(paths: Sequence[Path], circuit: Path | None, commitments: dict[str, int]) -> None:
    from fixtensor.proofs.proving.groth16 import verify_proof  # no other kind of file needs it

    others = options.used_options().keys() - {"roots", "circuit", "commitments"}
    if circuit is None or len(paths) != 1 or others:
        raise click.UsageError("give one proof, with its --circuit and any --commitment")
    values = verify_proof(paths[0], circuit, commitments=commitments)
    click.echo("\n".join([printable(f"{paths[0]}: the proof holds"), *public_lines(values)]))
