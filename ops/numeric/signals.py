"""Windows, Fourier transforms and the mel filter bank."""

from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.formats import BUILT_IN
from fixtensor.fixedpoint.functions import power
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import maximum
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.recipes import fourier
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.registry import FIXED, REALS, operator
from fixtensor.ops.specifications.signals import FOURIER_TRANSFORM, MEL_WEIGHTS, WINDOW
from fixtensor.ops.support.arguments import IntList, dtype_of, float32, one_int
from fixtensor.ops.support.recipes import zero_of
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import computed, element, exact, fixed_format_of, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["blackman_window", "dft", "hamming_window", "hann_window", "mel_weight_matrix", "stft"]


def _count(value: IntList, name: str, least: int = 1) -> int:
    if (count := one_int(value, name)) < least:
        raise InvalidValueError(f"{name} must be at least {least}, not {count}")
    return count


def _of_type(output_datatype: Any, fixed: type[Fixed]) -> AnyTensor:
    return zero_of(dtype_of(output_datatype, fixed))


def _polynomial(x: Exact, coefficients: tuple[Fraction, ...]) -> Exact:
    lowest, *others = coefficients
    return _polynomial(x, tuple(others)) * x + lowest if others else Exact.of(lowest)


def _window(size: IntList, periodic: int, like: AnyTensor, *coefficients: Fraction) -> AnyTensor:
    """A polynomial in the cosine, lowest coefficient first."""
    size = _count(size, "size", least=0)
    if size == 1 and not periodic:
        raise InvalidValueError("a symmetric window of size 1 is 0 / 0; make it periodic or longer")
    check_size((size,))
    period = max(size if periodic else size - 1, 1)
    cosines = fourier.cosines(np.arange(size), period, getattr(like.dtype, "frac_bits", 0))
    return computed(_polynomial, cosines, coefficients, like=like)


