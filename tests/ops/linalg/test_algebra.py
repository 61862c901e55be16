import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops, testing
from support.operators import Case, Row, any_reals, integers, reals, shapes, sizes, table
from support.oracle import ROUND, fractions
from support.shared import SHARED, needs_shared


@st.composite
def equations(draw, min_side=0, min_operands=1):
    """An equation and its operands' shapes, with repeats, ellipses and sizes that broadcast."""
    lengths = {label: draw(sizes(min_side, 3)) for label in "ijkAb"}
    hidden, terms, operand_shapes = draw(st.none() | shapes(0, 2, 1, 2)), [], []
    for _ in range(draw(sizes(min_operands, 4))):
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


def einsum(values, **least):
    def case(draw):
        equation, operand_shapes = draw(equations(**least))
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


def leibniz(matrix):
    return sum(
        (-1) ** sum(a > b for a, b in itertools.combinations(order, 2))
        * math.prod(matrix[row, column] for row, column in enumerate(order))
        for order in itertools.permutations(range(len(matrix)))
    )


def sparse_det(draw):
    """Zeros call for other pivots."""
    shape = (3, *[draw(sizes(0, 4))] * 2)
    return Case(draw(any_reals(shape)) * draw(integers(shape, 0, 2)).clip(0, 1))


def determinants(x):
    return np.array([leibniz(matrix) for matrix in x], object)


def affine(x, w, b):
    return x @ w.T + b


test_rows = table(
    Row(
        "Einsum",
        einsum(lambda shape: reals(shape, -2, 2)),
        units=0.5,
        oracle=numpy_einsum,
        bits=numpy_einsum,
        bit_cases=einsum(lambda s: reals(s) | any_reals(s), min_side=1, min_operands=2),
    ),
    Row("Einsum", einsum(integers), units=0, oracle=numpy_einsum, label="int"),
    Row("Det", det, units=0.5, oracle=np.linalg.det, bits=determinants, bit_cases=sparse_det),
    Row("linear", linear, units=0.5, domain="orion", oracle=affine, bits=affine),
)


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
