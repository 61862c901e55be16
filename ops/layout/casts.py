"""Operators that keep values as they are, in the same element type or another."""

import math
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.facts.samples import ONE, sample
from fixtensor.ops.registry import ALL, EXACT, FIXED, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import checked, dtype_of
from fixtensor.tensor.dtypes import BOOL, STRING, element_of
from fixtensor.tensor.elements.base import AnyElement
from fixtensor.tensor.elements.complex import ComplexElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = ["cast", "cast_like", "dropout", "identity"]

Value = TypeVar("Value")


@operator("Identity", EXACT, ALL, moves=Moves.FIRST)
def identity(x: Value) -> Value:
    """The tensor, sequence or optional itself."""
    return x


_INT32 = 6  # in ONNX's numbering of types
_SPELLINGS = {"nan": "NaN", "inf": "INF", "-inf": "-INF", "True": "1", "False": "0"}


def _text(number: Any) -> str:
    text = str(number).removesuffix(".0")
    return _SPELLINGS.get(text, text)


def _number(text: str, kind: AnyElement) -> Any:
    number = exact_number(text)
    if kind is BOOL:
        return number != 0
    is_cut = isinstance(kind, IntegerElement) and isinstance(number, Fraction)
    return math.trunc(number) if is_cut else number


def _converted(x: AnyTensor, kind: AnyElement) -> AnyTensor:
    ends = {element(x), kind}
    if STRING not in ends or len(ends) == 1 or any(isinstance(e, ComplexElement) for e in ends):
        return x.astype(kind)
    items = x.reshape(-1).tolist()
    items = [_text(item) if kind is STRING else _number(item, kind) for item in items]
    return Tensor(np.array(items, object).reshape(x.shape), kind)


@operator("Cast", ROUNDED_ONCE, ALL, since=6, is_elementwise=True, moves=Moves.CAST)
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
    return _converted(checked(x), element_of(dtype_of(to, fixed)))


@operator("CastLike", ROUNDED_ONCE, ALL, since=15, moves=Moves.CAST)
def cast_like(
    x: AnyTensor, target_type: AnyTensor, *, saturate: int = 1, round_mode: str = "up"
) -> AnyTensor:
    """Convert to the element type of another tensor."""
    return _converted(checked(x), element(target_type))


@operator("Dropout", EXACT, FIXED, since=10, moves=Moves.UNLESS_TRAINING)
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
    mask = moves.broadcast(wrap(BOOL, np.array(True)), checked(data).shape)
    return data if outputs == 1 else (data, mask)


@operator("Dropout", EXACT, FIXED, since=7, moves=Moves.UNLESS_TRAINING)
def _dropout_with_numeric_mask(data: AnyTensor, *, ratio: float = 0.5, outputs: int = 1) -> Any:
    return data if outputs == 1 else (data, cast_like(dropout(data, outputs=2)[1], data))
