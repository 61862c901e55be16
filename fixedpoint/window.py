"""The sliding window of convolutions and pooling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import Array, Shape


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
        if min(outputs, default=0) < 0:
            raise InvalidValueError(
                f"a kernel of {self.kernel} with dilations {self.dilations} does not fit an input "
                f"of {sizes} with pads {self.pads}"
            )
        return outputs

    def padded(self, array: Array, fill: Any = None) -> Array:
        if not any(before or after for before, after in self.pads):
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
