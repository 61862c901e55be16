"""Reading the arguments that operators share."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.fusion.storage import Shape
from fixtensor.fixedpoint.window import Window
from fixtensor.tensor.tensor import AnyTensor, Tensor

# Shapes, axes and the like: ONNX gives them as attributes or as tensors, users as lists.
IntList: TypeAlias = AnyTensor | Sequence[int] | int


def int_list(values: IntList, name: str) -> Shape:
    listed: Any = values.reshape(-1).tolist() if isinstance(values, Tensor) else values
    try:
        return tuple(map(operator.index, listed if np.iterable(listed) else [listed]))
    except TypeError:
        raise InvalidTypeError(f"{name} must be integers, not {values!r}") from None


def one_int(value: IntList, name: str) -> int:
    values = int_list(value, name)
    if len(values) != 1:
        raise InvalidValueError(f"{name} must be one integer, not {list(values)}")
    return values[0]


def one_of(value: str, name: str, options: Sequence[str]) -> str:
    if value not in options:
        raise InvalidValueError(f"{name} cannot be {value!r}; choose one of {', '.join(options)}")
    return value


def float32(value: float) -> float:
    """ONNX's float attributes are float32, their defaults too."""
    return float(np.float32(value))


def per_axis(values: Sequence[int] | None, name: str, count: int, least: int) -> Shape:
    """`count` integers of at least `least`, which is also their default."""
    listed = (least,) * count if values is None else int_list(values, name)
    if len(listed) != count or min(listed, default=least) < least:
        raise InvalidValueError(
            f"{name} must be {count} integers of at least {least}, not {list(listed)}"
        )
    return listed


def sliding_window(
    sizes: Shape,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> Window:
    """The window that ONNX's attributes describe over the spatial `sizes`."""
    rank = len(sizes)
    kernel = per_axis(kernel_shape, "kernel_shape", rank, 1)
    strides = per_axis(strides, "strides", rank, 1)
    dilations = per_axis(dilations, "dilations", rank, 1)
    one_of(auto_pad, "auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    flat = per_axis(pads if auto_pad == "NOTSET" else None, "pads", 2 * rank, 0)
    padding = list(zip(flat[:rank], flat[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            reach = (kernel[axis] - 1) * dilations[axis] + 1
            total = max((-(-size // stride) - 1) * stride + reach - size, 0)
            less, more = total // 2, total - total // 2
            padding[axis] = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return Window(kernel, strides, dilations, tuple(padding))