@operator("HannWindow", WINDOW, REALS, since=17)
def hann_window(
    size: IntList, *, periodic: int = 1, output_datatype: Any = 1, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    """(1 - cos(2 pi n / D)) / 2, where D is the size if periodic, and otherwise one less."""
    like = _of_type(output_datatype, fixed)
    return _window(size, periodic, like, Fraction(1, 2), Fraction(-1, 2))


@operator("HammingWindow", WINDOW, REALS, since=29)
def hamming_window(
    size: IntList,
    *,
    alpha: float = float32(0.54),
    beta: float = float32(0.46),
    periodic: int = 1,
    output_datatype: Any = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """alpha - beta cos(2 pi n / D). Orion and older opsets have 25 / 46 and 21 / 46."""
    like = _of_type(output_datatype, fixed)
    constant, amplitude = (parameter(value, like).item() for value in (alpha, beta))
    return _window(size, periodic, like, constant, -amplitude)


@operator("HammingWindow", WINDOW, REALS, since=17)
def hamming_window_17(
    size: IntList, *, periodic: int = 1, output_datatype: Any = 1, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    like = _of_type(output_datatype, fixed)
    return _window(size, periodic, like, Fraction(25, 46), Fraction(-21, 46))


@operator("BlackmanWindow", WINDOW, REALS, since=17)
def blackman_window(
    size: IntList, *, periodic: int = 1, output_datatype: Any = 1, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    """0.42 - 0.5 cos(2 pi n / D) + 0.08 cos(4 pi n / D)."""
    like = _of_type(output_datatype, fixed)
    return _window(size, periodic, like, Fraction("0.34"), Fraction("-0.5"), Fraction("0.16"))


def _check_signal(x: AnyTensor, *, must_be_real: bool) -> None:
    fixed_format_of(x)
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise InvalidValueError(
            f"a signal's last axis holds a real part and perhaps an imaginary one; not {x.shape}"
        )
    if must_be_real and x.shape[-1] == 2:
        raise InvalidValueError("a complex signal has no one-sided spectrum; set onesided to 0")


@operator("DFT", FOURIER_TRANSFORM, FIXED, since=20)
@sample((1, 4, 1))
def dft(
    x: AnyTensor,
    dft_length: IntList | None = None,
    axis: IntList | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> AnyTensor:
    """The discrete Fourier transform along an axis, by default the last but one.

    The last axis holds the real and imaginary parts.
    """
    _check_signal(x, must_be_real=bool(onesided and not inverse))
    along = normalized_axis(-2 if axis is None else one_int(axis, "axis"), x.ndim)
    if along == x.ndim - 1:
        raise InvalidValueError("the last axis holds the parts of a number; transform another")
    given = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    length = _count(given if dft_length is None else dft_length, "dft_length")
    signal = moves.move_axis(exact(x), along, -2)
    result = fourier.transform(signal, length, x.dtype.frac_bits, bool(inverse), bool(onesided))
    return rounded(moves.move_axis(result, -2, along), x)


@operator("DFT", FOURIER_TRANSFORM, FIXED, since=17)
def dft_17(
    x: AnyTensor,
    dft_length: IntList | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> AnyTensor:
    return dft(x, dft_length, axis, inverse=inverse, onesided=onesided)


@operator("STFT", FOURIER_TRANSFORM, FIXED, since=17)
@sample((1, 4, 1), np.array(2), None, np.array(4))
def stft(
    signal: AnyTensor,
    frame_step: IntList,
    window: AnyTensor | None = None,
    frame_length: IntList | None = None,
    *,
    onesided: int = 1,
) -> AnyTensor:
    """The transform of each frame of a signal (batch, samples, parts), or (batch, samples)."""
    element(signal, window)
    signal = signal[..., None] if signal.ndim == 2 else signal
    _check_signal(signal, must_be_real=bool(onesided))
    samples, step = signal.shape[-2], _count(frame_step, "frame_step")
    implied = samples if window is None else window.size
    length = _count(implied if frame_length is None else frame_length, "frame_length")
    if length > samples or (window is not None and window.shape != (length,)):
        raise InvalidValueError(
            f"frames of {length} need that many samples, and a window of that length; got a signal "
            f"of shape {signal.shape}" + ("" if window is None else f" and window {window.shape}")
        )
    starts = np.arange(0, samples - length + 1, step)
    check_size((*signal.shape[:-2], len(starts), length, 2))
    frames = exact(signal)[..., starts[:, None] + np.arange(length), :]
    if window is not None:
        frames *= exact(window)[:, None]
    spectra = fourier.transform(frames, length, signal.dtype.frac_bits, False, bool(onesided))
    return rounded(spectra, signal)


def _triangle(point: Exact, left: Exact, center: Exact, right: Exact) -> Exact:
    reach = choose(point < center, center - left, right - center)
    return (1 - abs(point - center) / Exact(maximum(reach.numerator, 1))).maximum(0)


@operator(
    "MelWeightMatrix",
    MEL_WEIGHTS,
    REALS,
    since=17,
    parameters=("lower_edge_hertz", "upper_edge_hertz"),
)
def mel_weight_matrix(
    num_mel_bins: IntList,
    dft_length: IntList,
    sample_rate: IntList,
    lower_edge_hertz: Any,
    upper_edge_hertz: Any,
    *,
    output_datatype: Any = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Triangular filters, evenly spaced in mels: a row for each frequency, a column for each."""
    bins, length = _count(num_mel_bins, "num_mel_bins"), _count(dft_length, "dft_length")
    rate = _count(sample_rate, "sample_rate")
    check_size((length // 2 + 1, bins))
    lower, upper = (exact(edge).reshape().item() for edge in (lower_edge_hertz, upper_edge_hertz))
    if not 0 <= lower <= upper:
        raise InvalidValueError(
            f"the edges must have 0 <= lower <= upper, not {float(lower)} and {float(upper)} Hz"
        )
    wide, steps = BUILT_IN["FP64x64"], Exact(Integers.of(np.arange(bins + 2)), bins + 2)
    ratios = power(Exact.of((700 + upper) / (700 + lower)), steps, wide, Arithmetic())
    hertz = Exact(ratios, wide.one) * (700 + lower) - 700
    corners = (hertz * Fraction(length + 1, rate)).quantized(0, "floor")
    points = exact(np.arange(length // 2 + 1)[:, None])
    like = _of_type(output_datatype, fixed)
    return computed(_triangle, points, corners[:-2], corners[1:-1], corners[2:], like=like)
