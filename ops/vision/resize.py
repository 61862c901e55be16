"""Resize and Upsample.

Output sizes and nearest pixels are computed in float32, step by step as ONNX Runtime computes them:
models rely on 30 * 1.3 being 39. Linear and cubic weights are exact.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers, movement
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.rationals.interpolation import Taps, neighbours, resampled
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.sizes.guards import are_alike, pinned
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.registry import REALS, operator
from fixtensor.ops.specifications.vision import RESIZING
from fixtensor.ops.support.arguments import IntList, int_list, one_of
from fixtensor.tensor.indices import normalized_axes
from fixtensor.tensor.operands import (
    computed,
    element,
    exact,
    fixed_format_of,
    parameter,
)
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = ["resize", "upsample"]


_TRANSFORMATIONS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
    *("asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
_TIE = 1e-6  # ONNX Runtime 1.32 takes a position this near to a half for a tie
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}

# Up to this length, the float32 positions of an axis that grows by a whole factor are off by less
# than they are from a tie or a boundary. So these modes then repeat each pixel.
_LONGEST_REPEATED = 2**17
_REPEATING = {
    ("asymmetric", "floor"),
    *(
        (name, f"round_prefer_{tie}")
        for name in ("half_pixel", "pytorch_half_pixel")
        for tie in ("floor", "ceil")
    ),
}


def _single(value: Fraction | int) -> np.float32:
    return np.float32(float(value))


@dataclass(frozen=True)
class _Axis:
    """How the axis `number` of `size` pixels becomes one of `length`."""

    number: int
    size: int
    length: int
    scale: Fraction
    start: Fraction
    end: Fraction
    transformation: str

    @property
    def is_unchanged(self) -> bool:
        is_shifted = self.transformation == "tf_half_pixel_for_nn"
        return self.scale == 1 and self.start == 0 and self.end == 1 and not is_shifted

    def positions(self, steps: Any, convert: Callable[[Any], Any]) -> Any:
        """Where the output pixels `steps` lie in the input, in the number type of `steps`."""
        scale, start, end = convert(self.scale), convert(self.start), convert(self.end)
        size, length = convert(self.size), convert(self.length)
        match self.transformation:
            case "align_corners" | "pytorch_half_pixel" if self.length == 1:
                return steps
            case "tf_crop_and_resize" if self.length == 1:
                return steps + (start + end) / 2 * (size - 1)
            case "tf_crop_and_resize":
                return steps * (end - start) * (size - 1) / (length - 1) + start * (size - 1)
            case "align_corners":
                return steps * (size - 1) / (length - 1)
            case "asymmetric":
                return steps / scale
            case "tf_half_pixel_for_nn":
                return (steps + 0.5) / scale
            case "half_pixel_symmetric":
                return (steps + 0.5) / scale + size / 2 * (1 - length / (scale * size)) - 0.5
        return (steps + 0.5) / scale - 0.5

    def is_outside(self, positions: Any) -> Any:
        """Only cropping extrapolates; every other transformation repeats the edge."""
        is_cropped = self.transformation == "tf_crop_and_resize"
        return ((positions < 0) | (positions > self.size - 1)) & is_cropped

    def repeats_pixels(self, nearest_mode: str) -> bool:
        is_whole = self.scale.denominator == 1 and self.length == self.size * self.scale.numerator
        is_repeating = (self.transformation, nearest_mode) in _REPEATING
        return is_repeating and is_whole and self.length <= _LONGEST_REPEATED

    def at_these_sizes(self) -> Self:
        return replace(self, size=int(self.size), length=int(self.length))

    def spread(self, rank: int) -> Shape:
        """The shape in which a vector lies along this axis."""
        return -1, *[1] * (rank - self.number - 1)


@dataclass(frozen=True)
class _Filter:
    cubic: Fraction | None = None
    antialias: bool = False
    exclude_outside: bool = False


@functools.lru_cache(maxsize=256)
def _nearest_pixels(axis: _Axis, nearest_mode: str) -> tuple[Array, Array]:
    """The pixel for each output, and whether it is extrapolated."""
    # ONNX Runtime finishes this one transformation in float64.
    kind = np.float64 if axis.transformation == "half_pixel_symmetric" else np.float32
    steps = np.arange(axis.length).astype(kind)
    positions = axis.positions(steps, _single).astype(np.float32).astype(np.float64)
    pixels = np.clip(_NEAREST[nearest_mode](positions), 0, axis.size - 1).astype(np.intp)
    return pixels, axis.is_outside(positions)


@functools.lru_cache(maxsize=256)
def _filter_taps(axis: _Axis, method: _Filter) -> tuple[Taps, Exact, Array]:
    """The taps for each output, the sum of their weights, and whether it is extrapolated."""
    positions = axis.positions(Exact.of(np.arange(axis.length)), Fraction)
    is_outside = axis.is_outside(positions)
    pixels, weights = neighbours(
        choose(is_outside, 0, positions),
        axis.size,
        "zeros" if method.exclude_outside else "border",
        method.cubic,
        max(1 / axis.scale, Fraction(1)) if method.antialias else Fraction(1),
    )
    # Only the ratios of the weights matter, and the smallest integers are the fastest.
    whole = weights.numerator.objects()
    whole //= max(math.gcd(*whole.ravel()), 1)
    sums = whole.sum(0)
    total = Exact(sums[0] if len(set(sums)) == 1 else Integers.of(sums))
    return Taps(pixels, Exact(Integers.of(whole))), total, is_outside.array != 0


def _by_nearest(x: AnyTensor, axes: list[_Axis], mode: str | None) -> tuple[AnyTensor, Array]:
    is_outside = np.array(False)
    for axis in axes:
        nearest_mode = mode or ("ceil" if axis.scale < 1 else "floor")
        if axis.repeats_pixels(nearest_mode):
            x = moves.gathered(x, movement.positions(axis.length) // int(axis.scale), axis.number)
            continue
        pixels, outside = _nearest_pixels(axis.at_these_sizes(), nearest_mode)
        x = moves.gathered(x, pixels, axis.number)
        is_outside = is_outside | outside.reshape(axis.spread(x.ndim))
    return x, is_outside


def _by_filter(x: AnyTensor, axes: list[_Axis], method: _Filter) -> tuple[AnyTensor, Array]:
    sums, divisor, is_outside = exact(x), Exact(1), np.array(False)
    for axis in axes:
        taps, total, outside = _filter_taps(axis.at_these_sizes(), method)
        sums = resampled(sums, axis.number, taps)
        divisor *= total.reshape(*axis.spread(x.ndim)) if total.shape else total
        is_outside = is_outside | outside.reshape(axis.spread(x.ndim))
    if is_outside.any():
        sums = choose(Integers.of(is_outside), 0, sums)
    return computed(Exact.__truediv__, sums, divisor, like=x), is_outside


def _numbers(values: Any, name: str, count: int) -> list[Fraction]:
    """`count` exact numbers, or none if the input is left out or empty."""
    given = Exact.of(np.zeros(0)) if values is None else exact(values)
    if given.shape not in ((0,), (count,)):
        raise InvalidValueError(f"{name} must be {count} numbers, not of shape {given.shape}")
    return [given.item((i,)) for i in range(given.shape[0])]


def _scaled_length(size: int, scale: Fraction) -> int:
    if scale.denominator == 1 and (length := size * scale.numerator) <= 2**24:  # exact in float32
        return length
    return int(_single(scale) * _single(size))


def _ratio(new: int, old: int) -> Fraction:
    """Open sizes need no guard if one is always the same multiple of the other."""
    if are_alike((new % old,), (0,)):
        return Fraction(pinned(new // old))
    return Fraction(pinned(new), pinned(old))


def _lengths_and_scales(
    sizes: Shape, scales: list[Fraction], lengths: Shape, policy: str
) -> tuple[Sequence[int], list[Fraction]]:
    if bool(scales) == bool(lengths):
        raise InvalidValueError("give either scales or sizes, and not both")
    if scales:
        if not all(0 < scale < 2**63 for scale in scales):
            raise InvalidValueError(f"scales must lie in (0, 2^63), not {list(map(float, scales))}")
        return list(map(_scaled_length, sizes, scales)), scales
    pairs = list(zip(lengths, sizes, strict=False))
    if len(lengths) != len(sizes) or any(new < 0 or (new and not old) for new, old in pairs):
        raise InvalidValueError(f"axes of sizes {sizes} cannot be resized to {lengths}")
    scales = [_ratio(new, old) if old else Fraction(1) for new, old in pairs]
    if policy == "stretch":
        return lengths, scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    lengths = tuple(int(float(_single(scale) * _single(size)) + 0.5) for size in sizes)
    return lengths, [scale] * len(sizes)


def _plan(
    x: AnyTensor,
    axes: IntList | None,
    roi: Any,
    scales: Any,
    sizes: IntList | None,
    transformation: str,
    policy: str,
) -> list[_Axis]:
    """The axes that change, in the order in which to change them."""
    element(x)
    numbers = normalized_axes(None if axes is None else int_list(axes, "axes"), x.ndim)
    count, old = len(numbers), tuple(x.shape[number] for number in numbers)
    lengths, ratios = _lengths_and_scales(
        old,
        _numbers(scales, "scales", count),
        () if sizes is None else int_list(sizes, "sizes"),
        policy,
    )
    crop = _numbers(roi, "roi", 2 * count) if transformation == "tf_crop_and_resize" else []
    crop = crop or [Fraction(0)] * count + [Fraction(1)] * count
    plan = [
        _Axis(numbers[i], old[i], lengths[i], ratios[i], crop[i], crop[count + i], transformation)
        for i in range(count)
    ]
    # Shrink first; of equals take the last axis, which is the dearest, while the tensor is small.
    plan.sort(key=lambda axis: (axis.scale, -axis.number))
    return [axis for axis in plan if not axis.is_unchanged]


def _resized(
    x: AnyTensor, axes: list[_Axis], method: str | _Filter | None, extrapolation: float = 0
) -> AnyTensor:
    """The method is a filter or a nearest mode; None is that of the opsets before 11."""
    lengths = {axis.number: axis.length for axis in axes}
    shape = tuple(lengths.get(number, size) for number, size in enumerate(x.shape))
    check_size(shape)
    if not math.prod(shape):
        return moves.zeros(x, *shape)
    y, is_outside = (
        _by_filter(x, axes, method) if isinstance(method, _Filter) else _by_nearest(x, axes, method)
    )
    if not is_outside.any():
        return y
    return moves.where(is_outside, Tensor(extrapolation, x.dtype), y)


@operator("Resize", RESIZING, REALS, since=11, parameters=("roi", "scales"), floats=Floats.SCALES)
@sample((1, 2), None, None, np.array([1, 4]), mode="linear")
def resize(
    x: AnyTensor,
    roi: Any = None,
    scales: Any = None,
    sizes: IntList | None = None,
    *,
    antialias: int = 0,
    axes: IntList | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> AnyTensor:
    """Resample by `scales` or to `sizes`. Scales and `roi` may be plain numbers, kept exact.

    Integers are interpolated linearly and truncated; cubic weights could carry them out of range.
    """
    transformation, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    one_of(transformation, "coordinate_transformation_mode", _TRANSFORMATIONS)
    one_of(policy, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    one_of(nearest_mode, "nearest_mode", tuple(_NEAREST))
    plan = _plan(x, axes, roi, scales, sizes, transformation, policy)
    if one_of(mode, "mode", ("nearest", "linear", "cubic")) == "nearest":
        return _resized(x, plan, nearest_mode, extrapolation_value)
    cubic = None
    if mode == "cubic":
        fixed_format_of(x)
        cubic = parameter(cubic_coeff_a, x).item()
    method = _Filter(cubic, bool(antialias), bool(exclude_outside))
    return _resized(x, plan, method, extrapolation_value)


@operator("Upsample", RESIZING, REALS, since=7, parameters=("scales",), floats=Floats.SCALES)
def upsample(x: AnyTensor, scales: Any, *, mode: str = "nearest") -> AnyTensor:
    """Resize as it was before opset 11: the first pixels of input and output coincide."""
    plan = _plan(x, None, None, scales, None, "asymmetric", "stretch")
    is_linear = one_of(mode, "mode", ("nearest", "linear")) == "linear"
    return _resized(x, plan, _Filter() if is_linear else None)


operator("Resize", RESIZING, REALS, since=10, parameters=("scales",), floats=Floats.SCALES)(
    upsample
)
