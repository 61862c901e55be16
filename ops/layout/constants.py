"""Operators that make a tensor out of attributes and scalars."""

import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers.movement import positions
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.layout.shapes import expand
from fixtensor.ops.registry import ALL, BOOLS, EXACT, REALS, operator
from fixtensor.ops.support.arguments import (
    IntList,
    checked,
    dtype_of,
    int_list,
    one_int,
    one_value,
    tensor_like,
)
from fixtensor.tensor.dtypes import BOOL, INT64
from fixtensor.tensor.elements.floating import FloatElement
from fixtensor.tensor.operands import computed, element, exact, model_constant
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = ["constant", "constant_of_shape", "eye_like", "range"]

# Each way to give Constant its value, and the NumPy type that it implies.
_VALUE_FORMS: dict[str, Any] = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_string": object,
    "value_strings": object,
}


def constant_array(**attributes: Any) -> Array:
    """The value of a Constant node. A `sparse_value` must be dense already."""
    if len(attributes) != 1 or not attributes.keys() <= _VALUE_FORMS.keys():
        raise InvalidValueError(
            f"Constant takes exactly one of {', '.join(_VALUE_FORMS)}; "
            f"it got {', '.join(attributes) or 'none'}"
        )
    ((form, value),) = attributes.items()
    array = plain_array(value, _VALUE_FORMS[form])
    if _VALUE_FORMS[form] and array.ndim != form.endswith("s"):
        raise InvalidValueError(f"{form} cannot be {value!r}; only the plural forms take a list")
    return array


@operator("Constant", EXACT, ALL)
def constant(*, fixed: type[Fixed] = FP16x16, **attributes: Any) -> AnyTensor:
    """The tensor of one attribute: `value`, `sparse_value`, `value_float`, `value_ints` ..."""
    return model_constant(constant_array(**attributes), fixed)


@operator("ConstantOfShape", EXACT, REALS + BOOLS, since=9, floats=Floats.FILLS)
def constant_of_shape(
    shape: IntList, value: Any = 0.0, *, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    """A tensor filled with one value. A float is rounded to the format `fixed`."""
    is_typed = isinstance(value, Tensor | Fixed)
    filler = Tensor(value) if is_typed else model_constant(plain_array(value), fixed)
    return expand(one_value(filler, "value"), int_list(shape, "shape"))


@operator("EyeLike", EXACT, REALS + BOOLS, since=9)
def eye_like(
    x: AnyTensor, *, dtype: Any = None, k: int = 0, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    """A matrix of the shape of x, with ones on the diagonal `k` places above the main one."""
    if checked(x).ndim != 2:
        raise InvalidValueError(f"EyeLike takes a matrix, not shape {x.shape}")
    diagonal = positions(x.shape[0])[:, None] + scalar_of(one_int(k, "k"))
    ones = wrap(BOOL, positions(x.shape[1]) == diagonal)
    return ones.astype(x.dtype if dtype is None else dtype_of(dtype, fixed))


def _stepped(start: Exact, delta: Exact, steps: Exact) -> Exact:
    return start + delta * steps


@operator("Range", EXACT, REALS, since=11, floats=Floats.COUNTS)
def range(
    start: Any, limit: Any, delta: Any = 1, *, stash_type: int = 1, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    """start, start + delta ... up to but not including the limit."""
    given = (start, limit, delta)
    like = Tensor(next((x for x in given if isinstance(x, Tensor | Fixed)), start))
    kind = element(like, *given)
    ends = [one_value(tensor_like(x, like), "each input") for x in given]
    if isinstance(kind, FloatElement):
        return _range_of_floats(ends, fixed)
    first, _, step = map(exact, ends)
    numbers = [one_int(x, "each input") if kind is INT64 else exact(x).item() for x in ends]
    return _stepped_by(first, step, _length(*numbers), like)


def _length(first: Any, end: Any, step: Any) -> int:
    if not step:
        raise InvalidValueError("a range cannot step by 0; use another delta, or a finer format")
    if isinstance(step, float):
        return max(math.ceil(min((end - first) / step, 2**63)), 0)
    length: int = -((first - end) // step)
    return max(min(length, 2**63), 0)


def _stepped_by(first: Exact, step: Exact, length: int, like: AnyTensor) -> AnyTensor:
    check_size([length])
    return computed(_stepped, first, step, Exact(positions(length)), like=like)


def _range_of_floats(ends: list[AnyTensor], fixed: Any) -> AnyTensor:
    """ONNX Runtime and ONNX's reference both find the length in float64."""
    first, end, step = map(exact, ends)
    length, like = _length(*(float(x.item()) for x in (first, end, step))), Tensor(0, fixed)
    if isinstance(fixed, FloatElement):
        check_size([length])
        return ends[0] + Tensor(np.arange(length), fixed) * ends[2]
    # The values are data, so start and delta round as data do, unless that changes the length.
    rounding = like.dtype.frac_bits, current_arithmetic().conversion
    near = [x.quantized(*rounding) for x in (first, end, step)]
    if near[2].item() and _length(*(x.item() for x in near)) == length:
        first, _, step = near
    return _stepped_by(first, step, length, like)
