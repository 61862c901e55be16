"""The sliding window of convolutions and pooling."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.limits import MOST_AXES, check_axes, check_size
from fixtensor.fixedpoint.shapes import Array, Shape

_WHOLE_TAPS = 4  # a window this small is reduced in one pass
_FEW_TAPS = 9  # up to here, reading taps side by side beats NumPy's strided reduction


@dataclass(frozen=True)
class Window:
    """Slides over the last axes of an array; each field has one entry for each of them."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: tuple[tuple[int, int], ...]

    def output_sizes(self, sizes: Shape) -> Shape:
        axes = zip(sizes, self.kernel, self.strides, self.dilations, self.pads, strict=True)
        outputs = tuple(
            (size + sum(pads) - (taps - 1) * dilation - 1) // stride + 1
            for size, taps, stride, dilation, pads in axes
        )
        check_axes(2 + 2 * len(outputs), MOST_AXES)  # those of a batch of images' `taps`
        if any(size < 0 for size in outputs):
            raise InvalidValueError(
                f"a kernel of {self.kernel} with dilations {self.dilations} does not fit an input "
                f"of {sizes} with pads {self.pads}"
            )
        return outputs

    def shape_after(self, shape: Shape) -> Shape:
        leading = len(shape) - len(self.kernel)
        return (*shape[:leading], *self.output_sizes(shape[leading:]))

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.pads))

    def padded(self, array: Array, fill: Any = None) -> Array:
        if not self.is_padded:
            return array
        leading = array.ndim - len(self.kernel)
        axes = list(zip(array.shape[leading:], self.pads, strict=True))
        sizes = [size + sum(pads) for size, pads in axes]
        check_size(shape := (*array.shape[:leading], *sizes))
        result = np.zeros(shape, array.dtype)
        if fill is not None:
            result[...] = fill
        inside: Any = (..., *[slice(before, before + size) for size, (before, _) in axes])
        result[inside] = array
        return result

    def taps(self, array: Array, fill: Any = None) -> Array:
        """A view of shape (*leading, *kernel, *outputs). Padding holds `fill`, or else zero."""
        leading = array.ndim - len(self.kernel)
        outputs = self.output_sizes(array.shape[leading:])
        array = self.padded(array, fill)
        steps = array.strides[leading:]
        between_taps = [step * size for step, size in zip(steps, self.dilations, strict=True)]
        between_outputs = [step * size for step, size in zip(steps, self.strides, strict=True)]
        return as_strided(
            array,
            (*array.shape[:leading], *self.kernel, *outputs),
            (*array.strides[:leading], *between_taps, *between_outputs),
            writeable=False,
        )

    @property
    def tap_axes(self) -> Shape:
        """The axes of `taps` that run over the kernel."""
        return tuple(range(-2 * len(self.kernel), -len(self.kernel)))

    @cached_property
    def each_tap(self) -> tuple[Any, ...]:
        """An index into `taps` for every tap, if they are few."""
        few = np.ndindex(self.kernel) if math.prod(self.kernel) <= _FEW_TAPS else ()
        return tuple((..., *tap, *[slice(None)] * len(self.kernel)) for tap in few)

    @cached_property
    def separated(self) -> tuple[Window, ...]:
        """Windows to reduce over in turn. So a k x k sum or maximum costs 2 k reads, not k^2."""
        if math.prod(self.kernel) <= _WHOLE_TAPS:
            return (self,)
        axes = list(zip(self.kernel, self.strides, self.dilations, self.pads, strict=True))
        parts = []
        for axis, (taps, stride, dilation, pads) in enumerate(axes):
            if (taps, stride, pads) != (1, 1, (0, 0)):
                rest = len(axes) - axis - 1
                ones, unpadded = (1,) * rest, ((0, 0),) * rest
                parts.append(
                    Window((taps, *ones), (stride, *ones), (dilation, *ones), (pads, *unpadded))
                )
        return tuple(parts)
