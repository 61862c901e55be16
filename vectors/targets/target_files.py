"""Turns cases into a target's files, and refuses any that a field cannot hold."""

import json
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import (
    FixtensorError,
    FixtensorWarning,
    InvalidValueError,
    RangeError,
    UnsupportedError,
    located,
)
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.hints import make_hint
from fixtensor.fixedpoint.scalar import Fixed, fixed_format
from fixtensor.proofs.fields import Field, prime_field
from fixtensor.proofs.signals import (
    HintPart,
    Selection,
    Signal,
    chosen_sources,
    chosen_values,
    is_real_tensor,
    new_identifier,
    signal_from,
)
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.formats import Formats, input_format
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.runtime.sessions import Session, bound_graph_of, reloaded
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import Tensor
from fixtensor.vectors.case import ERROR_REASONS, Case
from fixtensor.vectors.folder.encoding import member
from fixtensor.vectors.folder.json_lines import read_json
from fixtensor.vectors.folder.parameters import as_traced
from fixtensor.vectors.runs import lazy_trace, named_outputs
from fixtensor.vectors.targets.tools import (
    Assignment,
    Files,
    Setting,
    Spelling,
    find_target,
    json_line,
)
from fixtensor.vectors.targets.widths import Widths

SIGNALS, WIDTHS = "signals.json", "widths.json"

_Values: TypeAlias = Mapping[str, Value]  # as `chosen_values` gives them
_Signals: TypeAlias = dict[str, Signal]


class FieldExport:
    """Measures the bits that each node needs, and checks them against the field."""

    def __init__(self, session: Session, field: Field) -> None:
        self.session, self.field = session, field
        self.widths = Widths()
        self._sources: Collection[str] = ()

    def files(self, cases: Iterable[Case]) -> Files:
        return self._case_files(map(self._checked, cases))

    def _checked(self, case: Case) -> tuple[Case, _Values | None]:
        """A case with its true values, if it has any."""
        if case.reject in ERROR_REASONS:
            return case, None
        with located(f"case {case.id!r}"):
            # Only a valid case is known to hold the true outputs.
            outputs = named_outputs(self.session, case.inputs) if case.reject else case.outputs
            nodes = map(self._measured, lazy_trace(self.session, case.inputs))
            return case, chosen_values(case.inputs, nodes, outputs or {}, self._sources)

    def _measured(self, node: NodeTrace) -> NodeTrace:
        self.widths.add(node, self.field)
        return node

    def _case_files(self, cases: Iterable[tuple[Case, _Values | None]]) -> Files:
        for _ in cases:
            yield from ()


