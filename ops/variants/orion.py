"""Orion's composite operators. Each tensor operation here truncates and checks as Orion's does."""

import math
from typing import Any

from fixtensor.fixedpoint.errors import DomainError, InvalidValueError
from fixtensor.fixedpoint.formats import BUILT_IN
from fixtensor.fixedpoint.fusion.storage import Shape
from fixtensor.fixedpoint.orion.panics import PANIC
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.ops import normalizations, reductions, softmaxes
from fixtensor.ops.variants import replaces
from fixtensor.tensor.computing import exact, fixed_format_of, rounded
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.tensor import AnyTensor, wrap


def _rows_from(axis: int, x: AnyTensor) -> AnyTensor:
    """The axes from `axis` on as one, since Orion adds their elements in one run."""
    first = normalized_axis(axis, x.ndim)
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:]))


@replaces("orion", softmaxes.softmax)
def _softmax(x: AnyTensor, *, axis: int) -> AnyTensor:
    """The maximum is not subtracted. A 32-bit format takes the powers in its wide twin."""
    fmt = fixed_format_of(x)
    wide = class_of(BUILT_IN.get(f"{fmt.name}W", fmt))
    powers = wrap(element_of(wide), exact(x).numerator).exp()
    return rounded(exact(powers), x) / rounded(exact(powers.sum(axis, keepdims=True)), x)


@replaces("orion", softmaxes.softmax_1)
def _softmax_1(x: AnyTensor, *, axis: int) -> AnyTensor:
    return _softmax(_rows_from(axis, x), axis=-1).reshape(x.shape)


@replaces("orion", reductions.reduce_l2)
def _reduce_l2(data: AnyTensor, axes: Any, **attributes: int) -> AnyTensor:
    return reductions.reduce_sum(data * data, axes, **attributes).sqrt()


@replaces("orion", normalizations.layer_normalization)
def _layer_normalization(
    x: AnyTensor,
    scale: AnyTensor,
    b: AnyTensor | None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> Any:
    rows = _rows_from(axis, x)
    mean = rows.mean(-1, keepdims=True)
    deviations = rows - mean
    factor = 1 / ((deviations * deviations).mean(-1, keepdims=True) + epsilon).sqrt()
    y = (deviations * factor).reshape(x.shape) * scale
    y = y if b is None else y + b
    if y.shape != x.shape:
        raise InvalidValueError(f"the scale and bias do not fit an input of shape {x.shape}")
    kept = (*rows.shape[:-1], *[1] * (x.ndim - rows.ndim + 1))
    return y if outputs == 1 else (y, mean.reshape(kept), factor.reshape(kept))[:outputs]
