import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.recipes import fourier
from support import mpfr
from support.operators import (
    Case,
    Parameter,
    Row,
    Weights,
    onnx_runtime,
    reals,
    shapes,
    sizes,
    table,
)
from support.oracle import each
from support.recipes import ROOMY, assert_bits, function

FLAG = st.integers(0, 1)
UNITS = 0.5 + 2**-20  # each of the few cosines adds 2^-33 units, times what it multiplies


def count(value):
    return None if value is None else Weights(np.array(value))


def windows(**attributes):
    return st.builds(Case, sizes(2, 30).map(count), periodic=FLAG, **attributes)


def cosine_sum(size, periodic, *amplitudes):
    angles = 2 * np.pi * np.arange(size) / (size - 1 + periodic)
    return sum(amplitude * np.cos(k * angles) for k, amplitude in enumerate(amplitudes))


def window_of(*amplitudes):
    return lambda size, periodic: cosine_sum(size, periodic, *amplitudes)


def transforms(is_axis_an_input):
    def cases(draw):
        shape, inverse, onesided = draw(shapes(1, 3, 2, 5)), draw(FLAG), draw(FLAG)
        parts = 1 + inverse if onesided else draw(sizes(1, 2))
        x, length = draw(reals((*shape, parts))), count(draw(st.none() | sizes(1, 9)))
        axis = draw(st.integers(0, len(shape) - 1)) - draw(FLAG) * x.ndim
        if is_axis_an_input:
            return Case(x, length, count(axis), inverse=inverse, onesided=onesided)
        return Case(x, length, axis=axis, inverse=inverse, onesided=onesided)

    return cases


def short_time(draw):
    onesided, length = draw(FLAG), draw(sizes(1, 6))
    signal = draw(reals((draw(sizes()), draw(sizes(6, 12)), 1 if onesided else draw(sizes(1, 2)))))
    window = draw(st.none() | reals((length,)))
    given = count(draw(st.sampled_from([length, None])))
    return Case(signal, count(draw(sizes())), window, given, onesided=onesided)


def short_time_of_rank_2(draw):
    length = draw(sizes(1, 4))
    signal, window = draw(reals((draw(sizes()), draw(sizes(length, 9))))), draw(reals((length,)))
    return Case(signal, count(draw(sizes())), window, count(length), onesided=draw(FLAG))


def mel_banks(draw):
    # Edges that put a corner on a whole number would be decided by the oracle's rounding errors.
    lower, upper = draw(st.sampled_from([0.0, 20.5, 301.0])), draw(st.integers(2000, 3900)) + 0.25
    counts = draw(sizes(1, 12)), draw(sizes(2, 64)), 8009
    edges = (Parameter(np.array(edge)) for edge in (lower, upper))
    return Case(*map(count, counts), *edges, output_datatype=11)


def cos_of_turns(turns):
    return gmpy2.cos(2 * gmpy2.const_pi() * turns)


def cosines(turns, fmt):
    return function(cos_of_turns, turns % 1, fmt.frac_bits + 32)


def window_recipe(formula):
    def definition(size, periodic, fmt, **coefficients):
        turns = np.arange(size).astype(object) * Fraction(1, int(size) - 1 + periodic)
        return formula(cosines(turns, fmt), **coefficients)

    return definition