class TargetExport(FieldExport):
    """Adds a subfolder with the chosen signals of each case, as one tool reads them."""

    def __init__(
        self,
        session: Session,
        name: str,
        field: Field | None,
        signals: Selection | None,
        expect: Selection | None,
        signed: bool,
        spelling: Spelling | None = None,
    ) -> None:
        self._name, self._target = name, find_target(name)
        usual = prime_field(self._target.field)
        if field not in (None, usual) and not self._target.takes_any_field:
            raise InvalidValueError(f"{name} works in {usual.name} alone; leave out the field")
        if signed and not self._target.takes_signed:
            raise InvalidValueError(f"{name} has one way to write a sign; leave out --signed")
        if self._target.has_one_format and not session.formats.is_uniform:
            raise UnsupportedError(
                f"{name} holds all values in one format, and these have several; name one, as with "
                f"--dtype FP16x16 --arithmetic {self._target.arithmetic}"
            )
        super().__init__(session, field or usual)
        keywords = self._target.keywords
        self._inputs = chosen_sources(signals, session.get_inputs(), keywords)
        self._outputs = chosen_sources(expect, session.get_outputs(), keywords)
        self._sources = {*self._inputs.values(), *self._outputs.values()}
        self._setting = Setting(self.field, session.dtype.frac_bits, signed, self._operator())
        self._spelling = spelling or self._target.files
        self._latest: _Values = {}

    def warn_of_other_arithmetic(self) -> None:
        if (own := self._target.arithmetic) and self.session.arithmetic.recipes != own:
            warnings.warn(
                f"{own} rounds in its own way, and will differ from these vectors; "
                f"export with --arithmetic {own} to match it",
                FixtensorWarning,
                stacklevel=3,
            )

    def _operator(self) -> str | None:
        nodes = [bound.node for bound in bound_graph_of(self.session).nodes]
        chosen = tuple(self._inputs.values()), tuple(self._outputs.values())
        # Before opset 13 some defaults, such as Softmax's axis, were others.
        if len(nodes) != 1 or nodes[0].attributes or nodes[0].domain or nodes[0].opset < 13:
            return None
        return nodes[0].op_type if (nodes[0].inputs, nodes[0].outputs) == chosen else None

    def _case_files(self, cases: Iterable[tuple[Case, _Values | None]]) -> Files:
        folders: dict[str, str | None] = {}
        expectations: list[tuple[str, str]] = []

        def assignments() -> Iterator[Assignment]:
            taken: set[str] = set()
            for case, values in cases:
                with located(f"case {case.id!r}"):
                    assignment = self._assigned(
                        case, values, new_identifier(f"case_{case.id}", taken)
                    )
                folders[case.id] = assignment.name if assignment else None
                if assignment:
                    expectations.append(self._expectation(case, assignment))
                    yield assignment

        for path, text in self._spelling(assignments(), self._setting):
            yield f"{self._name}/{path}", text
            while expectations:
                yield expectations.pop()
        yield from expectations
        index = {"inputs": self._inputs, "outputs": self._outputs, "cases": folders}
        yield f"{self._name}/{SIGNALS}", json.dumps(index, indent=2) + "\n"

    def _expectation(self, case: Case, assignment: Assignment) -> tuple[str, str]:
        outputs = {name: self._setting.decimals(s) for name, s in assignment.outputs.items()}
        document = {"verdict": assignment.verdict, "flags": list(case.flags), "outputs": outputs}
        return f"{self._name}/{assignment.name}/expected.json", json_line(document)

    def _assigned(self, case: Case, values: _Values | None, name: str) -> Assignment | None:
        """None for a forgery that lies in none of the chosen signals, or that they cannot hold."""
        if values is None:
            unchecked = self._unchecked(case)
            sides = self._forged_signals(case, unchecked) if case.forged else None
            inputs = sides[0] if sides else self._signals(self._inputs, unchecked)
            return Assignment(name, "reject", inputs, {})
        self._latest = values
        true = self._signals(self._inputs, values), self._signals(self._outputs, values)
        if case.reject is None:
            return Assignment(name, "accept", *true)
        if (forged := self._forged_signals(case, values)) is None:
            return None
        is_true = all(
            np.array_equal(signal.values, side[key].values)
            for side, other in zip(true, forged, strict=True)
            for key, signal in other.items()
        )
        return None if is_true else Assignment(name, "reject", *forged)

    def _forged_signals(self, case: Case, values: _Values) -> tuple[_Signals, _Signals] | None:
        """The circuit's inputs and outputs, if the tool can be handed them."""
        if case.forged and self._target.has_typed_values:
            return None
        has_result = case.reject not in ERROR_REASONS
        try:
            values = {**values, **forged_values(case, self.field, self._sources)}
            inputs = self._signals(self._inputs, values)
            outputs = self._signals(self._outputs, values) if has_result else {}
        except RangeError:
            return None
        bits = self._target.signed_bits if self._setting.signed else None
        return (
            None
            if bits and any(x.magnitude >> bits for x in inputs.values())
            else (inputs, outputs)
        )

    def _signals(self, sources: Mapping[str, str], values: _Values) -> _Signals:
        signals = {name: signal_from(source, values) for name, source in sources.items()}
        for signal in signals.values():
            if signal.magnitude > self.field.largest:
                raise self.field.wrap_error(f"{signal.source!r}: a value", signal.magnitude)
        return signals

    def _unchecked(self, case: Case) -> dict[str, Value]:
        """Values for a case that has no result: those that a circuit with no range check would
        accept, or else zeros in the shapes of an earlier case."""
        given = {**self._constants, **case.inputs}
        for session in self._lenient_sessions:
            feeds = {
                name: _recast(value, input_format(session.formats, name))
                for name, value in case.inputs.items()
            }
            try:
                nodes, outputs = lazy_trace(session, feeds), named_outputs(session, feeds)
                values = chosen_values(feeds, nodes, outputs, self._sources) | given
                self._signals(self._inputs, values)
            except FixtensorError:
                continue
            return values
        return {name: _zeros_like(value) for name, value in self._latest.items()} | given

    @cached_property
    def _constants(self) -> dict[str, Value]:
        """The rounded constants, by the names that a trace gives them as sources."""
        graph = bound_graph_of(self.session)
        readers = (
            NodeTrace(
                bound.node.name,
                bound.node.op_type,
                {name: as_traced(value) for name, value in graph.taken_constants(bound).items()},
                {},
                (),
            )
            for bound in graph.nodes
        )
        return chosen_values(graph.constants, readers, {}, None)

    @cached_property
    def _lenient_sessions(self) -> list[Session]:
        """The model with room for larger results, and then with results that saturate."""
        session, formats = self.session, self.session.formats
        dtypes = [formats] if self._target.has_typed_values else [_widened(formats), formats]
        arithmetic = session.arithmetic.amended(recipes="standard", overflow="saturate")
        return [reloaded(session, dtype, arithmetic) for dtype in dtypes]


