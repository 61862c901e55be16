"""What the operators on batches of images share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError, at_index
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.ops.support.arguments import integer_array
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor


def spatial_sizes(x: AnyTensor, least: int = 1) -> Shape:
    """The sizes that follow the batch and the channels, of which there are at least `least`."""
    element(x)
    if x.ndim < 2 + least:
        raise InvalidValueError(
            f"expected a shape of (batch, channels, ...) with at least {2 + least} axes, "
            f"not {x.shape}"
        )
    return x.shape[2:]


def check_shapes(shape: Shape, **inputs: AnyTensor | Exact | Array | None) -> None:
    """Each input that is given must have this shape."""
    for name, values in inputs.items():
        if values is not None and values.shape != shape:
            raise InvalidValueError(f"{name} must have the shape {shape}, not {values.shape}")


def index_array(
    values: Any, name: str, shape: Shape, count: int, ignored: int | None = None
) -> Array:
    """Integers of a given shape, each of which is `ignored` or picks one of `count` things."""
    array = integer_array(values, name)
    check_shapes(shape, **{name: array})
    is_outside = (array < 0) | (array >= count)
    forbid(
        Integers.of(np.asarray(is_outside if ignored is None else is_outside & (array != ignored))),
        lambda index: InvalidIndexError(
            f"{name} must lie in [0, {count}), but {array[index]}{at_index(index)} does not"
        ),
    )
    return array


def gathered_rows(
    parts: Sequence[tuple[Array, AnyTensor]], shape: Shape, like: AnyTensor
) -> AnyTensor:
    """Put together a tensor that was computed in parts: each is row numbers, and those rows.

    Every row lies in one part.
    """
    if not parts:
        return moves.zeros(like, *shape)
    order = np.argsort(np.concatenate([numbers for numbers, _ in parts]))
    return moves.gathered(moves.concatenated([rows for _, rows in parts]), order)
