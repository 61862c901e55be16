"""Checks the values that a case forges beyond what its outputs and its trace can hold."""

from fixtensor.fixedpoint.scalar import format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.signals import HintPart, is_real_tensor, named_values
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.running.recording import type_of
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor
from fixtensor.vectors.case import Case, MismatchError


def held_range(tensor: AnyTensor) -> tuple[int, int]:
    """The least and the greatest integer that stand for a number in a tensor's type."""
    if is_fixed_tensor(tensor):
        return -(infinity := format_of(tensor.dtype).infinity), infinity
    form = type_of(tensor)
    assert form is not None
    return form.low, form.high


def are_held(values: Array, tensor: AnyTensor | None) -> bool:
    """Whether a tensor's type has these values. None stands for a hint, which has all integers."""
    if any(x.denominator != 1 for x in values.flat):
        return False
    if tensor is None:
        return True
    low, high = held_range(tensor)
    return all(low <= x <= high for x in values.flat)


def check_forged(session: Session, case: Case) -> None:
    """Raise a MismatchError unless a case that has a result deserves the reason `range`.

    An input cannot be forged within its type, since the other values might be right for that one.
    """
    true, outside = named_values(session.trace(case.inputs)), False
    for source, values in (case.forged or {}).items():
        value: Value = true.get(source)
        if not (isinstance(value, HintPart) or is_real_tensor(value)):
            raise MismatchError(f"it forges {source!r}, which is no hint or tensor of numbers")
        if values.shape != value.shape:
            raise MismatchError(
                f"it forges {source!r} in the shape {list(values.shape)}, not {list(value.shape)}"
            )
        is_held = are_held(values, None if isinstance(value, HintPart) else value)
        if is_held and source in case.inputs:
            raise MismatchError(f"it forges the input {source!r} within its type; give it as such")
        outside |= not is_held
    if not outside:
        raise MismatchError("it should be rejected, but every forged value lies within its type")
