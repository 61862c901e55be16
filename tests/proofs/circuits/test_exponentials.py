"""A function that is computed, and not looked up, has the correctly rounded value or no witness."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest

import fixtensor as ft
from fixtensor.proofs.circuits import exponentials, gadgets
from fixtensor.vectors import prime_field
from support.constraints import proved_outputs, synthesised
from support.graphs import parsed

BN254 = prime_field("bn254")
FUNCTIONS = {"Sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)), "Tanh": mpmath.tanh}
ROUNDED = {"floor": mpmath.floor, "trunc": int, "half_even": mpmath.nint}
each_function = pytest.mark.parametrize("function", FUNCTIONS)
each_rounding = pytest.mark.parametrize("rounding", ROUNDED)


def netlist_of(function, dtype, rounding, reach, size=1):
    with ft.arithmetic(rounding=rounding), ft.limits(table_rows=256):
        model = parsed(f"g (float[{size}] x) => (float[{size}] y) {{ y = {function}(x) }}")
        session = ft.Session(model, dtype)
        return session, synthesised(session, (-reach, reach), None, BN254)[0]


def found(netlist, *x):
    outputs = proved_outputs(netlist, {"x": np.array(x, object)}, BN254.prime)
    return outputs and outputs["y"].tolist()


@mpmath.workprec(1000)
def correctly_rounded(function, mantissa, bits, rounding):
    return [int(ROUNDED[rounding](FUNCTIONS[function](mpmath.mpf(mantissa) / 2**bits) * 2**bits))]


@each_function
@each_rounding
@pytest.mark.parametrize("bits", [20, 32])
def test_results_are_mpmaths_near_zero_and_far_into_the_tails(function, rounding, bits):
    _, netlist = netlist_of(function, f"f{bits}w60", rounding, 200)
    sizes = np.geomspace(9, 199 << bits, 60).astype(np.int64).tolist()
    for x in (sign * size for size in [*range(9), *sizes] for sign in (1, -1)):
        assert found(netlist, x) == correctly_rounded(function, x, bits, rounding), x


@pytest.mark.parametrize("dtype", ["FP16x16", "FP32x32", "FP64x64"])
def test_a_softmax_has_the_sessions_bits(dtype):
    session, netlist = netlist_of("Softmax", dtype, "half_even", 100, size=4)
    random = np.random.default_rng(0)
    for reach in [0, *np.geomspace(1e-9, 100, 20)]:
        x = ft.Tensor(random.uniform(-reach, reach, 4), session.dtype)
        assert found(netlist, *x.raw.tolist()) == session.run(None, {"x": x})[0].raw.tolist()


@each_function
@each_rounding
def test_with_few_guard_bits_each_argument_has_its_result_or_none(monkeypatch, function, rounding):
    for name, value in {"_BITS": 18, "_ONE": 2**18, "_LEAST_GUARD_BITS": 9}.items():
        monkeypatch.setattr(exponentials, name, value)
    _, netlist = netlist_of(function, "f9w16", rounding, 12)
    arguments = range(-(12 << 9), 12 << 9, 7)
    results = {x: found(netlist, x) for x in arguments}
    wanted = {x: correctly_rounded(function, x, 9, rounding) for x in arguments}
    assert all(results[x] in (None, wanted[x]) for x in arguments)
    undecided = [x for x in arguments if results[x] is None]
    assert 0 < Fraction(len(undecided), len(arguments)) < Fraction(1, 4)

    # Without the check that the ends agree, some of those get a wrong result.
    statements = netlist.blocks[1].statements
    (check,) = (x for x in statements if getattr(x, "gadget", None) is gadgets.BETWEEN)
    statements[:] = [x for x in statements if x is not check]
    assert any(found(netlist, x) != wanted[x] for x in undecided)
