"""Cases for one operator, which need no model: a seeded suite, or a whole lookup table."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, format_of
from fixtensor.ops.facts.samples import Sample
from fixtensor.runtime.formats import FormatChoice, Formats, named_formats
from fixtensor.runtime.running.trace import Trace
from fixtensor.runtime.sessions import Session, model_of
from fixtensor.tensor.tensor import Tensor
from fixtensor.vectors.case import Case, reason_for
from fixtensor.vectors.suites.draws import Draws
from fixtensor.vectors.suites.forgeries import Forger
from fixtensor.vectors.suites.layouts import (
    OUTPUT,
    layout_of,
    no_table,
    one_node_model,
    operator_named,
    table_layout,
    with_output_types,
    with_shapes,
)
from fixtensor.vectors.suites.probes import Probe, Prober


@public("fixtensor.results")
class Suite(NamedTuple):
    """A one-node model and its cases: the first two arguments of `export`."""

    session: Session
    cases: Sequence[Case]


def operator_suite(
    name: str,
    dtype: type[Fixed] | str = FP16x16,
    arithmetic: str | Arithmetic | None = None,
    *,
    attributes: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
    random_cases: int = 12,
) -> Suite:
    """Valid cases for one operator, each flagged with the mistake that it hunts, then invalid ones.

    Args:
        name: The operator's name in ONNX.
        dtype: One format, or its name. There is no model to choose from, so "auto" is FP16x16.
        arithmetic: As for `Session`.
        attributes: The node's attributes.
        shapes: Other shapes for the inputs `a`, `b` and so on than the operator's small ones.
        seed: The seed of the random cases.
        random_cases: How many of those there are.

    >>> import fixtensor as ft
    >>> session, cases = ft.vectors.operator_suite("Mul", arithmetic="floor")
    >>> sorted({case.reject for case in cases if case.reject})
    ['hint', 'output', 'overflow', 'range']
    """
    if type(seed) is not int or type(random_cases) is not int or random_cases < 0:
        raise InvalidValueError("seed must be an integer, and random_cases a count")
    operator, fixed = operator_named(name), _one_format(dtype)
    try:
        usual = layout_of(operator, attributes or {})
        layout = with_shapes(usual, shapes or {})
        session = Session(one_node_model(operator, layout, attributes or {}), fixed, arithmetic)
        prober = Prober(session, Draws(f"{operator.name}/{seed}"))
        probes = chain(
            prober.near_zero(),
            prober.landmarks() if _starts_with_one_number(usual) else (),
            prober.ties(),
            prober.limits(),
            prober.cancelling() if layout.has_sums else (),
            prober.inexact(random_cases),
        )
        distinct = list(_distinct(probes))
    except (InvalidTypeError, InvalidValueError, IndexError) as error:
        if attributes or shapes:
            raise
        raise UnsupportedError(
            f"{operator.name} has no suite ({error}); export a model that uses it"
        ) from error
    cases = sorted(map(_case, distinct), key=lambda case: case.reject is not None)
    if cases[0].reject and isinstance(first := distinct[0].outcome, Exception):
        raise first  # no input has a result
    forger = Forger(session, operator, prober, distinct)
    return _suite(session, list(_with_forgeries(cases, forger, prober)))


def _with_forgeries(cases: list[Case], forger: Forger, prober: Prober) -> Iterator[Case]:
    cases = [forger.unbounded(x) if x.reject == "overflow" else x for x in cases]
    yield from cases
    overflows = (x for x in map(_case, prober.at_ends()) if x.reject == "overflow")
    yield from forger.lone_overflows(cases, overflows)
    yield from forger.wrong_outputs()
    yield from forger.wrong_hints()
    yield from forger.outside_inputs()


def _starts_with_one_number(layout: Sample) -> bool:
    return isinstance(shape := layout.inputs[0], tuple) and math.prod(shape) == 1


def _one_format(dtype: FormatChoice) -> type[Fixed]:
    formats = named_formats(dtype, Arithmetic()) or Formats(FP16x16)
    if not formats.is_uniform:
        raise InvalidValueError(
            "an operator's cases are in one format; name it, as with --dtype FP16x16"
        )
    return formats.base


def _suite(session: Session, cases: Sequence[Case]) -> Suite:
    model = model_of(session)
    model = model.with_outline(with_output_types(model.outline, cases[0].outputs or {}))
    with warnings.catch_warnings(action="ignore"):  # the first session has given them
        session = Session(model, session.dtype, session.arithmetic)
    return Suite(session, [replace(case, id=str(number)) for number, case in enumerate(cases)])


def _distinct(probes: Iterator[Probe]) -> Iterator[Probe]:
    """Probes with the same inputs become one, with the flags of all."""
    merged: dict[tuple[int, ...], Probe] = {}
    for probe in probes:
        key = tuple(int(raw) for tensor in probe.inputs.values() for raw in tensor.raw.flat)
        first = merged.setdefault(key, probe)
        merged[key] = replace(first, flags=tuple(dict.fromkeys(first.flags + probe.flags)))
    return iter(merged.values())


def _case(probe: Probe) -> Case:
    if isinstance(outcome := probe.outcome, Trace):
        return Case(probe.inputs, outcome.outputs, comment=probe.comment, flags=probe.flags)
    assert isinstance(outcome, ArithmeticError)
    reason = reason_for(outcome)
    return Case(probe.inputs, comment=probe.comment, flags=(*probe.flags, reason), reject=reason)


def lookup_table(
    name: str,
    low: Any,
    high: Any,
    dtype: type[Fixed] | str = FP16x16,
    arithmetic: str | Arithmetic | None = None,
    *,
    attributes: Mapping[str, Any] | None = None,
    step: int = 1,
) -> Suite:
    """One case, whose input `a` and output `y` are the columns of a function's table.

    Args:
        name: The name in ONNX of an elementwise operator.
        low: The lowest argument, as a real number.
        high: The highest.
        dtype: One format, or its name. There is no model to choose from, so "auto" is FP16x16.
        arithmetic: As for `Session`.
        attributes: The node's attributes.
        step: The distance between rows, in mantissas.

    >>> import fixtensor as ft
    >>> (table,) = ft.vectors.lookup_table("Exp", 0, 1, "f2w8").cases
    >>> table.inputs["a"].raw, table.outputs["y"].raw
    (array([0, 1, 2, 3, 4]), array([ 4,  5,  7,  8, 11]))
    """
    fixed = _one_format(dtype)
    one = format_of(fixed).one
    first, last = math.ceil(_bound(low) * one), math.floor(_bound(high) * one)
    if type(step) is not int or step < 1 or first > last:
        raise InvalidValueError(
            f"no mantissas lie from {low} to {high} in steps of {step}; "
            "put the lower end first, and take a positive whole step"
        )
    rows = (last - first) // step + 1
    check_size((rows,))
    operator = operator_named(name)
    model = one_node_model(operator, table_layout(operator, rows), attributes or {})
    session = Session(model, fixed, arithmetic)
    inputs = {"a": Tensor.from_raw(np.arange(rows, dtype=object) * step + first, fixed)}
    (column,) = session.run([OUTPUT], inputs)
    if not isinstance(column, Tensor) or column.shape != (rows,):
        raise no_table(operator)
    return _suite(session, [Case(inputs, {OUTPUT: column}, flags=("table",))])


def _bound(value: Any) -> Fraction:
    number = exact_number(value)
    if isinstance(number, float):
        raise InvalidValueError(f"a table cannot reach {value}; give finite ends")
    return Fraction(number)
