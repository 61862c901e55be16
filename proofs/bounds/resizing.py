"""A session's formats with the same fraction bits and other widths."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.program.steps import Operand
from fixtensor.fixedpoint.scalar import Fixed, fixed_format, format_of
from fixtensor.proofs.bounds.model_program import Held, ModelProgram
from fixtensor.runtime.formats import Formats, input_format, node_format
from fixtensor.runtime.sessions import Session


def needed_formats(
    session: Session, whole: ModelProgram, magnitudes: Mapping[Operand, int]
) -> Formats:
    """Estimate the narrowest formats that hold these mantissas.

    One format stays one. Otherwise just the inputs and nodes that hold any are named.
    """

    def holding(fixed: type[Fixed], values: Iterable[Held]) -> type[Fixed]:
        whole_bits = (
            (magnitudes[variable] + 1).bit_length() - held_in.frac_bits
            for variable, held_in in values
            if held_in and magnitudes[variable] <= format_of(held_in).largest  # it is no mask
        )
        return fixed_format(
            fixed.frac_bits, min(max(fixed.frac_bits + max([0, *whole_bits]), 2), WIDEST)
        )

    formats = session.formats
    if formats.is_uniform:
        return replace(formats, base=holding(formats.base, whole.values.values()))
    inputs = {
        info.name: holding(input_format(formats, info.name), [whole.values[info.name]])
        for info in session.get_inputs()
        if whole.values[info.name].fixed
    }
    nodes = {
        each.node.name: holding(node_format(formats, each.node), each.own)
        for each in whole.nodes
        if any(held.fixed for held in each.own)
    }
    return replace(formats, inputs=inputs, nodes=nodes)


def narrowed(formats: Formats, needed: Formats) -> Formats:
    if formats.is_uniform:
        return needed
    return replace(formats, inputs=needed.inputs, nodes={**formats.nodes, **needed.nodes})


def widened(formats: Formats, bits: int) -> Formats:
    """Add so many whole bits to each format, as far as it can take them."""

    def wider(fixed: type[Fixed]) -> type[Fixed]:
        return fixed_format(fixed.frac_bits, min(fixed.magnitude_bits + bits, WIDEST))

    return replace(
        formats,
        base=wider(formats.base),
        nodes={name: wider(fixed) for name, fixed in formats.nodes.items()},
        inputs={name: wider(fixed) for name, fixed in formats.inputs.items()},
    )