def forged_values(case: Case, field: Field, sources: Collection[str] | None) -> dict[str, Value]:
    """What a case to reject puts in the place of true values, as `chosen_values` gives them."""
    values = chosen_values({}, case.trace or (), case.outputs or {}, sources)
    for source, numbers in (case.forged or {}).items():
        elements = np.array([_in_field(x, field) for x in numbers.flat], object)
        # A hint is the one kind of value that has integers of any size.
        values[source] = HintPart(make_hint("bias", value=elements.reshape(numbers.shape)), "value")
    return values


def _in_field(number: int | Fraction, field: Field) -> int:
    if isinstance(number, int):
        return number
    if number.denominator % field.prime == 0:
        raise RangeError(f"{number.denominator} has no inverse in the field {field.name}")
    return field.decode(number.numerator * pow(number.denominator, -1, field.prime) % field.prime)


def read_signals(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The sources of a circuit's inputs and outputs, by their names there."""
    index = read_json(path)
    with located(f"{path} is damaged"):
        sides = [member(index, side, dict) for side in ("inputs", "outputs")]
        inputs, outputs = ({name: member(side, name, str) for name in side} for side in sides)
    return inputs, outputs


def _widened(formats: Formats) -> Formats:
    """With all the whole bits that cost no node a fraction bit, whichever formats it meets."""
    finest = max(
        x.frac_bits for x in (formats.base, *formats.nodes.values(), *formats.inputs.values())
    )

    def wide(fixed: type[Fixed]) -> type[Fixed]:
        bits = max(fixed.magnitude_bits, WIDEST - finest + fixed.frac_bits)
        return fixed_format(fixed.frac_bits, bits)

    return replace(
        formats,
        base=wide(formats.base),
        nodes={name: wide(fixed) for name, fixed in formats.nodes.items()},
        inputs={name: wide(fixed) for name, fixed in formats.inputs.items()},
    )


def _recast(value: Value, fixed: type[Fixed]) -> Value:
    return Tensor.from_raw(value.raw, fixed) if is_fixed_tensor(value) else value


def _zeros_like(value: Value) -> Value:
    if isinstance(value, HintPart):
        return HintPart(make_hint(value.hint.kind, zeros=np.zeros(value.shape, int)), "zeros")
    return Tensor(np.zeros(value.shape, int), element(value)) if is_real_tensor(value) else value
