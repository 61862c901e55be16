"""The plain way to run a formula: the model that compiled kernels must match."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.formulas.formula import Formula, Outputs
from fixtensor.fixedpoint.formulas.storage import (
    magnitude_bits,
    to_objects,
    to_storage,
)
from fixtensor.fixedpoint.formulas.symbol import RELATIONS
from fixtensor.fixedpoint.shapes import Array, Shape

_MEANINGS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "bit_length": np.frompyfunc(int.bit_length, 1, 1),
    "isqrt": np.frompyfunc(math.isqrt, 1, 1),
    "store": np.asarray,
}


def interpret(formula: Formula, inputs: Sequence[Array], shape: Shape) -> Outputs | None:
    """Return the outputs, or None if the formula forbids these inputs."""
    values, is_void = evaluate(formula, inputs)
    if formula.fault is not None and 0 not in shape and values[formula.fault].any():
        return None
    assert not is_void.any(), "false bound"
    arrays = [_spread(to_storage(values[i], storage), shape) for i, storage in formula.outputs]
    return arrays, [magnitude_bits(values[i]) for i, _ in formula.outputs]


def evaluate(formula: Formula, inputs: Sequence[Array]) -> tuple[list[Array], Array]:
    """Every step's values, and which elements break a bound that the formula states."""
    is_void: Any = np.False_
    carrier = np.dtype(np.int64 if formula.width <= 64 else object)

    def load(array: Array) -> Array:
        # At least 1-d, or NumPy would turn Python ints into its own scalars.
        array = np.atleast_1d(array)
        return to_objects(array) if carrier.kind == "O" or array.dtype.kind == "V" else array

    values: list[Array] = []
    for op, args, _, detail in formula.instructions:
        operands = [values[arg] for arg in args]
        if op == "input":
            value = load(inputs[detail[0]])
        elif op == "constant":
            value = np.array([detail], dtype=carrier)
        elif op == "compare":
            value = RELATIONS[detail](*operands).view(np.int8)
        elif op == "lookup":
            rows = operands[0].astype(np.intp)
            value = load(formula.tables[detail[0]].array.take(rows, mode="clip"))
        elif op == "narrow":
            value, (low, high) = operands[0], detail
            if value.size and not low <= value.min() <= value.max() <= high:
                is_void = is_void | (value < low) | (value > high)
                value = value.clip(low, high)
        else:
            value = _MEANINGS[op](*operands)
        values.append(value.astype(carrier, copy=False))
    return values, is_void


def _spread(array: Array, shape: Shape) -> Array:
    if array.shape == shape or not shape:
        return array.reshape(shape)
    return np.broadcast_to(array, shape).copy()
