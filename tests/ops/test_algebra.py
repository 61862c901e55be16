import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops, testing
from support.operators import Case, Row, integers, reals, shapes, sizes, table
from support.oracle import ROUND, fractions, largest_raw, rounded_raw
from support.shared import SHARED, needs_shared


@st.composite
def equations(draw, min_side=0):
    """An equation and its operands' shapes, with repeats, ellipses and sizes that broadcast."""
    lengths = {label: draw(sizes(min_side, 3)) for label in "ijkAb"}
    hidden, terms, operand_shapes = draw(st.none() | shapes(0, 2, 1, 2)), [], []
    for _ in range(draw(sizes(1, 4))):
        own = {label: draw(st.sampled_from([n, n, n, 1])) for label, n in lengths.items()}
        labels = draw(st.lists(st.sampled_from(list(own)), max_size=4))
        axes = [(own[label],) for label in labels]
        if hidden is not None and draw(st.booleans()):
            place = draw(sizes(0, len(labels)))
            labels.insert(place, "...")
            axes.insert(place, [draw(st.sampled_from([n, 1])) for n in hidden])
        terms.append("".join(labels))
        operand_shapes.append(tuple(itertools.chain(*axes)))
    equation = draw(st.sampled_from([",", " , "])).join(terms)
    if draw(st.booleans()):
        output = [label for label in lengths if label in equation and draw(st.booleans())]
        equation += "->" + "".join(draw(st.permutations(output + ["..."] * ("..." in equation))))
    return equation or "->", operand_shapes


def einsum(values):
    def case(draw):
        equation, operand_shapes = draw(equations())
        return Case(*[draw(values(shape)) for shape in operand_shapes], equation=equation)

    return case


def numpy_einsum(*operands, equation):
    return np.einsum(equation, *operands)


def det(draw):
    order = draw(sizes(0, 4))
    return Case(draw(reals((*draw(shapes(0, 2, 0, 2)), order, order), -1, 1)))


def linear(draw):
    rows, columns = draw(sizes()), draw(sizes(0))
    operand_shapes = (*draw(shapes(0, 2)), columns), (rows, columns), (rows,)
    return Case(*[draw(reals(shape)) for shape in operand_shapes])


test_against_floats = table(
    Row("Einsum", einsum(lambda shape: reals(shape, -2, 2)), units=0.5, oracle=numpy_einsum),
    Row("Einsum", einsum(integers), units=0, oracle=numpy_einsum, label="int"),
    Row("Det", det, units=0.5, oracle=np.linalg.det),
    Row("linear", linear, units=0.5, domain="orion", oracle=lambda x, w, b: x @ w.T + b),
)


def saturated(values, dtype, rounding):
    raw = rounded_raw(values, dtype, rounding).ravel()
    return np.clip(raw, -largest_raw(dtype), largest_raw(dtype)).tolist()


@settings(max_examples=4 * settings().max_examples)
@given(st.data(), equations(min_side=1), testing.formats(), testing.roundings())
def test_einsum_is_the_exact_sum_rounded_once(data, drawn, dtype, rounding):
    equation, operand_shapes = drawn
    limit = data.draw(st.sampled_from([3, largest_raw(dtype) >> dtype.frac_bits]))
    operands = []
    for shape in operand_shapes:
        values = ft.Tensor(data.draw(reals(shape, -1, 1)), dtype)
        operands.append(values * limit / 3)  # thirds fill every bit
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        actual = ops.einsum(equation, *operands)
    exact = np.einsum(equation, *map(fractions, operands))
    assert actual.shape == np.shape(exact)
    assert actual.raw.ravel().tolist() == saturated(exact, dtype, rounding)


@given(st.data(), testing.roundings())
def test_rounded_products_are_taken_from_left_to_right(data, rounding):
    operands = [ft.Tensor(data.draw(reals((2, 2))), ft.FP16x16) for _ in range(3)]
    a, b, c = map(fractions, operands)
    with ft.arithmetic(products="rounded", rounding=rounding):
        actual = ops.einsum("ij,jk,kl->i", *operands)
    fit = ROUND[rounding]
    others = list(np.ndindex(2, 2, 2))
    expected = [
        sum(fit(fit(a[i, j] * b[j, k] * 2**16) * c[k, m]) for j, k, m in others) for i in range(2)
    ]
    assert actual.raw.tolist() == expected


def test_einsum_orders_a_chain_so_that_intermediates_stay_small():
    x = ft.Tensor(np.ones(100), ft.FP16x16)
    with ft.limits(elements=100):
        assert ops.einsum("i,j,i,j", x, x, x, x).item() == 10000


def test_an_ellipsis_that_the_output_omits_is_summed():
    assert ops.einsum("...i->i", ft.Tensor([[1, 2], [3, 4]])).tolist() == [4, 6]


@needs_shared
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64, np.int32])
def test_onnx_runtimes_einsum_cases(dtype):
    def tensor(entry):
        return ft.Tensor(entry["data"], dtype).reshape(entry["shape"])

    cases = [json.loads(line) for line in (SHARED / "einsum-cases.jsonl").read_text().splitlines()]
    assert len(cases) == 17
    for case in cases:
        actual = ops.einsum(case["equation"], *map(tensor, case["inputs"]))
        testing.assert_identical(actual, tensor(case["output"]))


@pytest.mark.parametrize(
    ("equation", "operand_shapes", "message"),
    [
        ("i->i->i", [(2,)], "two arrows"),
        ("...i...", [(2,)], "two ellipses"),
        ("ij->i,j", [(2, 2)], "output has a comma"),
        ("ij->k", [(2, 2)], "label 'k', which no operand has"),
        ("ij->ii", [(2, 2)], "label 'i' twice"),
        ("i1", [(2, 2)], "'1' is not a label"),
        ("i..", [(2, 2)], "'.' is not a label"),
        ("i,j", [(2,)], r"names 2 operand\(s\), but got 1"),
        ("ij", [(2,)], "does not fit an operand of rank 1"),
        ("i", [(2, 2)], "does not fit an operand of rank 2"),
        ("i,i", [(2,), (3,)], "label 'i' has the unequal sizes 2 and 3"),
        ("ii", [(1, 3)], "label 'i' has the unequal sizes 1 and 3"),
        ("...,...", [(2,), (3,)], "the ellipsis has the unequal sizes"),
        ("...i,...i", [(2, 2), (2, 2, 2)], "must be of equal rank"),
    ],
)
def test_each_malformed_equation_has_its_message(equation, operand_shapes, message):
    operands = [ft.Tensor(np.zeros(shape), ft.FP16x16) for shape in operand_shapes]
    with pytest.raises(ft.FixtensorError, match=message):
        ops.einsum(equation, *operands)


def leibniz(matrix):
    return sum(
        (-1) ** sum(a > b for a, b in itertools.combinations(order, 2))
        * math.prod(matrix[row, column] for row, column in enumerate(order))
        for order in itertools.permutations(range(len(matrix)))
    )


@given(st.data(), testing.formats(), testing.roundings(), sizes(1, 4))
def test_a_determinant_is_rounded_once(data, dtype, rounding, order):
    shape = (3, order, order)
    x = data.draw(testing.tensors(dtype, shape, max_value=3)) * data.draw(integers(shape, 0, 1))
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        actual = ops.det(x)
    assert actual.raw.tolist() == saturated(list(map(leibniz, fractions(x))), dtype, rounding)
