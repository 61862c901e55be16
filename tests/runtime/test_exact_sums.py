"""Sums of products on both sides of 2^53, beyond which float64 drops a sum's last bit."""

import random

import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from support.models import make_model

ROWS = 8

# The node, and the shapes that make it the product of ROWS rows with one column.
PRODUCTS = {
    "MatMul": (helper.make_node("MatMul", ["x", "w"], ["y"]), (ROWS, -1), (-1, 1)),
    "batched": (helper.make_node("MatMul", ["x", "w"], ["y"]), (ROWS, -1), (1, -1, 1)),
    "Gemm": (helper.make_node("Gemm", ["x", "w"], ["y"], transB=1), (ROWS, -1), (1, -1)),
    "Conv": (helper.make_node("Conv", ["x", "w"], ["y"]), (ROWS, -1, 1), (1, -1, 1)),
}


def worst_case(generator, terms, input_bits, weight_bits):
    """Rows and a column of mantissas, all but the last near their largest, and of one sign.

    Each sum ends in 32 one bits. Rounding it to float64 carries into the bits that floor keeps.
    """

    def large(bits):
        return [2**bits - generator.randint(1, 2 ** (bits - 6)) for _ in range(terms - 1)]

    column, rows = large(weight_bits), [large(input_bits) for _ in range(ROWS)]
    rows = [[*row, ~np.dot(row, np.array(column, object)) % 2**32] for row in rows]
    return np.array(rows, object), np.array([*column, 1], object)


@pytest.mark.parametrize("is_constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize("dtype", [ft.FP16x16W, ft.FP32x32, ft.fixed_format(0, 128)])
@pytest.mark.parametrize("name", PRODUCTS)
def test_no_bit_of_a_sum_is_lost(name, dtype, is_constant):
    (node, rows_shape, column_shape), generator = PRODUCTS[name], random.Random(0)
    for sum_bits in range(51, 58):
        for terms, input_bits, sign in [(4, 33, 1), (4, 40, -1), (256, 36, 1)]:
            weight_bits = sum_bits - input_bits - (terms - 1).bit_length()
            rows, column = worst_case(generator, terms, input_bits, weight_bits)
            rows, column = sign * rows, sign * column
            sums = (rows @ column).tolist()
            assert {total.bit_length() for total in sums} == {sum_bits}

            x = rows.reshape(rows_shape)
            w = column.reshape(column_shape).astype(np.float64) / 2**dtype.frac_bits
            constants, fed = ({"w": w}, {}) if is_constant else ({}, {"w": w})
            model = make_model([node], {"x": np.zeros(x.shape)} | fed, ["y"], constants)
            with ft.arithmetic(rounding="floor"):
                session = ft.Session(model, dtype)
            (y,) = session.run(None, {"x": ft.Tensor.from_raw(x, dtype)} | fed)
            assert y.raw.ravel().tolist() == [total >> dtype.frac_bits for total in sums]
