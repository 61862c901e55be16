import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from fixtensor.proofs.fields import FIELDS
from fixtensor.vectors import export, node_widths, prime_field
from support.circuits import SAMPLES, dense_relu, export_dense_relu, read_json
from support.models import make_model

# The bit length of each prime, and the power of two that divides p - 1, as their authors give them.
PUBLISHED = {
    "bn254": (254, 28),
    "bls12-381": (255, 32),
    "stark252": (252, 192),
    "goldilocks": (64, 32),
    "babybear": (31, 27),
    "koalabear": (31, 24),
    "mersenne31": (31, 1),
    "pallas": (255, 32),
    "vesta": (255, 32),
}


def test_the_named_fields_are_the_published_ones():
    assert all(gmpy2.is_prime(field.prime) for field in FIELDS.values())
    found = {k: (f.prime.bit_length(), gmpy2.bit_scan1(f.prime - 1)) for k, f in FIELDS.items()}
    assert found == PUBLISHED
    assert FIELDS["pallas"].prime < FIELDS["vesta"].prime


@pytest.mark.parametrize("spelling", ["M31", "Mersenne31", 2**31 - 1, "2147483647", "0x7fffffff"])
def test_a_field_has_many_spellings(spelling):
    assert prime_field(spelling) == FIELDS["mersenne31"]


@pytest.mark.parametrize("bad", [2, 1, -7, 91, 3215031751, "bn255", "", 7.0, True, 2**4423 - 1])
def test_what_is_no_odd_prime_is_refused(bad):
    with pytest.raises(ft.FixtensorError, match="prime"):
        prime_field(bad)


@given(st.sampled_from(list(FIELDS.values())), st.data())
def test_decoding_undoes_encoding(field, data):
    value = data.draw(st.integers(-(field.prime // 2), field.prime // 2))
    assert 0 <= field.encode(value) < field.prime
    assert (field.encode(value) - value) % field.prime == 0
    assert field.decode(field.encode(value)) == value


def test_the_ends_of_a_field():
    field = prime_field(7)
    assert [field.decode(residue) for residue in range(7)] == [0, 1, 2, 3, -3, -2, -1]
    for value in (4, -4):
        with pytest.raises(OverflowError, match="wrap"):
            field.encode(value)
    with pytest.raises(ValueError, match="no element"):
        field.decode(7)


def test_widths_are_those_of_plain_integer_sums(tmp_path):
    session = ft.Session(dense_relu(), ft.FP16x16, "floor")
    dense, relu = node_widths(session, [{"x": row[None]} for row in SAMPLES])
    tensors = session.trace({"x": SAMPLES[:1]}).nodes[0].inputs
    x, w, b = (
        t.raw.astype(object) for t in (ft.Tensor(SAMPLES, ft.FP16x16), tensors["w"], tensors["b"])
    )
    sums = x @ w + (b << 16)
    assert dense.largest_accumulator == abs(sums).max()
    assert dense.largest_value == max(abs(x).max(), abs(sums >> 16).max())
    assert (relu.name, relu.accumulator_bits) == ("relu", 0)
    stored = read_json(export_dense_relu(tmp_path / "v", field="goldilocks") / "widths.json")
    assert stored[0]["accumulator_bits"] == abs(sums).max().bit_length()
    assert ft.vectors.VectorFolder(tmp_path / "v").manifest.field.name == "goldilocks"


def test_an_accumulator_that_would_wrap_is_refused_though_the_values_fit(tmp_path):
    with pytest.raises(OverflowError, match=r"node 'dense' \(Gemm\): an accumulator .* babybear"):
        export_dense_relu(tmp_path / "v", field="babybear")
    assert not list(tmp_path.iterdir())
    export_dense_relu(tmp_path / "v", dtype="f12w20", field="babybear")


@pytest.mark.parametrize(("value", "fits"), [(50, True), (-50, True), (51, False), (-51, False)])
def test_a_value_fits_up_to_half_the_prime(tmp_path, value, fits):
    feed = {"x": np.float32([value])}
    session = ft.Session(
        make_model([helper.make_node("Neg", ["x"], ["y"], "n")], feed, ["y"]), "f0w8"
    )
    if fits:
        assert export(session, [feed], tmp_path / "v", field=101) == 1
    else:
        with pytest.raises(OverflowError, match=r"node 'n' \(Neg\): a value"):
            export(session, [feed], tmp_path / "v", field=101)
