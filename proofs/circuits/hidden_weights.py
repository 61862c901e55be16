"""Makes a model's weights into inputs of its program, so that no later pass can see them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import (
    FOREIGN_ERRORS,
    InvalidValueError,
    UnsupportedError,
    located,
)
from fixtensor.fixedpoint.integers.array import NotRecordableError
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import FP64x64, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.registry import Operator
from fixtensor.ops.support.recipes import zero_of
from fixtensor.proofs.bounds.boxes import exact_ends
from fixtensor.proofs.bounds.model_program import Held
from fixtensor.proofs.circuits.disclosure import Disclosure, unused
from fixtensor.proofs.circuits.selection import Selection
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.binding.index_arithmetic import is_index_float
from fixtensor.runtime.running.recording import TensorType
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.operands import element, exact, integers, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor

# Weights that enter unrounded are all held in this, whatever bits they use.
_UNROUNDED = FP64x64


class Weight(NamedTuple):
    held: Held
    mantissas: Array


class _Found(NamedTuple):
    place: int | str
    """Its position among a node's inputs, or its keyword."""
    name: str
    tensor: AnyTensor


class WeightHider:
    """Is shown a model's nodes twice: `survey` finds their weights, and `run` hides them.

    A weight is a constant real number that a node takes as an input, or in a list. Any other
    constant that may have been learnt is refused, so that none is left in by oversight.
    """

    def __init__(self, session: Session, disclosure: Disclosure) -> None:
        self._disclosure = disclosure
        varying = (bound for bound in bound_graph_of(session).nodes if not bound.is_constant)
        self._inputs = {info.name for info in session.get_inputs()}
        self._varying = self._inputs.union(*(bound.targets for bound in varying))
        self._found: dict[str, list[_Found]] = {}
        self._symbols: dict[Hashable, AnyTensor] = {}
        self._sources: dict[Hashable, str] = {}
        self._unmatched = set(disclosure.reveal)
        self.weights: dict[str, Weight] = {}

    def survey(self, selection: Selection) -> None:
        for name in (name for name in selection.kept if name not in self._varying):
            raise InvalidValueError(
                f"the output {name!r} is a constant, which would show weights; choose others with "
                "--output"
            )
        selection.recorded(self._survey_node)
        self.stated_range = self._range()

    def _survey_node(
        self, recorder: Recorder, bound: BoundNode, arguments: Sequence[Value]
    ) -> tuple[Value, ...]:
        if not bound.is_constant:
            self._found[bound.node.name] = [
                _Found(place, name, _as_tensor(name, value, bound))
                for place, name, value in self._constants(bound, arguments)
                if not self._is_revealed(name)
            ]
        return bound.run(arguments)

    def _constants(
        self, bound: BoundNode, arguments: Sequence[Value]
    ) -> Iterator[tuple[int | str, str, Value]]:
        node = bound.node
        for position, (name, value) in enumerate(zip(node.inputs, arguments, strict=True)):
            if name and name not in self._varying and not _is_structure(value, bound.operator):
                yield position, name, value
        for key, value in node.attributes.items():
            is_list = isinstance(value, tuple) and any(isinstance(x, float) for x in value)
            if is_list or key in node.subgraphs or getattr(value, "size", 0) > 1:
                yield key, f"{node.name}.{key}", value

    def _is_revealed(self, name: str) -> bool:
        matching = {x for x in self._disclosure.reveal if x == name or fnmatchcase(name, x)}
        self._unmatched -= matching
        return bool(matching)

    def _range(self) -> tuple[Fraction, Fraction]:
        """The one that was given, or the least [-2^k, 2^k] with k >= 0 that holds all weights."""
        for pattern in sorted(self._unmatched):
            raise InvalidValueError(f"--reveal {pattern!r} names no weight that the circuit uses")
        tensors = [each.tensor for found in self._found.values() for each in found]
        if not tensors:
            raise InvalidValueError("the circuit has no weights; leave out --commit-weights")
        if (given := self._disclosure.weight_range) is None:
            largest = max(1, *(math.ceil(exact(abs(x).max()).item()) for x in tensors))
            reach = Fraction(1 << (largest - 1).bit_length())
            return -reach, reach
        with located("--weight-range"):
            low, high = exact_ends(given, ())
        return low.item(), high.item()

    def run(
        self, recorder: Recorder, bound: BoundNode, arguments: Sequence[Value]
    ) -> tuple[Value, ...]:
        if not (found := self._found.get(bound.node.name)):
            return bound.run(arguments)
        given, keywords = list(arguments), dict(bound.keywords)
        for place, name, tensor in found:
            symbol = self._symbol(recorder, name, tensor)
            if isinstance(place, str):
                keywords[place] = symbol
            else:
                given[place] = exact(symbol) if isinstance(given[place], Exact) else symbol
        try:
            return replace(bound, keywords=keywords).run(given)
        except (NotRecordableError, AttributeError, *FOREIGN_ERRORS) as error:
            # It has run on their values, so it needs those.
            raise _not_hidden(*(each.name for each in found)) from error

    def _symbol(self, recorder: Recorder, name: str, tensor: AnyTensor) -> AnyTensor:
        if (key := (recorder, name, tensor.dtype)) not in self._symbols:
            fmt, mantissas = format_of(tensor.dtype), tensor.raw.astype(object)
            least, most = self.stated_range  # rounded outward, as a weight there may be
            low = max(math.floor(least * fmt.one), -fmt.largest)
            high = min(math.ceil(most * fmt.one), fmt.largest)
            if mantissas.min() < low or mantissas.max() > high:
                raise InvalidValueError(
                    f"the weights {name!r} lie from {tensor.numpy().min():g} to "
                    f"{tensor.numpy().max():g}; widen --weight-range"
                )
            # A model may be recorded twice, and the later recording counts.
            taken = self._inputs.union(self._sources.values())
            source = self._sources.setdefault(key[1:], unused(name, taken))
            symbol = TensorType(element(tensor), tensor.shape, low, high).symbolic(recorder, source)
            held = Held(recorder.variable_of(integers(symbol)), tensor.dtype)
            self._symbols[key], self.weights[source] = symbol, Weight(held, mantissas)
        return self._symbols[key]


