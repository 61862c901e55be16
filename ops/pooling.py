"""Pooling over sliding windows."""

import functools
from collections.abc import Sequence

import numpy as np

from fixtensor.ops.arguments import sliding_window
from fixtensor.ops.registry import EXACT, REALS, operator
from fixtensor.tensor.computing import binary, rearranged
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["max_pool"]


@operator("MaxPool", EXACT, REALS)
def max_pool(
    x: AnyTensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """The maximum of each window; padding takes no part."""
    window = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    taps = rearranged(window.taps, x, x.min())
    slices = (taps[:, :, *tap] for tap in np.ndindex(window.kernel))
    return functools.reduce(functools.partial(binary, "max"), slices)
