"""One node, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import (
    DivisionByZeroError,
    FixtensorError,
    InvalidTypeError,
    InvalidValueError,
    replace_remedy,
    unforeseen,
    with_remedy,
)
from fixtensor.fixedpoint.limits import check_axes, check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import Operator, find_operator
from fixtensor.runtime.binding.conversions import Conversions
from fixtensor.runtime.graph import Node
from fixtensor.tensor.tensor import Tensor, wrap

# A tensor, a list for a sequence, a dict for a map, or None for an empty optional.
Value: TypeAlias = Any
Values: TypeAlias = dict[Hashable, Value]

_NOT_TENSORS = {list: "a sequence", dict: "a map", type(None): "empty"}


class Partial(Tensor[Any]):
    """A tensor of which some elements have no value; `discards` makes and reads their `causes`."""

    __slots__ = ("causes",)
    causes: Array

    @classmethod
    def of(cls, tensor: Tensor[Any], causes: Array) -> Partial:
        partial = object.__new__(cls)
        partial._element, partial._data, partial.causes = tensor._element, tensor._data, causes
        return partial

    def _with(self, data: Any) -> Any:
        return wrap(self._element, data)


def check_value(value: Value) -> None:
    """Refuse a shape that takes no memory, and yet is more than later nodes can work on."""
    if isinstance(value, Tensor):
        check_axes(len(shape := value.shape))
        if 0 in shape:
            check_size(shape)


def operator_of(node: Node) -> Operator:
    operator = find_operator(node.domain, node.op_type, node.opset)
    assert operator is not None, "the loader has checked that each operator exists"
    return operator


def parameter_inputs(node: Node) -> dict[int, str]:
    operator = operator_of(node)
    if not (parameters := operator.parameters):
        return {}
    roles = zip((role.name for role in operator.roles()), node.inputs, strict=False)
    return {i: name for i, (role, name) in enumerate(roles) if name and role in parameters}


def moved_inputs(node: Node) -> tuple[str, ...]:
    """The inputs whose elements a node merely rearranges, if that is all it does."""
    moves = operator_of(node).moves
    if moves in (None, Moves.UNLESS_TRAINING):
        return ()
    return node.inputs if moves is Moves.ALL else node.inputs[:1]


@dataclass(frozen=True, eq=False)
class BoundNode:
    node: Node
    """The graph's node, with the values that its subgraphs take from outside as more inputs."""
    operator: Operator
    function: Callable[..., Any]
    """The operator, bound to the session's arithmetic."""
    keywords: Mapping[str, Any]
    parameters: Mapping[int, Exact]
    """Constant inputs that enter unrounded, by position."""
    frees: tuple[str, ...] = ()
    """Values that no later node needs."""
    conversions: Conversions | None = None
    """What `function` does around the operator, if the node meets more than one format."""
    copies: Mapping[int, Hashable] = field(default_factory=dict)
    """The key of each constant input that an earlier node has taken in another form."""
    is_constant: bool = False
    """Whether its results were known at load. Only a run with an observer takes such a node."""
    given: tuple[Value, ...] | None = None
    """The results, where they are just the file's numbers, perhaps moved about. Those that serve
    only as parameters are never rounded, so they have no value in the format and are None."""
    subgraphs: Mapping[str, Callable[[Mapping[str, Value]], Any]] = field(default_factory=dict)
    """Each makes the function that the operator calls, given the values from outside."""
    outer_names: tuple[str, ...] = ()
    advice: str = ""
    """What else might mend an arithmetic error here."""
    zero_advice: str = ""
    """And what might have caused a division by zero."""
    format_advice: str = ""
    """How to come by better formats, if its results are fixed-point numbers."""
    is_opaque: bool = False
    """Whether it is known to need the values of its inputs, so that no program can hold it."""

    @cached_property
    def sources(self) -> tuple[Hashable, ...]:
        """Where a run finds each input. One constant may be both a parameter and data."""
        return tuple(
            self.copies.get(position, (name, "unrounded") if position in self.parameters else name)
            for position, name in enumerate(self.node.inputs)
        )

    @cached_property
    def targets(self) -> tuple[str, ...]:
        return tuple(filter(None, self.node.outputs))

    @property
    def data_inputs(self) -> list[str]:
        return [name for i, name in enumerate(self.node.inputs) if i not in self.parameters]

    def in_arithmetic(self, arithmetic: Arithmetic) -> BoundNode:
        """The node with its operator bound anew, between the same conversions."""
        function = self.operator.bound(arithmetic)
        converting = self.conversions.around(function) if self.conversions else function
        return replace(self, function=converting)

    def advice_for(self, error: Exception) -> str:
        zero_advice = self.zero_advice if isinstance(error, ZeroDivisionError) else ""
        advice = self.advice if isinstance(error, ArithmeticError) else ""
        return "; ".join(filter(None, (zero_advice, advice)))

    def advise_on_formats(self, error: FixtensorError) -> None:
        if not self.format_advice:
            return
        if isinstance(error, DivisionByZeroError) and not error._remedy:
            with_remedy(error, self.format_advice)
        condition = "unless it is zero in floats too, " * isinstance(error, DivisionByZeroError)
        replace_remedy(error, condition + self.format_advice)

    def keep(self, results: Sequence[Value], values: Values) -> None:
        """Store its results, and drop what no later node needs."""
        for name, result in zip(self.node.outputs, results, strict=False):
            if name:
                values[name] = result
        for name in self.frees:
            values.pop(name, None)

    def observed(self, observer: Observer, arguments: Sequence[Value]) -> tuple[Value, ...]:
        """Have an observer run it, given the values of its `sources`. Return what `keep` takes."""
        return observer(self, arguments)

    def run(self, inputs: Sequence[Value]) -> tuple[Value, ...]:
        if self.given is not None:
            return self.given
        keywords = self.keywords
        if self.subgraphs:
            count = len(inputs) - len(self.outer_names)
            inputs, outer = inputs[:count], dict(zip(self.outer_names, inputs[count:], strict=True))
            keywords = {**keywords, **{key: bind(outer) for key, bind in self.subgraphs.items()}}
        try:
            result = self.function(*inputs, **keywords)
        except AttributeError as error:  # nothing checks a graph's types ahead of the run
            named = zip(self.node.inputs, inputs, strict=False)
            suspects = [(name, x) for name, x in named if name and type(x) in _NOT_TENSORS]
            if not suspects:
                raise
            culprits = [(name, x) for name, x in suspects if x is error.obj]
            name, value = (culprits or suspects)[0]
            found = _NOT_TENSORS[type(value)]
            refusal = InvalidTypeError(f"expected a tensor, but {name!r} is {found}")
            raise (refusal if culprits else unforeseen(refusal)) from error
        results = result if isinstance(result, tuple) else (result,)
        if len(results) < len(self.node.outputs) and any(self.node.outputs[len(results) :]):
            raise InvalidValueError(
                f"it names {len(self.node.outputs)} outputs, but has only {len(results)}"
            )
        for value in results:
            check_value(value)
        return results


# Runs a node in place of `BoundNode.run`, so as to watch or alter it.
Observer: TypeAlias = Callable[[BoundNode, Sequence[Value]], tuple[Value, ...]]


def blamed(error: Exception, origin: BoundNode) -> Exception:
    """Have an error that a later node raises come out with the name of the one where it arose."""
    vars(error)["_origin"] = str(origin.node), origin.advice_for(error)
    return error


def origin_of(error: Exception, node: BoundNode) -> tuple[str, str]:
    """The node to name for an error that this one raised, and its advice. It can be asked once."""
    place, advice = vars(error).pop("_origin", (str(node.node), node.advice_for(error)))
    return place, advice


def run_nodes(
    nodes: Iterable[BoundNode], values: Values, observer: Observer = BoundNode.run
) -> None:
    """Call each node's operator in turn. An error comes out with the name of its node."""
    for node in nodes:
        try:
            results = node.observed(observer, [values[key] for key in node.sources])
        except FixtensorError as error:
            place, advice = origin_of(error, node)
            if advice:
                error.args = (f"{error}; {advice}",)
            node.advise_on_formats(error)
            error.locate(place)
            raise
        node.keep(results, values)
