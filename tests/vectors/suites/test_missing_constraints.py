"""A sound circuit passes its suite, and fails it with any one of its constraints taken out."""

import inspect

import numpy as np
import pytest

import fixtensor as ft
from support import hinted_circuits as circuits
from support.circuits import read_json

ROUNDED_PRODUCTS = ft.Arithmetic(rounding="floor", products="rounded")
SUITES = {
    "Relu": (circuits.relu, "Relu", "floor", {}),
    "Relu of a matrix": (circuits.relu, "Relu", "floor", {"a": (2, 3)}),
    "LeakyRelu": (circuits.leaky_relu, "LeakyRelu", "floor", {}),
    "Sign": (circuits.signum, "Sign", "floor", {}),
    "LessOrEqual": (circuits.less_or_equal, "LessOrEqual", "floor", {}),
    "Max": (circuits.larger, "Max", "floor", {}),
    "Mul": (circuits.product("floor"), "Mul", "floor", {}),
    "Mul to even": (circuits.product("half_even"), "Mul", "nearest", {}),
    "Mul toward zero": (circuits.product("trunc"), "Mul", ft.Arithmetic(rounding="trunc"), {}),
    "Div": (circuits.div, "Div", "floor", {}),
    "Div of rows": (circuits.div, "Div", "floor", {"a": (3,), "b": (3,)}),
    "Mod": (circuits.mod, "Mod", "floor", {}),
    "Gemm": (circuits.gemm, "Gemm", "floor", {}),
    "Gemm 2x4x2": (circuits.gemm, "Gemm", "floor", {"a": (2, 4), "b": (4, 2)}),
    "rounded products": (circuits.matmul_of_rounded_products, "MatMul", ROUNDED_PRODUCTS, {}),
    "MaxPool": (circuits.max_pool, "MaxPool", "floor", {}),
    "ArgMax": (circuits.arg_max, "ArgMax", "floor", {}),
    "Tanh": (circuits.tanh, "Tanh", "nearest", {}),
    "Softmax": (circuits.softmax, "Softmax", "floor", {}),
    "LayerNormalization": (circuits.layer_normalization, "LayerNormalization", "floor", {}),
}


def source_of(parameter):
    if len(parameter) == 1:
        return parameter
    return "op." + (parameter if parameter.startswith("is_") else parameter.replace("_", ".", 1))


def broken_constraints(circuit, folder):
    """For each case in the Circom target: its verdict, and whether each constraint holds."""
    field = ft.vectors.prime_field("bn254")
    decoded = np.vectorize(lambda text: field.decode(int(text)), otypes=[object])
    for place in sorted((folder / "circom").glob("case_*")):
        signals = {name: decoded(x) for name, x in read_json(place / "input.json").items()}
        constraints = list(circuit(**signals))
        assert len(dict(constraints)) == len(constraints)
        yield read_json(place / "expected.json")["verdict"], dict(constraints)


@pytest.mark.parametrize("label", SUITES)
def test_each_constraint_is_the_only_one_that_stops_some_case(tmp_path, label):
    circuit, name, arithmetic, shapes = SUITES[label]
    suite = ft.vectors.operator_suite(name, ft.FP16x16, arithmetic, shapes=shapes, random_cases=0)
    signals = {x: source_of(x) for x in inspect.signature(circuit).parameters}
    ft.vectors.export(*suite, tmp_path / "v", target="circom", signals=signals, expect=[])
    needed = set()
    for verdict, holds in broken_constraints(circuit, tmp_path / "v"):
        broken = [name for name in holds if not holds[name]]
        assert bool(broken) == (verdict == "reject"), broken
        needed.update(broken if len(broken) == 1 else ())
    assert [name for name in holds if name not in needed] == []
