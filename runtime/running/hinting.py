"""A node's hints, read off its program: every rounding, lookup, maximum and comparison."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.hints import (
    Division,
    Hint,
    HintKind,
    division_hint,
    division_parts,
    make_hint,
    recorded_in,
)
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints, arrays_in, first_true, with_leaves
from fixtensor.fixedpoint.integers.reductions import INDEX_OF, Extreme, reduced
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.interpreter import interpret
from fixtensor.fixedpoint.program.recording import Recorder, Symbolic
from fixtensor.fixedpoint.program.steps import Step, Variable
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.runtime.binding.bound_node import BoundNode, Partial, Value
from fixtensor.runtime.binding.index_arithmetic import is_index_float
from fixtensor.runtime.running.recording import TensorType, is_symbolic, recorded, type_of
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import wrap


class Hinted(NamedTuple):
    results: tuple[Value, ...]
    hints: list[Hint]
    inner_hints: dict[str, Hint]


def hinted_run(node: BoundNode, arguments: Sequence[Value]) -> Hinted:
    """An operator's hints are in the format in which it computes, between those of conversions."""
    if (conversions := node.conversions) is None or node.given is not None:
        return _of_operator(node, arguments)
    with recorded_in(None):
        results = node.run(arguments)
    if Partial not in map(type, (*arguments, *results)):
        with suppress(FixtensorError):  # the node has got past an element with no value
            with recorded_in(before := list[Division]()):
                entered = conversions.entering(arguments)
            own = _of_operator(_unconverted(node), entered)
            with recorded_in(after := list[Division]()):
                conversions.leaving(own.results)
            return Hinted(results, _hints(before) + own.hints + _hints(after), own.inner_hints)
    return Hinted(results, [], {})


_plain_nodes: WeakKeyDictionary[BoundNode, BoundNode] = WeakKeyDictionary()


def _unconverted(node: BoundNode) -> BoundNode:
    if node not in _plain_nodes:
        _plain_nodes[node] = replace(node, conversions=None).in_arithmetic(current_arithmetic())
    return _plain_nodes[node]


def _hints(divisions: Iterable[Sequence[Ints]]) -> list[Hint]:
    return [division_hint(*division) for division in divisions]


def _of_operator(node: BoundNode, arguments: Sequence[Value]) -> Hinted:
    results, hints, inner = _with_divisions(node, arguments)
    is_whole = Partial not in map(type, (*arguments, *results))
    if (rule := node.operator.hints) and is_whole and not any(map(is_index_float, arguments)):
        hints += rule(arguments, node.keywords, results)
    return Hinted(results, hints, inner)


def _with_divisions(node: BoundNode, arguments: Sequence[Value]) -> Hinted:
    """Only inner hints need a program. Without one, the operator reports its divisions itself."""
    if node.operator.has_inner_hints and (program := _program_for(node, arguments)):
        with suppress(FixtensorError):  # then the operator words its error, or hands it on
            return program.run(arguments)
    divisions: list[Division] = []
    with recorded_in(None if node.operator.is_lookup else divisions):
        results = node.run(arguments)
    return Hinted(results, _hints(divisions), {})


class _HintedProgram:
    def __init__(
        self,
        recorder: Recorder,
        arguments: Sequence[Value],
        results: tuple[Value, ...],
        divisions: list[Division],
    ) -> None:
        made = tuple(integers(result) for result in results if is_symbolic(result))
        quotients = [division.quotient for division in divisions]
        hinted = {x.variable for x in quotients if isinstance(x, Symbolic)}
        ends = [recorder.variable_of(values) for values in made]
        inner = dict(inner_hints_of(recorder, ends, hinted))
        self._results, self._inner = results, inner
        self._wanted = made, tuple(map(tuple, divisions)), tuple(x.values for x in inner.values())
        self._program = program = recorder.program(arrays_in(self._wanted))
        places = {
            recorder.variable_of(integers(x)): i for i, x in enumerate(arguments) if is_symbolic(x)
        }
        self._reads = [places[variable] for variable in program.inputs]

    def run(self, arguments: Sequence[Value]) -> Hinted:
        outputs = iter(
            interpret(self._program, [integers(arguments[place]) for place in self._reads])
        )
        made, divisions, inner = with_leaves(self._wanted, lambda _: next(outputs))
        remaining = iter(made)
        return Hinted(
            tuple(
                wrap(element(x), next(remaining)) if is_symbolic(x) else x for x in self._results
            ),
            _hints(divisions),
            {
                name: make_hint(parts.kind, **dict(zip(parts.names, values, strict=True)))
                for (name, parts), values in zip(self._inner.items(), inner, strict=True)
            },
        )


