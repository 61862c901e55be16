"""Every named operator, registered where it is defined.

An operator is one function. ONNX's inputs are its positional parameters (None for one left out) and
ONNX's attributes its keywords, so an attribute that became an input needs no second definition.
The runtime also fills in these keywords, if the function has them:

- `outputs`: how many outputs the node has. With more than one, return a tuple.
- `is_wanted`: for each of those, whether the node names it.
- `fixed`: the format that the node computes in, which all of ONNX's float types mean.
- `significand`: if the node is to round as the `declared` type does, that type's significant bits.
- `declared`: the float type that the model gives the first input, if it gives it one.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, cast

from fixtensor.fixedpoint.arithmetic import Arithmetic, current_arithmetic
from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, FixtensorError, adopted, unforeseen
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.ops.facts import samples
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.factors import Factors
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.hints import Rule as HintRule
from fixtensor.ops.facts.hints import lookup
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.facts.nans import NaNs
from fixtensor.ops.facts.rows import Rule as RowRule
from fixtensor.ops.specifications import Recipe
from fixtensor.tensor.recording import in_progress

Function = TypeVar("Function", bound=Callable[..., Any])
Key: TypeAlias = tuple[str, str]  # a domain and a name, which all opsets of an operator share
Parameters: TypeAlias = tuple[str, ...] | Callable[[Arithmetic], tuple[str, ...]]

# How a result is defined: by one of the two words below, or by a recipe.
Result: TypeAlias = str | Recipe
EXACT = "exact"
ROUNDED_ONCE = "rounded once"

ML_DOMAIN = "ai.onnx.ml"
MICROSOFT_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators
QONNX_DOMAIN = "qonnx.custom_op.general"
NUMPY_DOMAIN = "fixtensor.numpy"  # our own, for functions that are recorded as models
ORION_DOMAIN = "orion"  # operators that ONNX lacks; no model can name them
FUSED_DOMAIN = "fixtensor"  # what `fuse` makes of a pattern; no model can name these either

# The element types that an operator's data may have.
ALL = ("fixed", "integer", "bool", "complex", "string")
NUMBERS = ("fixed", "integer", "complex")
REALS = ("fixed", "integer")
FIXED = ("fixed",)
INTEGERS = ("integer",)
BOOLS = ("bool",)


class Options(TypedDict, total=False):
    """The keywords of `operator`. `Operator` explains them."""

    since: int
    domain: str
    is_extension: bool
    parameters: Parameters
    is_elementwise: bool
    rows: RowRule
    hints: HintRule
    moves: Moves
    floats: Floats
    discards: Discards
    nans: NaNs
    factors: Factors
    takes_coarser: int


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    function: Callable[..., Any]
    """It follows the current arithmetic."""
    result: Result
    types: tuple[str, ...]
    since: int = 1
    """The first opset with this meaning; it lasts until the next definition of the name."""
    domain: str = ""
    is_extension: bool = False
    """Whether a vendor added it to ONNX's own domain."""
    unrounded: Parameters = ()
    is_elementwise: bool = False
    """Whether each result follows from the elements that its inputs broadcast to that place."""
    rows: RowRule | None = None
    """Where a batch's rows go, if no program can show it."""
    hints: HintRule | None = None
    """What a circuit needs besides the divisions that the operator makes."""
    moves: Moves | None = None
    """Set if it only rearranges, so that a parameter can pass through it unrounded."""
    floats: Floats | None = None
    """Its part in index arithmetic. Without one, its floats are data."""
    discards: Discards | None = None
    """What it does with an element that an earlier node had no result for."""
    nans: NaNs | None = None
    """Where floats would hold NaN after a row of masks. Without it, no guard sees one past here."""
    factors: Factors | None = None
    """Without any, a constant that it multiplies by is rounded to its format."""
    takes_coarser: int = 0
    """How many of its first inputs may come in a coarser format than `fixed`. That is faster than
    converting them, and gives the same bits."""
    sample: samples.Choice | None = None
    """The node of its suite of test vectors, as `@sample` gave it."""

    @property
    def key(self) -> Key:
        return self.domain, self.name

    @property
    def parameters(self) -> tuple[str, ...]:
        """Inputs that are not data: a model's float constant reaches them as an Exact."""
        return self.unrounded(current_arithmetic()) if callable(self.unrounded) else self.unrounded

    @property
    def is_vendors(self) -> bool:
        """Whether a vendor defines it, or we do, so that ONNX has no schema for it."""
        return self.is_extension or self.domain in (MICROSOFT_DOMAIN, QONNX_DOMAIN, NUMPY_DOMAIN)

    @property
    def is_lookup(self) -> bool:
        """Whether a circuit takes it from a table, and so wants none of its inner divisions."""
        return self.hints is lookup

    @property
    def makes_floats(self) -> bool:
        """Whether it can return floats without being given any."""
        return "fixed" in self.signature.parameters and not self.takes_coarser

    @property
    def rounds_as_floats(self) -> bool:
        """Whether it can round its inner results as a float type does."""
        return "significand" in self.signature.parameters

    @property
    def has_inner_hints(self) -> bool:
        """Its own hints say all of an operator that rounds once at most, but not of a recipe."""
        return self.hints is None or isinstance(self.result, Recipe)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def roles(self) -> Iterator[inspect.Parameter]:
        """The parameter that takes each input in turn. That of `*inputs` takes all the rest."""
        for role in self.signature.parameters.values():
            if role.kind is role.VAR_POSITIONAL:
                yield from itertools.repeat(role)
            yield role

    def bound(self, arithmetic: Arithmetic) -> Callable[..., Any]:
        """The function under one arithmetic's recipes."""
        return _guarded_once(_chosen(self.function, arithmetic))


