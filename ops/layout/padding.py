"""Padding, cropping and masking."""

from typing import Any

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.movement import positions
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.ops.registry import ALL, EXACT, operator
from fixtensor.ops.support.arguments import (
    IntList,
    checked,
    int_list,
    one_int,
    one_of,
    one_value,
    per_axis,
    tensor_like,
    unless_mask,
)
from fixtensor.tensor import operands
from fixtensor.tensor.indices import normalized_axes
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["center_crop_pad", "pad", "trilu"]


@operator("Pad", EXACT, ALL, since=11)
def pad(
    data: AnyTensor,
    pads: IntList,
    constant_value: Any = None,
    axes: IntList | None = None,
    *,
    mode: str = "constant",
) -> AnyTensor:
    """Pad in the mode constant, edge, reflect or wrap. Negative pads crop, and do so first.

    `pads` lists the amounts before each of the axes, and then those after each.
    """
    one_of(mode, "mode", ("constant", "edge", "reflect", "wrap"))
    margins = _margins(checked(data).ndim, int_list(pads, "pads"), axes)
    plans = [_axis_plan(axis, data.shape[axis], *margins[axis], mode) for axis in range(data.ndim)]
    kept = data[*[crop for crop, _ in plans], ...]
    widths = [width for _, width in plans]
    shape = tuple(size + sum(width) for size, width in zip(kept.shape, widths, strict=True))
    if shape == kept.shape:
        return kept
    check_size(shape)
    if mode != "constant" and kept.size:
        return moves.extend(kept, widths, mode)
    if constant_value is None:
        return moves.pad(kept, widths)
    fill = one_value(tensor_like(constant_value, data), "constant_value")
    element(data, fill)
    return moves.pad(kept, widths, None if _is_zero(fill) else fill)


def _is_zero(fill: AnyTensor) -> bool:
    """Whether its bound proves it."""
    return isinstance(values := operands.data(fill), Integers) and not values.bits


def _axis_plan(
    axis: int, size: int, before: int, after: int, mode: str
) -> tuple[slice, tuple[int, int]]:
    """What is kept of an axis, and how much is then added on either side."""
    start, end, total = max(-before, 0), size - max(-after, 0), size + before + after
    if total < 0 or (start > end and mode != "constant"):
        raise InvalidValueError(f"pads {before} and {after} crop more than axis {axis} has")
    if start > end:  # one side's crop eats into the other side's padding
        return slice(0), (total, 0)
    left, widths = end - start, (max(before, 0), max(after, 0))
    if mode != "constant" and any(widths) and left <= (max(widths) if mode == "reflect" else 0):
        raise InvalidValueError(
            f"axis {axis} keeps {left} element(s), too few to pad by {max(widths)} in mode {mode}"
        )
    return slice(start, end), widths


def _margins(rank: int, pads: tuple[int, ...], axes: IntList | None) -> list[tuple[int, int]]:
    chosen = normalized_axes(None if axes is None else int_list(axes, "axes"), rank)
    if len(pads) != 2 * len(chosen):
        raise InvalidValueError(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {list(pads)}")
    given = {axis: (pads[i], pads[len(chosen) + i]) for i, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(rank)]


@operator("Pad", EXACT, ALL, since=2)
def _pad_by_attributes(
    data: AnyTensor, *, pads: IntList, mode: str = "constant", value: float = 0
) -> AnyTensor:
    return pad(data, pads, unless_mask(value, data), mode=mode)


@operator("CenterCropPad", EXACT, ALL, since=18)
def center_crop_pad(data: AnyTensor, shape: IntList, *, axes: IntList | None = None) -> AnyTensor:
    """Crop, or pad with zeros, about the centre. An odd element goes from or to the far end."""
    chosen = normalized_axes(None if axes is None else int_list(axes, "axes"), checked(data).ndim)
    sizes = per_axis(int_list(shape, "shape"), "shape", len(chosen), 0)
    changes = [size - data.shape[axis] for size, axis in zip(sizes, chosen, strict=True)]
    before = [change // 2 if change > 0 else -(-change // 2) for change in changes]
    after = [change - first for change, first in zip(changes, before, strict=True)]
    return pad(data, before + after, axes=chosen)


@operator("Trilu", EXACT, ALL, since=14)
def trilu(x: AnyTensor, k: IntList | None = None, *, upper: int = 1) -> AnyTensor:
    """Zero each matrix below, or else above, the diagonal `k` places above the main one."""
    if checked(x).ndim < 2:
        raise InvalidValueError(f"Trilu takes matrices, not shape {x.shape}")
    rows, columns = x.shape[-2:]
    diagonal = positions(rows)[:, None] + scalar_of(0 if k is None else one_int(k, "k"))
    is_kept = positions(columns) >= diagonal if upper else positions(columns) <= diagonal
    return moves.where(is_kept, x, moves.zeros(x))
