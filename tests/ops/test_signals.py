from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.functions import fourier
from support import mpfr
from support.operators import Case, Parameter, Row, Weights, reals, shapes, sizes, table
from support.oracle import fractions, rounded_raw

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


def mel_banks(draw):
    # Edges that put a corner on a whole number would be decided by the oracle's rounding errors.
    lower, upper = draw(st.sampled_from([0.0, 20.5, 301.0])), draw(st.integers(2000, 3900)) + 0.25
    counts = draw(sizes(1, 12)), draw(sizes(2, 64)), 8009
    edges = (Parameter(np.array(edge)) for edge in (lower, upper))
    return Case(*map(count, counts), *edges, output_datatype=11)


COEFFICIENT = st.floats(0, 1, width=32)
test_against_floats = table(
    Row("HannWindow", windows(), units=UNITS, oracle=window_of(0.5, -0.5)),
    Row("BlackmanWindow", windows(), units=UNITS, oracle=window_of(0.42, -0.5, 0.08)),
    Row("HammingWindow", windows(), units=UNITS, opset=17, oracle=window_of(25 / 46, -21 / 46)),
    Row(
        "HammingWindow",
        windows(alpha=COEFFICIENT, beta=COEFFICIENT),
        units=UNITS,
        oracle=lambda size, periodic, alpha, beta: cosine_sum(size, periodic, alpha, -beta),
    ),
    Row("DFT", transforms(is_axis_an_input=True), units=UNITS),
    Row("DFT", transforms(is_axis_an_input=False), units=UNITS, opset=17),
    Row("STFT", short_time, units=UNITS),
    Row("MelWeightMatrix", mel_banks, units=0.5),
)


def cosine(turns):
    def definition(x):
        return gmpy2.cos(2 * gmpy2.const_pi() * x)

    return Fraction(mpfr.mantissa(definition, turns, frac_bits=48), 1 << 48)


@pytest.mark.parametrize("rounding", ["half_even", "floor"])
def test_recipes_bit_for_bit(rounding, monkeypatch):
    monkeypatch.setattr(fourier, "_BLOCK", 250)  # five bins at a time, and then the last two
    x = ft.Tensor(np.random.default_rng(0).normal(0, 1000, (12, 1)), ft.FP16x16)
    turns = np.outer(range(12), range(12)) * Fraction(1, 12)
    cos, sin = (np.frompyfunc(cosine, 1, 1)(turns + shift) for shift in (0, Fraction(-1, 4)))
    spectrum = np.hstack([cos @ fractions(x), -sin @ fractions(x)])
    blackman = Fraction("0.42") - cos[1] / 2 + Fraction("0.08") * (2 * cos[1] ** 2 - 1)
    with ft.arithmetic(rounding=rounding):
        for got, expected in [
            (ft.ops.dft(x), spectrum),
            (ft.ops.hann_window(12), (1 - cos[1]) / 2),
            (ft.ops.blackman_window(12), blackman),
        ]:
            assert got.raw.tolist() == rounded_raw(expected, ft.FP16x16, rounding).tolist()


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