_definitions: dict[Key, list[Operator]] = {}
_of_functions: dict[Callable[..., Any], Operator] = {}
_variants: dict[tuple[str, Callable[..., Any]], Callable[..., Any]] = {}


def operator(
    name: str, result: Result, types: tuple[str, ...], **options: Unpack[Options]
) -> Callable[[Function], Function]:
    """Register a function as the operator `name`."""
    fields: dict[str, Any] = {**options}
    fields["unrounded"] = fields.pop("parameters", ())

    def register(function: Function) -> Function:
        guarded = _guarded(varies(function))

        @functools.wraps(function)
        def call(*inputs: Any, **attributes: Any) -> Any:
            if (recording := in_progress.get()) is None:
                return guarded(*inputs, **attributes)
            return recording.operator(new, inputs, attributes)

        new = Operator(name, call, result, types, sample=samples.declared.get(function), **fields)
        versions = _definitions.setdefault(new.key, [])
        assert all(known.since != new.since for known in versions), f"{name} is defined twice"
        versions.append(new)
        versions.sort(key=lambda version: version.since)
        _of_functions[call] = new
        return cast(Function, call)

    return register


def varies(function: Function) -> Function:
    """Let a `variant` stand in for a function while its recipes are the current ones."""

    @functools.wraps(function)
    def call(*inputs: Any, **attributes: Any) -> Any:
        chosen = _variants.get((current_arithmetic().recipes, function), function)
        return chosen(*inputs, **attributes)

    return cast(Function, call)


def variant(recipes: str, of: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register what an operator, or a function that `varies`, is under another tool's recipes."""

    def register(function: Function) -> Function:
        _variants[recipes, inspect.unwrap(of)] = function
        return function

    return register


def _chosen(function: Callable[..., Any], arithmetic: Arithmetic) -> Callable[..., Any]:
    standard = inspect.unwrap(function)
    return _variants.get((arithmetic.recipes, standard), standard)


def _guarded(function: Function) -> Function:
    @functools.wraps(function)
    def call(*inputs: Any, **attributes: Any) -> Any:
        try:
            return function(*inputs, **attributes)
        except FixtensorError:
            raise
        except FOREIGN_ERRORS as error:
            raise unforeseen(adopted(error)) from error

    return in_default_float_mode(cast(Function, call))


@functools.cache  # a large graph binds one function thousands of times
def _guarded_once(function: Callable[..., Any]) -> Callable[..., Any]:
    return _guarded(function)


def key_of(function: Callable[..., Any]) -> Key:
    return definition_of(function).key


def definition_of(function: Callable[..., Any]) -> Operator:
    return _of_functions[function]


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    for version in reversed(_definitions.get((domain, name), ())):
        if version.since <= opset:
            return version
    return None


def all_operators() -> dict[Key, list[Operator]]:
    """The definitions of each (domain, name) that users can call on, oldest first."""
    return {key: _definitions[key] for key in sorted(_definitions) if key[0] != FUSED_DOMAIN}