# Each node's latest program, after what it was recorded for. The constants keep their ids in use.
_latest: WeakKeyDictionary[BoundNode, tuple[Hashable, list[Value], _HintedProgram | None]]
_latest = WeakKeyDictionary()


def _program_for(node: BoundNode, arguments: Sequence[Value]) -> _HintedProgram | None:
    forms = [None if _is_constant(x) else form_by_elements(x) for x in arguments]
    constants = [x for x, form in zip(arguments, forms, strict=True) if form is None]
    if node.is_constant or not any(forms) or not all(map(_is_constant, constants)):
        return None
    key = current_limits().elements, *forms, *map(_identity, constants)
    if (known := _latest.get(node)) is None or known[0] != key:
        known = _latest[node] = key, constants, _recorded_with_hints(node, arguments, forms)
    return known[2]


def _identity(constant: Value) -> int:
    """An exact factor is wrapped anew for each run."""
    return id(constant.numerator if isinstance(constant, Exact) else constant)


def form_by_elements(value: Value) -> TensorType | None:
    """A tensor's bound depends on its history, such as the batch that it was cut from. So only its
    elements may decide whether it gets the hints about infinity, or a trace would not verify."""
    form = type_of(value)
    if form is None or not isinstance(form.element, FixedElement):
        return form
    fmt, values = form.element.format, integers(value)
    if form.low == fmt.nan and first_true(values == fmt.nan) is None:
        form = form._replace(low=-fmt.infinity)
    if form.low == -fmt.infinity and first_true(abs(values) == fmt.infinity) is None:
        form = form._replace(low=-fmt.largest, high=fmt.largest)
    return form


def _is_constant(value: Value) -> bool:
    if type_of(value):
        return integers(value).memo is not None
    return value is None or isinstance(value, Exact)


def _recorded_with_hints(
    node: BoundNode, arguments: Sequence[Value], forms: Sequence[TensorType | None]
) -> _HintedProgram | None:
    recorder, divisions = Recorder(), list[Division]()
    given = [
        form.symbolic(recorder, "") if form else x for x, form in zip(arguments, forms, strict=True)
    ]
    with recorded_in(None if node.operator.is_lookup else divisions):
        results = recorded(recorder, node, given)
    if results is None:
        return None
    with recorded_in(None), recorder.node("hints"):
        return _HintedProgram(recorder, given, results, divisions)


class StepHint(NamedTuple):
    """The hint of a step, whose values are yet to be computed."""

    step: Step
    kind: HintKind
    names: tuple[str, ...]
    values: tuple[Ints, ...]


def inner_hints_of(
    recorder: Recorder, results: Iterable[Variable], hinted: Collection[Variable]
) -> Iterator[tuple[str, StepHint]]:
    """Record the hints of the steps that lead to the results, but for those `hinted` already.

    Each has the name that its recipe gives it, or else its kind; a repeat ends in _2, _3 and so on.
    """
    counts = Counter[str]()
    for step in steps.needed_steps(recorder.steps, results, with_checks=False):
        if step.output not in hinted and (parts := _parts(recorder, step)):
            counts[name := step.output.name or parts.kind] += 1
            yield name if counts[name] == 1 else f"{name}_{counts[name]}", parts


def _parts(recorder: Recorder, step: Step) -> StepHint | None:
    def parts(kind: HintKind, **values: Ints) -> StepHint:
        return StepHint(step, kind, tuple(values), tuple(values.values()))

    inputs: list[Ints] = [x if isinstance(x, int) else Symbolic(recorder, x) for x in step.inputs]
    output: Integers = Symbolic(recorder, step.output)
    match step.operation:
        case steps.Round():
            return parts("division", **division_parts(inputs[0], inputs[1], output))
        case steps.Function() | steps.Elementwise("lookup"):
            names = ["input", *(f"input_{number}" for number in range(2, len(inputs) + 1))]
            return parts("lookup", **dict(zip(names, inputs, strict=True)), output=output)
        case steps.Elementwise("compare" | "min" | "max"):
            left, right = inputs
            return parts("sign", is_negative=left < right, is_zero=left == right)
        case steps.Elementwise("abs"):
            return parts("sign", is_negative=inputs[0] < 0, is_zero=inputs[0] == 0)
        case steps.Elementwise("isqrt"):
            return parts(
                "root", square=inputs[0], root=output, remainder=inputs[0] - output * output
            )
        case steps.Reduce(how, over) if not how.endswith("sum"):
            which: Extreme = "min" if how.endswith("min") else "max"
            value, index = (reduced(each, inputs[0], over) for each in (which, INDEX_OF[which]))
            return parts("extreme", value=value, index=index)
    return None
