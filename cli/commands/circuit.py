"""`fixtensor circuit`."""

from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import aligned, printable
from fixtensor.cli.readers import TableStyle, read_inputs
from fixtensor.cli.readers.boxes import range_options, required, shape_option
from fixtensor.fixedpoint.errors import FileError
from fixtensor.proofs.bounds.boxes import Ranges
from fixtensor.proofs.circuits.languages import LANGUAGES, find_language
from fixtensor.proofs.circuits.languages.spelling import unit_of
from fixtensor.proofs.circuits.writing import Circuit, formats_path, write_circuit
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.sessions import Session, reloaded


@click.command("circuit", epilog=options.INPUT_HELP)
@click.argument("model", type=options.MODEL)
@click.argument("files", metavar="[INPUT...]", nargs=-1)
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
@click.option(
    "--tolerance",
    type=float,
    help="Take the formats with the smallest circuit whose outputs on INPUT are this close to the "
    "float model's, and write them to DIR/formats.json.",
)
@click.option("--force", is_flag=True, help="Replace files that differ.")
@options.session_options
@options.table_options
def command(
    model: Path,
    files: tuple[str, ...],
    ranges: Ranges | None,
    folder: Path,
    tolerance: float | None,
    style: TableStyle,
    **given: Any,
) -> None:
    """Write a circuit that computes the model's bits, for inputs in a box.

    \b
      fixtensor circuit model.onnx --range 0 1 --arithmetic floor --target circom -o DIR
    """
    settings = {name: given.pop(name) for name in ("dtype", "arithmetic", "fuse")}
    if bool(files) != (tolerance is not None):
        raise click.UsageError("--tolerance and samples go together: give both, or neither")
    session = Session(model, **settings)
    if tolerance is None:
        circuit = write_circuit(session, required(ranges), folder, **given)
        options.announce_choice(settings["dtype"], circuit.session or session)
    else:
        feed = read_inputs(files, session, style)
        circuit = _within_tolerance(session, required(ranges), feed, tolerance, folder, given)
    counts = {**circuit.constraints, "in all": sum(circuit.constraints.values())}
    rows = [[place, f"{count:,}"] for place, count in counts.items()]
    heading = find_language(given["target"]).prices.heading
    click.echo("\n".join(aligned([["", heading], *rows], "<>")))
    for name, fixed in (circuit.formats or {}).items():
        click.echo(printable(f"{name!r} holds {unit_of(fixed)}"))
    written = filter(None, [*circuit.files, circuit.description, circuit.formats_file])
    click.echo(printable(f"wrote {', '.join(map(str, written))}"))
    if circuit.weights_file:
        click.echo(f"commitment to the weights: {circuit.weights_commitment}")
        click.echo(printable(f"keep {circuit.weights_file} secret: it holds them and their salt"))


def _within_tolerance(
    session: Session,
    ranges: Ranges,
    feed: dict[str, Any],
    tolerance: float,
    folder: Path,
    given: dict[str, Any],
) -> Circuit:
    from fixtensor.proofs.circuits.tolerance import cheapest_formats  # imports the report's code

    if given["commit_weights"]:
        raise click.UsageError(
            "formats that --tolerance finds would tell of the weights; with --commit-weights, "
            "leave it out"
        )
    shared = {
        name: given[name] for name in ("target", "field", "shapes", "commit", "outputs", "argmax")
    }
    formats = cheapest_formats(session, ranges, feed, tolerance, **shared)
    path = formats_path(folder, given["library"])
    if path.exists() and not given["force"] and Formats.load(path) != formats:
        raise FileError(f"{path} exists and differs; replace it with --force")
    circuit = write_circuit(reloaded(session, formats, session.arithmetic), ranges, folder, **given)
    formats.save(path)
    click.echo(printable(f"formats: {formats}; --dtype {path} gives other commands these bits"))
    return circuit
