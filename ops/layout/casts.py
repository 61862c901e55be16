"""Operators that keep values as they are, in the same element type or another."""

from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts import rows
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.facts.samples import ONE, sample
from fixtensor.ops.registry import ALL, EXACT, FIXED, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import checked, dtype_of
from fixtensor.tensor.dtypes import BOOL
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, wrap

__all__ = ["cast", "cast_like", "dropout", "identity"]

Value = TypeVar("Value")


@operator("Identity", EXACT, ALL, rows=rows.identity, moves=Moves.FIRST)
def identity(x: Value) -> Value:
    """The tensor, sequence or optional itself."""
    return x


_INT32 = 6  # in ONNX's numbering of types


@operator("Cast", ROUNDED_ONCE, ALL, since=6, rows=rows.broadcast, moves=Moves.CAST)
@sample(ONE, to=_INT32)
def cast(
    x: AnyTensor,
    to: Any,
    *,
    saturate: int = 1,
    round_mode: str = "up",
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Convert to a dtype or an ONNX type code. `saturate` and `round_mode` concern only float8."""
    return checked(x).astype(dtype_of(to, fixed))


@operator("CastLike", ROUNDED_ONCE, ALL, since=15, moves=Moves.CAST)
def cast_like(
    x: AnyTensor, target_type: AnyTensor, *, saturate: int = 1, round_mode: str = "up"
) -> AnyTensor:
    """Convert to the element type of another tensor."""
    return checked(x).astype(element(target_type))


@operator("Dropout", EXACT, FIXED, since=10, rows=rows.dropout, moves=Moves.UNLESS_TRAINING)
def dropout(
    data: AnyTensor,
    ratio: Any = 0.5,
    training_mode: Any = False,
    *,
    seed: int | None = None,
    outputs: int = 1,
) -> Any:
    """Inference drops nothing: the data and, as a second output, a mask that is all true."""
    if training_mode and (ratio is None or ratio):
        raise UnsupportedError("Dropout in training mode is random; export the model for inference")
    mask = wrap(BOOL, np.broadcast_to(True, checked(data).shape))
    return data if outputs == 1 else (data, mask)


@operator("Dropout", EXACT, FIXED, since=7, rows=rows.dropout, moves=Moves.UNLESS_TRAINING)
def _dropout_with_numeric_mask(data: AnyTensor, *, ratio: float = 0.5, outputs: int = 1) -> Any:
    return data if outputs == 1 else (data, cast_like(dropout(data, outputs=2)[1], data))
