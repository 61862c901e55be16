"""Poseidon, the packing of elements into words, and the statements of a commitment."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.proofs.circuits import commitments
from fixtensor.proofs.circuits.commitments import Packing
from fixtensor.proofs.circuits.poseidon import FIELD, poseidon
from support.constraints import by_the_manual, proved_outputs, synthesised
from support.graphs import parsed


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([1, 2], 0x115CC0F5E7D690413DF64C6B9662E9CF2A3617F2743245519E19607A4417189A),
        ([1, 2, 3, 4], 0x299C867DB6C1FDD79DCEFA40E4510B9837E60EBB1CE0663DBAA525DF65250465),
    ],
)
def test_poseidon_gives_its_authors_test_vectors(inputs, expected):
    assert poseidon(inputs) == expected


def test_no_two_tensors_in_a_box_have_the_same_words(monkeypatch):
    monkeypatch.setattr(commitments, "WORD_BITS", 5)
    low, high = np.array([-2, 0, 3, -1, 0], object), np.array([1, 4, 3, 1, 2], object)
    packing = Packing([(low[:2], high[:2]), (low[2:], high[2:])])
    points = list(product(*map(range, low, high + 1)))
    words = {tuple(packing.words([x[:2], x[2:]])) for x in points}
    assert len(words) == len(points) and max(map(max, words)) < 2**5


@given(st.integers(1, 140), st.integers(0, 2**32), st.booleans())
def test_a_circuit_computes_the_hash_that_the_manual_defines(size, seed, is_even):
    random = np.random.default_rng(seed)
    low = -(2 ** random.integers(0, 62, 1 if is_even else size)).astype(object)
    low = np.broadcast_to(low, size)
    high = low + (3 * -low >> 1) * (is_even or random.integers(0, 2, size))
    x = low + (high - low) * random.integers(0, 9, size) // 8
    session = ft.Session(parsed("g (int64[n] x) => (int64[n] y) { y = Identity(x) }"))
    netlist, _ = synthesised(session, (low, high), {"x": [size]}, FIELD, commit=["x"])
    found = proved_outputs(netlist, {"x": x, "x_salt": seed}, FIELD.prime)
    assert found["x_commitment"] == by_the_manual(x, low, high, seed)
    assert commitments.commitment_to([x], Packing([(low, high)]), seed) == found["x_commitment"]


def test_elements_that_would_share_a_word_are_outside_the_box():
    session = ft.Session(parsed("g (int64[2] x) => (int64[2] y) { y = Identity(x) }"))
    netlist, _ = synthesised(session, (0, 7), None, FIELD, commit=["x"])
    packing = Packing([(np.array([0, 0]), np.array([7, 7]))])
    assert packing.words([[1, 3]]) == packing.words([[9, 2]])
    assert proved_outputs(netlist, {"x": [1, 3], "x_salt": 5}, FIELD.prime) is not None
    assert proved_outputs(netlist, {"x": [9, 2], "x_salt": 5}, FIELD.prime) is None
