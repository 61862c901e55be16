"""The lowest value of a declared float type is minus infinity."""

import math
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest

import fixtensor as ft
from support.graphs import in_fixed, in_floats, with_constants

TYPES = {
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
FORMATS = ["FP8x23", "FP16x16", "FP32x32", "f0w128"]


def identity(name):
    return with_constants(f"g ({name}[N] x) => ({name}[N] y) {{ y = Identity(x) }}")


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("name", TYPES)
def test_the_lowest_value_is_minus_infinity_however_it_comes(name, dtype):
    mask = np.array([ml_dtypes.finfo(TYPES[name]).min, 1], TYPES[name])
    model = with_constants(
        f"""g ({name}[2] x) => ({name}[2] y, {name}[2] z, {name}[1] w) {{
            y = Identity(x)  z = Identity(mask)  w = ConstantOfShape(one) }}""",
        mask=mask,
        one=[1],
    )
    filler = model.graph.initializer[0].__deepcopy__()
    filler.dims[0], filler.raw_data = 1, mask[:1].tobytes()
    model.graph.node[2].attribute.add(name="value", type="TENSOR", t=filler)
    for given in (mask, mask.astype(np.float64).tolist()):
        outputs = [output.tolist() for output in in_fixed(model, dtype, x=given)]
        assert outputs == [[-math.inf, 1], [-math.inf, 1], [-math.inf]]


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("float", [Decimal("-3.4028235e38")]),
        ("float", [-3.4028235e38]),
        ("float16", np.array([-65504])),
    ],
)
@pytest.mark.parametrize("choices", [{}, {"overflow": "saturate"}, {"inputs": "declared"}])
def test_so_is_a_number_that_the_declared_type_would_round_to_it(name, given, choices):
    with ft.arithmetic(**choices):
        assert in_fixed(identity(name), x=given)[0] == -math.inf


def test_a_large_mask_is_one_too():
    mask = np.triu(np.full((1024, 1024), -65504, np.float16), 1)
    model = with_constants("g () => (float16[N, N] y) { y = Identity(mask) }", mask=mask)
    assert (np.isneginf(in_fixed(model, "FP32x32")[0]) == (mask < 0)).all()


def test_other_values_are_numbers():
    assert in_fixed(identity("float"), x=np.float16([-65504]))[0] == -65504
    assert in_fixed(identity("float16"), x=[-65472.0, 65504.0])[0].tolist() == [-65472, 65504]
    with pytest.raises(OverflowError):
        in_fixed(identity("double"), x=[np.finfo(np.float32).min])


def test_orion_has_no_masks():
    with ft.arithmetic("orion"):
        assert in_fixed(identity("float16"), x=[-65504.0])[0] == -65504


@pytest.mark.parametrize("dtype", FORMATS[:3])
@pytest.mark.parametrize("name", ["float16", "float"])
def test_two_masks_add(name, dtype):
    kind = TYPES[name]
    low = np.finfo(kind).min
    model = with_constants(
        f"""g ({name}[3] s, {name}[3] keep, {name}[3] fed) => ({name}[3] y) {{
            a = Sub(one, keep)  b = Mul(a, low)  c = Add(b, causal)  d = Add(c, fed)
            e = Add(s, d)  y = Softmax(e) }}""",
        one=kind(1),
        low=low,
        causal=kind([0, 0, low]),
    )
    feeds = {"s": kind([1, 0.5, -1]), "keep": kind([1, 1, 0]), "fed": kind([0, 0, low])}
    np.testing.assert_allclose(
        in_fixed(model, dtype, **feeds), in_floats(model, **feeds), atol=1e-3
    )
