"""Reading the arguments that operators share."""

import operator
import reprlib
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from fixtensor.fixedpoint.errors import (
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    UnsupportedError,
)
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import stored
from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE
from fixtensor.fixedpoint.program.size_arrays import sizes_in
from fixtensor.fixedpoint.rationals.floats import FLOAT_NAMES
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.sizes.guards import Size
from fixtensor.fixedpoint.window import Window
from fixtensor.tensor.dtypes import BOOL, INT64, element_of
from fixtensor.tensor.elements.floating import FloatElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.elements.real import WholeElement
from fixtensor.tensor.indices import normalized_axes
from fixtensor.tensor.operands import element, integers, model_constant
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

# Shapes, axes and the like: ONNX gives them as attributes or as tensors, users as lists.
IntList: TypeAlias = AnyTensor | Sequence[int] | int

# ONNX's TensorProto.DataType, in the order of its codes.
_TYPE_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4"),
    *("float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"),
)
_LONGEST_STEP = 2**31 - 1  # so that positions and strides in bytes fit 64 bits


def type_name(code: int) -> str:
    return _TYPE_NAMES[code if 0 < code < len(_TYPE_NAMES) else 0]


def dtype_of(code: Any, fixed: type[Fixed]) -> Any:
    """The dtype that an ONNX type code means; every float type means `fixed`.

    A dtype given in place of a code is taken as it is.
    """
    if not isinstance(code, int | np.integer):
        return element_of(code).dtype
    if (name := type_name(int(code))) == "undefined":
        raise InvalidValueError(f"{code} is not the code of an ONNX element type")
    if name in FLOAT_NAMES:
        return fixed
    if name.startswith("float"):
        raise UnsupportedError(
            f"{name} has no fixed-point meaning; export the model with float or integer types"
        )
    return element_of("complex64" if name == "complex128" else name).dtype


def int_list(values: IntList | Array, name: str) -> Shape:
    if isinstance(values, Tensor) and isinstance(element(values), IntegerElement):
        return tuple(sizes_in(integers(values)).flat)
    values = as_array(values) if isinstance(values, np.ndarray) else values
    listed: Any = values.reshape(-1).tolist() if isinstance(values, Tensor) else values
    try:
        given = listed if np.iterable(listed) else [listed]
        return tuple(cast(int, x) if type(x) is Size else operator.index(x) for x in given)
    except TypeError:
        raise InvalidTypeError(f"{name} must be integers, not {reprlib.repr(values)}") from None


def one_int(value: IntList, name: str) -> int:
    values = int_list(value, name)
    if len(values) != 1:
        raise InvalidValueError(f"{name} must be one integer, not {list(values)}")
    return values[0]


def integer_values(values: Any, name: str) -> Integers:
    """Indices or lengths that fit int64, from a tensor, an array or nested lists."""
    tensor = values if isinstance(values, Tensor) else Tensor(values, INT64)
    if not isinstance(kind := element(tensor), IntegerElement):
        raise InvalidTypeError(f"{name} must be integers, not {kind.name}; use astype()")
    return integers(tensor) if kind.high <= INT64.high else INT64.from_raw(tensor.raw)


def integer_array(values: Any, name: str) -> Array:
    return INT64.raw(integer_values(values, name))


def truths(values: Any) -> AnyTensor:
    """A condition as a bool tensor. As in Orion, any number but zero is true."""
    return Tensor(values).astype(BOOL)


def truth_array(values: Any) -> Array:
    return truths(values).raw


def checked(tensor: AnyTensor) -> AnyTensor:
    """The argument, once it is known to be a tensor."""
    element(tensor)
    return tensor


def one_value(tensor: AnyTensor, name: str) -> AnyTensor:
    """A tensor of one element, with rank 0."""
    if tensor.size != 1:
        raise InvalidValueError(f"{name} must be one value, not a tensor of shape {tensor.shape}")
    return tensor.reshape()


def tensor_like(value: Any, like: AnyTensor) -> AnyTensor:
    """A tensor as it is, and numbers in the element type of `like`."""
    return value if isinstance(value, Tensor) else Tensor(value, element(like))


def tensor_of(values: Integers, like: AnyTensor) -> AnyTensor:
    """Integers that were picked from those of `like`, as a tensor of its type."""
    kind = element(like)
    return wrap(kind, stored(values, kind.storage) if isinstance(kind, WholeElement) else values)


def unless_mask(value: Any, like: AnyTensor) -> Any:
    """A float attribute so large that it stands for infinity becomes that; all else is kept."""
    is_huge = isinstance(value, float) and abs(value) >= MASK_MAGNITUDE
    if is_huge and not isinstance(element(like), FloatElement):
        return model_constant(np.array(value), like.dtype)
    return value


def tensor_list(inputs: Sequence[Any]) -> Sequence[AnyTensor]:
    """One or more tensors, given one by one as in ONNX, or as a list as in Orion."""
    tensors = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs
    if not tensors:
        raise InvalidValueError("at least one tensor is needed")
    return tensors


def reduced_axes(rank: int, axes: IntList | None, noop_with_empty_axes: int) -> Shape:
    """The axes of a reduction. Naming none means all, unless `noop_with_empty_axes` is set."""
    listed = () if axes is None else int_list(axes, "axes")
    return normalized_axes(listed if listed or noop_with_empty_axes else None, rank)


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
    if len(listed) != count or any(n < least for n in listed):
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
    if (step := max((*strides, *dilations), default=1)) > _LONGEST_STEP:
        raise LimitError(f"a stride or a dilation of {step} is above the limit of {_LONGEST_STEP}")
    one_of(auto_pad, "auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    flat = per_axis(pads if auto_pad == "NOTSET" else None, "pads", 2 * rank, 0)
    padding = list(zip(flat[:rank], flat[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            reach = (kernel[axis] - 1) * dilations[axis] + 1
            total = max(reach - 1 - int((size - 1) % stride), 0)
            less, more = total // 2, total - total // 2
            padding[axis] = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return Window(kernel, strides, dilations, tuple(padding))
