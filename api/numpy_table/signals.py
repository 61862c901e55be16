"""NumPy's convolutions, interpolation and Fourier transforms."""

import operator
from typing import Any

import numpy as np

from fixtensor import ops
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.scalar import FP64x64
from fixtensor.numpy_table.operands import Table, alike
from fixtensor.ops.numpy_domain import series
from fixtensor.ops.numpy_domain.order import interp
from fixtensor.ops.support.arguments import one_of
from fixtensor.tensor.creation import concatenate, stack, zeros
from fixtensor.tensor.dtypes import COMPLEX
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor


def _vectors(a: Any, v: Any) -> list[AnyTensor]:
    vectors = alike([a, v])
    if any(x.ndim > 1 or not x.size for x in vectors):
        shapes = " and ".join(str(x.shape) for x in vectors)
        raise InvalidValueError(f"expected two vectors that are not empty, not shapes {shapes}")
    return [x.flatten() for x in vectors]


def _slide(signal: AnyTensor, taps: AnyTensor, mode: str) -> AnyTensor:
    """The correlation, for a signal that is no shorter than the taps."""
    reach = len(taps) - 1
    pads = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    chosen = pads[one_of(mode, "mode", [*pads])]
    return ops.conv(signal.reshape(1, 1, -1), taps.reshape(1, 1, -1), pads=chosen).flatten()


def _convolve(a: Any, v: Any, mode: str = "full") -> AnyTensor:
    signal, taps = sorted(_vectors(a, v), key=len, reverse=True)
    return _slide(signal, taps[::-1], mode)


def _correlate(a: Any, v: Any, mode: str = "valid") -> AnyTensor:
    signal, taps = _vectors(a, v)
    if len(signal) < len(taps):
        return _slide(taps, signal, mode)[::-1]
    return _slide(signal, taps, mode)


def _samples(a: AnyTensor, axis: int, count: int | None) -> AnyTensor:
    """The parts in FP64x64, as (..., samples, 2), cut or filled with zeros to `count` samples."""
    x = moves.move_axis(a, normalized_axis(axis, a.ndim), -1)
    if (count := x.shape[-1] if count is None else operator.index(count)) < 1:
        raise InvalidValueError(f"a Fourier transform needs at least one sample, not {count}")
    check_size((*x.shape[:-1], count, 2))
    x = x[..., :count]
    if element(x) is COMPLEX:
        parts = stack([ops.real(x), ops.imag(x)], -1)
    else:
        parts = stack([x.astype(FP64x64), zeros(x.shape, FP64x64)], -1)
    if missing := count - x.shape[-1]:
        return concatenate([parts, zeros((*x.shape[:-1], missing, 2), FP64x64)], -2)
    return parts


def _complex(parts: AnyTensor, axis: int) -> AnyTensor:
    real, imag = (parts[..., i].astype(COMPLEX) for i in range(2))
    return moves.move_axis(real + imag * 1j, -1, axis)


def _fft(a: AnyTensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> AnyTensor:
    return _complex(series.fft(_samples(a, axis, n), norm=norm or "backward"), axis)


def _ifft(a: AnyTensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> AnyTensor:
    return _complex(series.fft(_samples(a, axis, n), inverse=1, norm=norm or "backward"), axis)


def _rfft(a: AnyTensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> AnyTensor:
    if element(a) is COMPLEX:
        raise InvalidTypeError("np.fft.rfft takes real values; use np.fft.fft, or np.real first")
    spectrum = series.fft(_samples(a, axis, n), norm=norm or "backward")
    return _complex(spectrum[..., : spectrum.shape[-2] // 2 + 1, :], axis)


def _irfft(
    a: AnyTensor, n: int | None = None, axis: int = -1, norm: str | None = None
) -> AnyTensor:
    count = 2 * (a.shape[normalized_axis(axis, a.ndim)] - 1) if n is None else n
    parts, bins = _samples(a, axis, count), np.arange(count)
    # Each bin of the upper half is the conjugate of its mirror image.
    signs = np.stack([np.ones_like(bins), np.sign(count - 2 * bins) * (bins > 0)], -1)
    spectrum = parts[..., np.minimum(bins, count - bins), :] * signs
    return moves.move_axis(
        series.fft(spectrum, inverse=1, norm=norm or "backward")[..., 0], -1, axis
    )


TABLE: Table = {
    np.convolve: _convolve,
    np.correlate: _correlate,
    np.interp: lambda x, xp, fp, left=None, right=None: interp(x, xp, fp, left, right),
    np.fft.fft: _fft,
    np.fft.ifft: _ifft,
    np.fft.rfft: _rfft,
    np.fft.irfft: _irfft,
}
