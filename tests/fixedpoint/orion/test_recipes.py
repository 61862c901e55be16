"""Scalars and tensors under `orion`, against the Cairo VM."""

import operator

import pytest

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from support.orion import SAMPLE, groups, has_negative_zero, outcome, signed, sources
from support.shared import SHARED, needs_shared

FILE = "orion-scalars.jsonl"
NAMES = sorted(groups(SAMPLE / FILE))
OPERATORS = {"div": operator.truediv, "rem": operator.mod}
OPERATORS |= {name: getattr(operator, name) for name in NAMES if hasattr(operator, name)}


def function_named(name):
    method = "log" if name == "ln" else name.removesuffix("_fast")
    return OPERATORS.get(name) or (lambda x, *others: getattr(x, method)(*others))


def usable(cases):
    return [
        ([signed(x) for x in arguments], signed(result) if isinstance(result, list) else result)
        for arguments, result in cases
        if not has_negative_zero(arguments)
    ]


@sources
@pytest.mark.parametrize("name", NAMES)
def test_scalars_match_the_cairo_vm(source, name):
    for dtype, cases in groups(source / FILE)[name]:
        for arguments, expected in usable(cases):
            result = outcome(function_named(name), *map(dtype.from_raw, arguments))
            assert getattr(result, "raw", result) == expected, (dtype, arguments)


@pytest.mark.parametrize(
    ("source", "engine"),
    [
        pytest.param(SAMPLE, "interpreted", id="sample"),
        pytest.param(SHARED / "orion", "interpreted", id="all", marks=needs_shared),
        pytest.param(SHARED / "orion", "compiled", id="compiled", marks=needs_shared),
    ],
    indirect=["engine"],
)
@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("_fast")])
def test_tensors_match_the_cairo_vm(source, name, engine):
    function = function_named(name)
    for dtype, cases in groups(source / FILE)[name]:
        if engine == "compiled" and dtype not in (ft.FP16x16, ft.FP64x64):
            continue  # each kernel takes a while to compile

        def run(*rows, dtype=dtype):
            columns = zip(*(arguments for arguments, _ in rows), strict=True)
            return outcome(function, *(ft.Tensor.from_raw(column, dtype) for column in columns))

        fine = [case for case in usable(cases) if case[1] != "panic"]
        panics = [case for case in usable(cases) if case[1] == "panic"]
        if name == "relative_eq":  # one answer for a whole tensor
            assert [run(case) for case in fine + panics] == [y for _, y in fine + panics]
            continue
        if fine:
            assert run(*fine).raw.tolist() == [expected for _, expected in fine], dtype
        if panics and (engine == "interpreted" or dtype is ft.FP16x16):
            assert run(*fine, panics[0]) == "panic", (dtype, panics[0])


@pytest.mark.parametrize("name", ["sin", "atan", "erf", "log2", "exp"])
def test_a_compiled_recipe_agrees_with_the_scalar_one_over_a_sweep(name):
    raws = range(-400_003, 400_000, 997)
    results = {raw: outcome(function_named(name), ft.FP16x16.from_raw(raw)) for raw in raws}
    fine = {raw: result.raw for raw, result in results.items() if isinstance(result, ft.Fixed)}
    with forced_engine("compiled"):
        tensor = outcome(function_named(name), ft.Tensor.from_raw(list(fine), ft.FP16x16))
    assert tensor.raw.tolist() == list(fine.values())


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: x.sin(), ValueError, r"on sin\(1\) at index \[1\] in FP16x16: .* lookup table"),
        (lambda x: (x * -20).exp(), OverflowError, r"on exp\(-20\) at index \[1\].* reaches 65536"),
        (lambda x: x.log(), ValueError, r"on log\(0\) at index \[0\].* logarithm of zero"),
        (lambda x: 1 / x, ZeroDivisionError, r": division by zero at index \[0\]"),
        (lambda x: x * 300 * 300, OverflowError, ": 90000 at index .* overflows FP16x16"),
        (lambda x: (x * 20) ** 4, OverflowError, r"on pow\(20, 4\) at index \[1\]"),
    ],
)
def test_a_panic_says_where_and_why(call, kind, words):
    with ft.arithmetic("orion"), pytest.raises(kind, match="^Orion would panic ?" + words):
        call(ft.Tensor([0, 1], ft.FP16x16))


def test_a_python_number_is_converted_first():
    with ft.arithmetic("orion"):
        assert (ft.FP16x16(1000) * 0.1).raw == 1000 * 6553


def test_tensor_equality_stops_before_a_pair_that_would_panic():
    a, b = ft.Tensor([1, 60000], ft.FP16x16), ft.Tensor([2, -60000], ft.FP16x16)
    assert outcome(a.relative_eq, b) is False
    assert outcome(a[::-1].relative_eq, b[::-1]) == "panic"


def test_negative_zero_is_zero():
    assert outcome(lambda: (ft.FP16x16(0) * -1).sqrt()).raw == 0


def test_a_custom_format_has_basic_operations_but_no_functions():
    x = ft.fixed_format(4, 20).from_raw(-7)
    with ft.arithmetic("orion"):
        assert (x * abs(x)).raw == -3
        with pytest.raises(NotImplementedError, match="Orion has no format f4w20"):
            x.exp()
