"""What operators compute where another tool's recipes depart from the standard ones.

`orion`, `ezkl`, `circomlib` and `gemm` hold those variants. The other files are the tools' own
tables: for which operators we promise their bits, and how Cairo calls Orion's.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from fixtensor.ops.registry import Function, variant
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element


def standard(operator: Callable[..., Any]) -> Callable[..., Any]:
    """An operator's own definition, whatever the arithmetic's recipes."""
    definition: Callable[..., Any] = inspect.unwrap(operator)
    return definition


def replaces(recipes: str, operator: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register a variant for fixed-point data. It gets every argument, defaults filled in,
    but for keywords that are None."""
    signature = inspect.signature(operator)

    def register(function: Function) -> Function:
        @variant(recipes, operator)
        @functools.wraps(function)
        def call(*inputs: Any, **attributes: Any) -> Any:
            bound = signature.bind(*inputs, **attributes)
            bound.apply_defaults()
            is_fixed = isinstance(element(bound.args[0]), FixedElement)
            keywords = {key: value for key, value in bound.kwargs.items() if value is not None}
            return (function if is_fixed else standard(operator))(*bound.args, **keywords)

        return function

    return register
