"""Scalars and small tensors, beside Fraction, NumPy and APyTypes, which must give our bits."""

import itertools
from fractions import Fraction

import apytypes
import numpy as np
from kernels import apytypes_rounded, normal, to_apytypes
from measure import Row, best_times

import fixtensor as ft

COUNT = 100  # operands in each timed call, so that the clock's own cost vanishes
EXP_TARGET = 10e-6


def each(operations, *columns):
    """The time of each operation on one row of its column of operands. They take turns."""
    pairs = zip(operations, columns, strict=True)
    calls = [lambda f=f, rows=rows: list(itertools.starmap(f, rows)) for f, rows in pairs]
    return [time / COUNT for time in best_times(*calls, turns=9)]


def rounded(value):
    return apytypes_rounded(value, ft.FP16x16)


def scalars():
    pairs = ft.Tensor(normal(COUNT, 2), ft.FP16x16).tolist()
    fractions = [[Fraction(*x.as_integer_ratio()) for x in pair] for pair in pairs]
    peers = [
        [apytypes.APyFixed(x.raw % 2**33, bits=33, frac_bits=16) for x in pair] for pair in pairs
    ]

    def line(a, b):
        return a * b + a

    def peer_line(a, b):
        return rounded(a * b) + a

    assert [float(line(*x)) for x in pairs] == [float(peer_line(*x)) for x in peers]
    work = "`a * b + a` on FP16x16 scalars"
    ours, exact, peer = each([line, line, peer_line], pairs, fractions, peers)
    yield Row(work, "Fraction", ours, exact, 1.5)
    yield Row(work, "APyTypes", ours, peer)
    (ours,) = each([lambda a, _: a.exp()], pairs)
    yield Row("`exp` of an FP16x16 scalar", "10 µs; APyTypes has no exp", ours, EXP_TARGET, 1)


def small_tensors():
    tensors = [(ft.Tensor(values, ft.FP16x16),) for values in normal(COUNT, 4, 4)]
    floats, peers = (
        [(convert(t),) for (t,) in tensors] for convert in (ft.Tensor.numpy, to_apytypes)
    )

    def step(t):
        return t @ t + t

    def peer_step(t):
        return rounded(t @ t) + t

    for (t,), (peer,) in zip(tensors, peers, strict=True):
        assert np.array_equal(step(t).numpy(), peer_step(peer).to_numpy())
    work = "`t @ t + t` on 4 x 4, FP16x16"
    ours, numpy, peer = each([step, step, peer_step], tensors, floats, peers)
    yield Row(work, "NumPy float64", ours, numpy, 6)
    yield Row(work, "APyTypes", ours, peer)
