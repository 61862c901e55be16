"""How Cairo code calls Orion's operators, where they are given no attributes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fixtensor import ops
from fixtensor.ops.registry import key_of


class CairoCall(NamedTuple):
    inputs: int
    text: str
    """An expression in `input_0`, `input_1` and so on."""
    trait: str = ""
    """The trait behind a symbol such as +, whose implementation must be imported."""


_METHODS = (
    *(ops.abs, ops.neg, ops.sign, ops.ceil, ops.round, ops.identity),
    *(ops.sqrt, ops.exp, ops.log, ops.erf, ops.sin, ops.cos, ops.asin, ops.acos, ops.atan),
    *(ops.sinh, ops.cosh, ops.tanh, ops.asinh, ops.acosh),
)
_ACTIVATIONS = ops.relu, ops.sigmoid, ops.softplus, ops.softsign
_SYMBOLS = {ops.add: "+", ops.sub: "-", ops.mul: "*", ops.div: "/"}

_CALLS: dict[Callable[..., Any], CairoCall] = {
    **{f: CairoCall(1, f"input_0.{f.__name__}()") for f in _METHODS},
    **{f: CairoCall(1, f"NNTrait::{f.__name__}(@input_0)") for f in _ACTIVATIONS},
    **{f: CairoCall(2, f"input_0 {s} input_1", f.__name__.title()) for f, s in _SYMBOLS.items()},
    ops.matmul: CairoCall(2, "input_0.matmul(@input_1)"),
    ops.pow: CairoCall(2, "input_0.pow(@input_1)"),
    ops.softmax: CairoCall(1, "NNTrait::softmax(@input_0, Option::None)"),
    ops.gemm: CairoCall(
        3,
        "NNTrait::gemm(\n        input_0, input_1, Option::Some(input_2), "
        "Option::None, Option::None, false, false\n    )",
    ),
}
CALLS = {key_of(function): call for function, call in _CALLS.items()}
