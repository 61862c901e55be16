"""Every named operator, registered where it is defined.

An operator is one function. ONNX's inputs are its positional parameters (None for one left out) and
ONNX's attributes its keywords, so an attribute that became an input needs no second definition.
The runtime also fills in these keywords, if the function has them:

- `outputs`: how many outputs the node has. With more than one, return a tuple.
- `fixed`: the session's format, which all of ONNX's float types mean.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

from fixtensor.fixedpoint.arithmetic import Arithmetic, current_arithmetic
from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, FixtensorError, adopted, unforeseen

Function = TypeVar("Function", bound=Callable[..., Any])
Parameters: TypeAlias = tuple[str, ...] | Callable[[Arithmetic], tuple[str, ...]]

# How results are defined. Any other text is a recipe, given as its formulas.
EXACT = "exact"
ROUNDED_ONCE = "rounded once"

ML_DOMAIN = "ai.onnx.ml"
ORION_DOMAIN = "orion"  # operators that ONNX lacks; no model can name them
FUSED_DOMAIN = "fixtensor"  # what `fuse` makes of a pattern; no model can name these either

# The element types that an operator's data may have.
ALL = ("fixed", "integer", "bool", "complex", "string")
NUMBERS = ("fixed", "integer", "complex")
REALS = ("fixed", "integer")
FIXED = ("fixed",)
INTEGERS = ("integer",)
BOOLS = ("bool",)


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str
    since: int
    """The first opset with this meaning; it lasts until the next definition of the name."""
    function: Callable[..., Any]
    result: str
    types: tuple[str, ...]
    unrounded: Parameters

    @property
    def parameters(self) -> tuple[str, ...]:
        """Inputs that are not data: a model's float constant reaches them as an Exact."""
        return self.unrounded(current_arithmetic()) if callable(self.unrounded) else self.unrounded

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


_definitions: dict[tuple[str, str], list[Operator]] = {}
_variants: dict[tuple[str, Callable[..., Any]], Callable[..., Any]] = {}


def operator(
    name: str,
    result: str,
    types: tuple[str, ...],
    *,
    since: int = 1,
    domain: str = "",
    parameters: Parameters = (),
) -> Callable[[Function], Function]:
    """Register a function as the operator `name`, from opset `since` on."""

    def register(function: Function) -> Function:
        @functools.wraps(function)
        def call(*inputs: Any, **attributes: Any) -> Any:
            chosen = _variants.get((current_arithmetic().recipes, call), function)
            try:
                return chosen(*inputs, **attributes)
            except FixtensorError:
                raise
            except FOREIGN_ERRORS as error:
                raise unforeseen(adopted(error)) from error

        versions = _definitions.setdefault((domain, name), [])
        assert all(known.since != since for known in versions), f"{name} is defined twice"
        versions.append(Operator(name, domain, since, call, result, types, parameters))
        versions.sort(key=lambda version: version.since)
        return cast(Function, call)

    return register


def variant(recipes: str, of: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register what an operator computes under another tool's recipes.

    The standard definition stays within reach as `of.__wrapped__`.
    """

    def register(function: Function) -> Function:
        _variants[recipes, of] = function
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = _definitions.get((domain, name), [])
    return next((version for version in reversed(versions) if version.since <= opset), None)


def all_operators() -> dict[tuple[str, str], list[Operator]]:
    """The definitions of each (domain, name) that users can call on, oldest first."""
    return {key: _definitions[key] for key in sorted(_definitions) if key[0] != FUSED_DOMAIN}