def transform_recipe(x, length, axis=None, *, fmt, inverse=0, onesided=0):
    x, is_real = np.moveaxis(x, int(axis), -2), inverse and onesided
    n = int(length or (2 * (x.shape[-2] - 1) if is_real else x.shape[-2]))
    signal, given = np.full((*x.shape[:-2], n, 2), Fraction(0)), min(n, x.shape[-2])
    signal[..., :given, : x.shape[-1]] = x[..., :given, :]
    for k in range(n // 2 + 1, n) if is_real else ():
        signal[..., k, :] = signal[..., n - k, :] * [1, -1]
    turns = np.outer(range(n), range(n)).astype(object) * Fraction(1 if inverse else -1, n)
    cos, sin = cosines(turns, fmt), cosines(turns - Fraction(1, 4), fmt)
    a, b = signal[..., 0], signal[..., 1]
    y = np.stack([a @ cos - b @ sin, a @ sin + b @ cos], axis=-1) / (n if inverse else 1)
    y = y[..., :1] if is_real else y[..., : n // 2 + 1, :] if onesided else y
    return np.moveaxis(y, -2, int(axis))


def short_time_recipe(signal, step, window, length, onesided, fmt):
    signal = np.atleast_3d(signal)
    n = int(length or (signal.shape[1] if window is None else len(window)))
    frames = np.stack([signal[:, i : i + n] for i in range(0, signal.shape[1] - n + 1, step)], 1)
    frames = frames if window is None else frames * window[:, None]
    return transform_recipe(frames, n, 2, fmt=fmt, onesided=onesided)


def mel_recipe(bins, length, rate, lower, upper, output_datatype):
    bins, length, rate, lower, upper = (x.item() for x in (bins, length, rate, lower, upper))
    ratio, corners = (700 + upper) / (700 + lower), []
    for i in range(bins + 2):
        r = mpfr.mantissa(lambda x, y: x**y, ratio, Fraction(i, bins + 2), frac_bits=64)
        hertz = (700 + lower) * Fraction(r, 2**64) - 700
        corners.append(math.floor(hertz * (length + 1) / rate))

    def triangle(point, left, center, right):
        if left < point < center:
            return Fraction(point - left, center - left)
        if center < point < right:
            return Fraction(right - point, right - center)
        return Fraction(point == center)

    points = np.arange(length // 2 + 1)[:, None]
    return each(triangle, points, corners[:-2], corners[1:-1], corners[2:])


def window_row(name, oracle, formula, opset=None, **attributes):
    cases = windows(**attributes)
    return Row(name, cases, units=UNITS, oracle=oracle, bits=window_recipe(formula), opset=opset)


COEFFICIENT = st.floats(0, 1, width=32)
HAMMING = window_row(
    "HammingWindow",
    lambda size, periodic, alpha, beta: cosine_sum(size, periodic, alpha, -beta),
    lambda c, alpha, beta: alpha - beta * c,
    alpha=COEFFICIENT,
    beta=COEFFICIENT,
)
DFT = Row("DFT", transforms(is_axis_an_input=True), units=UNITS, bits=transform_recipe)
STFT = Row("STFT", short_time, units=UNITS, bits=short_time_recipe)
MEL = Row("MelWeightMatrix", mel_banks, units=0.5, bits=mel_recipe)

test_rows = table(
    *(HAMMING, DFT, STFT, MEL),
    Row(
        "STFT",
        short_time_of_rank_2,
        units=UNITS,
        oracle=onnx_runtime,
        noise=1e-4,
        bits=short_time_recipe,
        label="rank 2",
    ),
    window_row("HannWindow", window_of(0.5, -0.5), lambda c: (1 - c) / 2),
    window_row(
        "BlackmanWindow", window_of(0.42, -0.5, 0.08), lambda c: (34 - 50 * c + 16 * c * c) / 100
    ),
    window_row(
        "HammingWindow", window_of(25 / 46, -21 / 46), lambda c: (25 - 21 * c) / 46, opset=17
    ),
    Row("DFT", transforms(is_axis_an_input=False), units=UNITS, opset=17, bits=transform_recipe),
)


@pytest.mark.parametrize(("inverse", "onesided"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_large_signal_shows_every_bit_of_the_cosines(inverse, onesided, monkeypatch):
    monkeypatch.setattr(fourier, "_BLOCK", 250)  # a few bins at a time, and then fewer
    x = np.random.default_rng(0).normal(0, 2**45, (14, 1 if onesided > inverse else 2))
    case = Case(x, count(14), count(0), inverse=inverse, onesided=onesided)
    assert_bits(DFT, case, ROOMY, "half_even", "floor")


def test_a_large_signal_shows_that_windowed_frames_are_exact():
    signal, window = np.random.default_rng(0).normal(size=(2, 1, 10, 1))
    for gain in (1, 2**45):
        case = Case(signal * gain, count(1), window[0, :7, 0], None, onesided=1)
        assert_bits(STFT, case, ROOMY)


def test_a_large_amplitude_shows_every_bit_of_a_windows_cosines():
    case = Case(count(23), periodic=1, alpha=0.5, beta=2.0**40)
    assert_bits(HAMMING, case, ROOMY, "half_even", "floor")


@pytest.mark.parametrize("root", range(30, 41))
def test_the_last_bit_of_the_ratio_decides_a_corner_on_a_whole_number(root):
    # Bins are 1 Hz apart, and the middle corner is at 29 root - 700 Hz, with the ratio root / 29.
    lower, upper = (Parameter(np.array(n**2 - 700.0)) for n in (29, root))
    case = Case(count(2), count(1199), count(1200), lower, upper, output_datatype=11)
    assert_bits(MEL, case, ft.FP16x16)


def test_windows_take_a_type():
    assert ft.ops.hann_window(4, fixed=ft.FP8x23).identical(ft.Tensor([0, 0.5, 1, 0.5], ft.FP8x23))
    assert ft.ops.hann_window(4, output_datatype=6).identical(ft.Tensor([0, 0, 1, 0], np.int32))
    assert ft.ops.hann_window(0).shape == (0,)


def test_bad_arguments():
    x = ft.Tensor(np.zeros((1, 4, 2)), ft.FP16x16)
    for call, message in [
        (lambda: ft.ops.hann_window(1, periodic=0), "size 1"),
        (lambda: ft.ops.hann_window(10**12), "above the limit"),
        (lambda: ft.ops.dft(x, 10**12), "above the limit"),
        (lambda: ft.ops.dft(x, 0), "at least 1"),
        (lambda: ft.ops.dft(x, axis=-1), "last axis"),
        (lambda: ft.ops.dft(x[..., 0]), "last axis"),
        (lambda: ft.ops.dft(x, onesided=1), "no one-sided"),
        (lambda: ft.ops.stft(x, 1, frame_length=5, onesided=0), "frames of 5"),
        (lambda: ft.ops.mel_weight_matrix(4, 16, 8000, 100, 50), "lower <= upper"),
    ]:
        with pytest.raises(ft.FixtensorError, match=message):
            call()
