"""Finds the formats with the smallest circuit, among those that keep a model's outputs close."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.scalar import Fixed, fixed_format, format_of
from fixtensor.proofs.bounds.boxes import Ranges, Shapes
from fixtensor.proofs.bounds.proof import prove_bounds
from fixtensor.proofs.circuits.disclosure import Disclosure
from fixtensor.proofs.circuits.languages import find_language
from fixtensor.proofs.circuits.selection import kept_outputs
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.fields import Field, prime_field
from fixtensor.runtime.formats import AUTO, Formats, named_formats
from fixtensor.runtime.report.node_search import fewest_bits
from fixtensor.runtime.report.search import FEWEST_BITS
from fixtensor.runtime.report.survey import Fitter, Survey
from fixtensor.runtime.sessions import Session, bound_graph_of, model_of, reloaded

_MOST_BITS = 48  # of a fraction, in a single format
_COSTLY_SHARE = 1 / 5
_MORE_BITS = 4, 8


def cheapest_formats(
    session: Session,
    ranges: Ranges,
    input_feed: Mapping[str, Any],
    tolerance: float,
    *,
    target: str = "circom",
    field: Field | str | int = "bn254",
    shapes: Shapes | None = None,
    commit: Collection[str] = (),
    outputs: Collection[str] = (),
    argmax: bool = False,
) -> Formats:
    """Find the formats with the smallest circuit whose outputs are close to the float model's.

    It needs the `report` extra.

    Args:
        session: The model and its arithmetic. Its formats are one start of the search.
        ranges: The box, as for `write_circuit`.
        input_feed: The samples, for each input's name.
        tolerance: The largest error allowed in a public output. Labels must be equal.
        target: As for `write_circuit`.
        field: Likewise.
        shapes: Likewise.
        commit: Likewise.
        outputs: Likewise. Only these are compared.
        argmax: Likewise. Only the winning classes are then compared.

    >>> import numpy as np, fixtensor as ft
    >>> session, feed = ft.Session("model.onnx", ft.FP16x16), {"image": np.load("samples.npy")}
    >>> formats = ft.vectors.cheapest_formats(session, (0, 1), feed, 0.01)
    >>> ft.inspect("model.onnx", feed, formats, compare=[]).main.meets(0.01)
    True
    """
    chosen, prices = prime_field(field), find_language(target).prices
    disclosure = Disclosure(commit=commit, outputs=outputs, argmax=argmax)
    disclosure.check(session, chosen)
    survey = Survey(model_of(session), session.formats, session.arithmetic, session.fuse)
    fitter = survey.fitter(input_feed, tolerance, kept_outputs(session, disclosure), argmax)
    refusals = []

    def loaded(formats: Formats) -> Session:
        return reloaded(session, formats, session.arithmetic)

    @cache
    def costs(formats: Formats) -> dict[str, int]:
        """Empty for formats that will not do."""
        if not fitter.meets(formats):
            return {}
        try:
            return Synthesis(loaded(formats), ranges, shapes, disclosure).netlist(chosen, prices)[1]
        except FixtensorError as error:
            refusals.append(error)
            return {}

    def for_the_box(formats: Formats) -> Formats:
        """The search gives room to the samples. More costs nothing, and spares checks."""
        safe = prove_bounds(loaded(formats), ranges, shapes=shapes).narrowest_format or formats
        safe = safe if isinstance(safe, Formats) else replace(formats, base=safe)
        return safe if fitter.meets(safe) else formats

    def cheapest(*candidates: Formats) -> Formats | None:
        return min(filter(costs, candidates), key=lambda x: sum(costs(x).values()), default=None)

    if (best := cheapest(*map(for_the_box, _finalists(session, fitter)))) is None:
        raise (
            refusals[0]
            if refusals
            else InvalidValueError(
                f"no formats keep the outputs within {tolerance:g} of the float model's, with its "
                "labels; `fixtensor inspect --tolerance` shows where they part"
            )
        )
    if named_formats(AUTO, session.arithmetic):  # the tools that it follows have one format
        return best
    return cheapest(best, *_with_finer_nodes(session, best, costs(best))) or best


def _finalists(session: Session, fitter: Fitter) -> Iterator[Formats]:
    """Fewer bits make narrower checks, but each change of format is a rounding to pay for."""

    def single(frac_bits: int) -> Formats:
        return Formats(fixed_format(frac_bits, WIDEST // 2 + frac_bits), fuse=session.patterns)

    starts = [] if session.formats.is_uniform else [session.formats]
    if fitter.meets(single(_MOST_BITS)):
        frac_bits = fewest_bits(lambda bits: fitter.excess(single(bits)), FEWEST_BITS, _MOST_BITS)
        starts.append(single(frac_bits))
        yield single(frac_bits)
    if not named_formats(AUTO, session.arithmetic):
        yield from filter(None, map(fitter.cheapest_from, starts))


def _with_finer_nodes(
    session: Session, formats: Formats, costs: Mapping[str, int]
) -> Iterator[Formats]:
    """More bits can cost less: a rounding goes, or a softmax that can no longer make a tie."""
    nodes = [bound.node for bound in bound_graph_of(session).nodes]
    for node in (x for x in nodes if costs.get(str(x), 0) > _COSTLY_SHARE * sum(costs.values())):
        for bits in _MORE_BITS:
            finer, reached = dict(formats.nodes), set(node.outputs)
            for later in (x for x in nodes if x is node or reached.intersection(x.inputs)):
                reached.update(later.outputs)
                finer[later.name] = _finer(finer.get(later.name, formats.base), bits)
            yield replace(formats, nodes=finer)


def _finer(fixed: type[Fixed], bits: int) -> type[Fixed]:
    fmt = format_of(fixed)
    bits = min(bits, WIDEST - fmt.magnitude_bits)
    return fixed_format(fmt.frac_bits + bits, fmt.magnitude_bits + bits)
