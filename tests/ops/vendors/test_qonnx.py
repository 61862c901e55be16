import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from fixtensor.ops.registry import QONNX_DOMAIN
from support.models import make_model
from support.operators import Case, Parameter, Row, integers, reals, run, sizes, table
from support.oracle import HALF, each
from support.vendors import in_floats, scale


def by_magnitude(rounding):
    return lambda x: rounding(x) if x >= 0 else -rounding(-x)


MODES = {
    "ROUND": round,
    "HALF_EVEN": round,
    "CEIL": math.ceil,
    "FLOOR": math.floor,
    "UP": by_magnitude(math.ceil),
    "DOWN": math.trunc,
    "HALF_UP": by_magnitude(lambda x: math.floor(x + HALF)),
    "HALF_DOWN": by_magnitude(lambda x: math.ceil(x - HALF)),
}


def operands(draw):
    x, shape = draw(reals((3, 4))), draw(st.sampled_from([(), (3, 1)]))
    return x, scale(draw, shape, 1, has_ties=True), shape


def two_levels(draw):
    x, step, _ = operands(draw)
    return Case(Parameter(x) if draw(st.booleans()) else x, step)


def quantiser(draw):
    x, step, shape = operands(draw)
    widths = draw(integers(draw(st.sampled_from([(), shape])), 1, 5))
    return Case(
        x,
        step,
        Parameter(np.float32(draw(reals(shape, -2, 2)))),
        Parameter(widths.astype(draw(st.sampled_from([np.float32, np.int32])))),
        narrow=draw(sizes(0, 1)),
        signed=draw(sizes(0, 1)),
        rounding_mode=draw(st.sampled_from([*MODES, "floor"])),
    )


def int_quant(x, step, zero, widths, narrow, signed, rounding_mode):
    def code(steps, width):
        if signed and width == 1:
            return 1 if steps >= 0 else -1
        levels = 2 ** int(width)
        low, high = (narrow - levels // 2, levels // 2 - 1) if signed else (0, levels - 1 - narrow)
        return MODES[rounding_mode.upper()](min(max(steps, low), high))

    return (each(code, x / step + zero, widths) - zero) * step


def bipolar(x, step):
    return np.where(x >= 0, step, -step)


def row(name, cases, definition):
    oracle = in_floats(definition)
    return Row(name, cases, domain=QONNX_DOMAIN, units=0.5, oracle=oracle, bits=definition)


QUANT = row("Quant", quantiser, int_quant)
test_rows = table(
    QUANT,
    row("IntQuant", quantiser, int_quant),
    row("BipolarQuant", two_levels, bipolar),
)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("ROUND", [6, 2, 2, 1, -1, -2, -2, -6]),
        ("CEIL", [6, 3, 2, 2, -1, -1, -2, -5]),
        ("FLOOR", [5, 2, 1, 1, -2, -2, -3, -6]),
        ("UP", [6, 3, 2, 2, -2, -2, -3, -6]),
        ("DOWN", [5, 2, 1, 1, -1, -1, -2, -5]),
        ("HALF_UP", [6, 3, 2, 1, -1, -2, -3, -6]),
        ("HALF_DOWN", [5, 2, 2, 1, -1, -2, -2, -5]),
    ],
)
def test_the_roundings_of_qonnx_s_published_table(mode, expected):
    x = np.array([5.5, 2.5, 1.6, 1.1, -1.1, -1.6, -2.5, -5.5])
    case = Case(x, *map(Parameter, np.float32([1, 0, 8])), rounding_mode=mode)
    assert run(QUANT, case, ft.FP16x16)[0].tolist() == expected


@pytest.mark.parametrize("domain", [QONNX_DOMAIN, "finn.custom_op.general", "onnx.brevitas"])
def test_a_weight_keeps_its_code_in_each_of_the_domains(domain):
    node = helper.make_node("Quant", ["w", "one", "zero", "bits"], ["y"], domain=domain)
    constants = {"w": [0.5 + 2**-20], "one": 1.0, "zero": 0.0, "bits": 4.0}
    assert ft.Session(make_model([node], {}, ["y"], constants)).run(None, {})[0].tolist() == [1]


@pytest.mark.parametrize("bits", [0, 2.5, 65])
def test_a_bad_bitwidth(bits):
    with pytest.raises(ft.FixtensorError, match="bitwidth must be a whole number from 1 to 64"):
        run(QUANT, Case(np.ones(1), *map(Parameter, np.float32([1, 0, bits]))), ft.FP16x16)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("zero", [0, 3])
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_weights_on_steps_and_ties_get_the_codes_of_float32(mode, zero, dtype):
    scales = np.float32([[0.1], [0.3], [6 / 255], [0.017]])
    weights = np.arange(-200, 201, dtype=np.float32) / 2 * scales
    steps = weights / scales + np.float32(zero)
    expected = [[MODES[mode](Fraction(float(x))) for x in row] for row in steps]
    case = Case(*map(Parameter, (weights, scales, *np.float32([zero, 8]))), rounding_mode=mode)
    assert np.rint(run(QUANT, case, dtype)[0].numpy() / scales + zero).tolist() == expected


def test_a_weight_s_scale_may_not_be_zero():
    with pytest.raises(ZeroDivisionError):
        run(QUANT, Case(*map(Parameter, np.float32([1, 0, 0, 8]))), ft.FP16x16)
