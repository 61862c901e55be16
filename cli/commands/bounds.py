"""`fixtensor bounds`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.main import MISMATCH
from fixtensor.cli.output.terminal import aligned, complain, printable
from fixtensor.cli.readers.boxes import range_options, required, shape_option
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.proofs.bounds.boxes import Ranges, Shapes
from fixtensor.proofs.bounds.proof import Bounds, prove_bounds
from fixtensor.proofs.fields import FIELDS
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.sessions import Session, bound_graph_of


@click.command("bounds")
@click.argument("model", type=options.MODEL)
@range_options
@shape_option
@click.option(
    "--field", metavar="FIELD", help=f"Check that nothing wraps in {', '.join(FIELDS)} or a prime."
)
@click.option("--json", "as_json", is_flag=True, help="Print the ranges as JSON, in mantissas.")
@click.option(
    "--narrowest",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the narrowest safe formats to a .json file, which --dtype takes.",
)
@options.session_options
@options.ezkl_option
def command(
    model: Path,
    ranges: Ranges | None,
    shapes: Shapes,
    field: str | None,
    as_json: bool,
    narrowest: Path | None,
    **settings: Any,
) -> None:
    """Prove the range of every value, for all inputs in a box.

    Exits 1 unless it proves that no such input, once it is rounded, can make a run fail.

    \b
      fixtensor bounds model.onnx --range 0 1 --field goldilocks
    """
    if narrowest and narrowest.suffix != ".json":
        raise click.UsageError("--dtype takes a file of formats only if its name ends in .json")
    ranges, session = required(ranges), options.opened(model, **settings)
    bounds = prove_bounds(session, ranges, shapes=shapes, field=field)
    if as_json:
        click.echo(bounds.to_json())
    else:
        click.echo("\n".join([*aligned(list(_rows(session, bounds)), "<<<<>>>>"), ""]))
        click.echo("\n".join(map(printable, _answers(session, bounds))))
    if narrowest and (found := bounds.narrowest_format):
        formats = found if isinstance(found, Formats) else Formats(found, fuse=session.patterns)
        formats.save(narrowest)
    elif narrowest:
        complain("Not written", f"{narrowest}, since no format is proved safe")
    if bounds.risks:
        complain("Not proved safe", str(bounds.risks[0]))
        raise click.exceptions.Exit(MISMATCH)


def _rows(session: Session, bounds: Bounds) -> Iterator[list[str]]:
    formats = {name: format_of(fixed).name for name, fixed in bounds.formats.items()}

    def cells(name: str) -> list[str]:
        value = bounds.values[name]
        return [name, formats.get(name, ""), *value.decimals(), str(value.magnitude.bit_length())]

    yield ["node", "operator", "value", "format", "low", "high", "bits", "accumulator"]
    for name, shape in bounds.shapes.items():
        yield ["input", "x".join(map(str, shape)), *cells(name), ""]
    for node, width in zip(bound_graph_of(session).nodes, bounds.nodes, strict=False):
        for name in () if node.is_constant else node.node.outputs:
            if name in bounds.values:
                yield [width.name, width.op_type, *cells(name), str(width.accumulator_bits or "")]


def _answers(session: Session, bounds: Bounds) -> Iterator[str]:
    fmt, is_uniform = format_of(session.dtype), session.formats.is_uniform
    is_cut_short = any(risk.kind == "unbounded" for risk in bounds.risks)

    def answer(question: str, kind: str) -> str:
        places = [risk.place for risk in bounds.risks if risk.kind == kind]
        if places:
            more = f" and {len(places) - 1} more" if len(places) > 1 else ""
            return f"{question}: possible in {places[0]}{more}"
        return f"{question}: {'not known' if is_cut_short else 'impossible'}"

    question = f"overflow of {fmt.name}" if is_uniform else "overflow"
    saturates = session.arithmetic.overflow == "saturate"
    yield f"{question}: saturates" if saturates else answer(question, "overflow")
    yield answer("division by zero", "zero divisor")
    if bounds.field:
        yield answer(f"wrapping in {bounds.field.name}", "field")
    if bounds.guarded_inputs:
        names = ", ".join(map(repr, bounds.guarded_inputs))
        yield f"floats too small for their format: a run may refuse them in {names}"
    found = bounds.narrowest_format
    if isinstance(found, Formats):
        name = "--narrowest FILE writes them"
    else:
        name = format_of(found).name if found else "none is proved"
    which = f"format with {fmt.frac_bits}" if is_uniform else "formats with these"
    yield f"narrowest safe {which} fraction bits: {name}"
