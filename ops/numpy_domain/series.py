"""Differences, spreads and spectra along an axis."""

from collections.abc import Sequence

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.recipes.fourier import fast_transform
from fixtensor.ops.registry import EXACT, FIXED, NUMPY_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import checked, one_of
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import exact, fixed_format_of, rounded
from fixtensor.tensor.tensor import AnyTensor

# For each of NumPy's norms, the power of the length's root by which the forward sums are divided.
_ROOTS = {"backward": 0, "ortho": 1, "forward": 2}


@operator("Diff", EXACT, FIXED, domain=NUMPY_DOMAIN)
def diff(x: AnyTensor, *, n: int = 1, axis: int = -1) -> AnyTensor:
    """Differences of neighbours, taken n times over. Only the last need fit."""
    if n < 0:
        raise InvalidValueError(f"cannot take differences {n} times")
    along = normalized_axis(axis, checked(x).ndim)
    values = moves.move_axis(exact(x), along, 0)
    for _ in range(min(n, x.shape[along])):
        values = values[1:] - values[:-1]
    return rounded(moves.move_axis(values, 0, along), x)


@operator("Variance", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def variance(
    x: AnyTensor, *, axes: Sequence[int], ddof: int = 0, keepdims: int = 0, root: int = 0
) -> AnyTensor:
    """The variance along some axes, or its `root`."""
    return (checked(x).std if root else checked(x).var)(axes, ddof=ddof, keepdims=bool(keepdims))


@operator("FFT", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def fft(x: AnyTensor, *, inverse: int = 0, norm: str = "backward") -> AnyTensor:
    """The Fourier transform of `(..., samples, 2)`, with real and imaginary parts last."""
    fmt, roots = fixed_format_of(x), _ROOTS[one_of(norm, "norm", tuple(_ROOTS))]
    if x.ndim < 2 or x.shape[-1] != 2 or not x.shape[-2]:
        raise InvalidValueError(f"a signal has samples of two parts, not shape {x.shape}")
    return rounded(fast_transform(exact(x), fmt, bool(inverse), 2 - roots if inverse else roots), x)
