"""`fixtensor circuit`."""

from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import aligned, printable
from fixtensor.cli.readers.boxes import range_options, required, shape_option
from fixtensor.proofs.bounds.boxes import Ranges
from fixtensor.proofs.circuits.languages import LANGUAGES
from fixtensor.proofs.circuits.languages.spelling import unit_of
from fixtensor.proofs.circuits.writing import write_circuit


@click.command("circuit")
@click.argument("model", type=options.MODEL)
@range_options
@shape_option
@click.option("--target", type=click.Choice(list(LANGUAGES)), default="circom", show_default=True)
@click.option(
    "-o",
    "--folder",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for circuit.circom, or for Noir's package.",
)
@click.option("--field", default="bn254", show_default=True, help="The field to compile it for.")
@click.option(
    "--public", metavar="INPUT", multiple=True, help="An input that the verifier sees. Repeatable."
)
@click.option(
    "--commit",
    metavar="INPUT",
    multiple=True,
    help="Publish a salted Poseidon hash of this private input. Repeatable.",
)
@click.option(
    "--commit-weights", is_flag=True, help="Make the weights private, and publish their hash."
)
@click.option(
    "--weight-range",
    nargs=2,
    metavar="LOW HIGH",
    help="The range that the circuit states for them.  [default: the least power of two]",
)
@click.option(
    "--reveal",
    metavar="NAME",
    multiple=True,
    help="A constant that may stay in the circuit's text; * matches any text. Repeatable.",
)
@click.option(
    "--weights",
    "weights_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The secret file for them and their salt.  [default: DIR.weights.json]",
)
@click.option(
    "--output",
    "outputs",
    metavar="NAME",
    multiple=True,
    help="Keep only this output, or this node's result. Repeatable.",
)
@click.option("--argmax", is_flag=True, help="Publish only the winning class.")
@click.option("--library", metavar="NAME", help="Write a template or a module, with no main.")
@click.option("--force", is_flag=True, help="Replace files that differ.")
@options.session_options
def command(model: Path, ranges: Ranges | None, folder: Path, **given: Any) -> None:
    """Write a circuit that computes the model's bits, for inputs in a box.

    \b
      fixtensor circuit model.onnx --range 0 1 --arithmetic floor --target circom -o DIR
    """
    settings = {name: given.pop(name) for name in ("dtype", "arithmetic", "fuse")}
    circuit = write_circuit(options.opened(model, **settings), required(ranges), folder, **given)
    counts = {**circuit.constraints, "in all": sum(circuit.constraints.values())}
    rows = [[place, f"{count:,}"] for place, count in counts.items()]
    click.echo("\n".join(aligned([["", "R1CS constraints, at most"], *rows], "<>")))
    for name, fixed in (circuit.formats or {}).items():
        click.echo(printable(f"{name!r} holds {unit_of(fixed)}"))
    click.echo(printable(f"wrote {', '.join(map(str, [*circuit.files, circuit.description]))}"))
    if circuit.weights_file:
        click.echo(f"commitment to the weights: {circuit.weights_commitment}")
        click.echo(printable(f"keep {circuit.weights_file} secret: it holds them and their salt"))