def _is_structure(value: Value, operator: Operator) -> bool:
    """Whether a constant is a shape, an index, a mask or a label."""
    if isinstance(value, Exact):
        return operator.floats is Floats.SCALES
    if not isinstance(value, Tensor):
        return False
    is_factor = operator.factors is not None
    is_plain = element(value).name in ("int64", "int32", "bool", "string") and not is_factor
    return is_plain or is_index_float(value) or not value.size


def _as_tensor(name: str, value: Value, bound: BoundNode) -> AnyTensor:
    """In a format that does not depend on the values."""
    if isinstance(value, tuple):
        value = exact(value)
        if current_arithmetic().parameters == "converted" and "fixed" in bound.keywords:
            like = zero_of(bound.keywords["fixed"])
            value = rounded(parameter(value, like), like)
    if isinstance(value, Exact):
        scaled = np.asarray(value.numerator.objects() << _UNROUNDED.frac_bits, object)
        if np.any(scaled % value.denominator):
            raise UnsupportedError(
                f"{name!r} enters unrounded, and has bits below 2^-{_UNROUNDED.frac_bits}; set "
                "such tiny weights to zero, or give --parameters converted"
            )
        return Tensor.from_raw(scaled // value.denominator, _UNROUNDED)
    if not is_fixed_tensor(value) or not np.isfinite(value.numpy()).all():
        raise _not_hidden(name)
    return value


def _not_hidden(*names: str) -> UnsupportedError:
    return UnsupportedError(
        f"no circuit is known that hides {', '.join(map(repr, names))}; name with --reveal what "
        "may stand in the circuit's text, or leave out --commit-weights"
    )
