"""Where a model's metadata name its features, columns go by name."""

import itertools
import json
import re

import pytest
from onnx import TensorProto, helper

from support.cli import fixtensor
from support.small_models import declared, echo, saved

NAMES = '["age", "net pay", 2020]'
X = [declared("x", ["N", 3], TensorProto.INT64)]
MIXED = [declared("x", ["N", 2], TensorProto.INT64), declared("town", ["N"], TensorProto.STRING)]


def read(folder, text, *options, names=NAMES, inputs=X, status=0):
    """Each input's values in one list, or the error's text."""
    model = echo(*inputs)
    helper.set_model_props(model, {"author": "", "feature_names": names})
    arguments = saved(model, folder), "-", "--json", *options
    result = fixtensor("run", *arguments, input=text, status=status)
    if status:
        return result.stderr
    return [x for output in json.loads(result.stdout)["outputs"].values() for x in output["raw"]]


@pytest.mark.parametrize("names", [NAMES, 'age, net pay,"2020"', f'{{"x": {NAMES}}}'])
def test_columns_and_keys_may_stand_in_any_order(tmp_path, names):
    for pairs in itertools.permutations([("age", "7"), ("net pay", "8"), ("2020", "9")]):
        table = "".join(f"{','.join(row)}\n" for row in zip(*pairs, strict=True))
        for text in (table, json.dumps([dict(pairs)])):
            assert read(tmp_path, text, names=names) == ["7", "8", "9"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Staff\n\n;2020;age;net pay\n0;9;7;8\n", []),
        ("# Notes on age\n# 2020,age,net pay\n9,7,8\n# age,net pay,2020\n", []),
        ('"2020" "age" "net pay"\n"1" 9 7 8\n', []),
        ('{"2020":{"0":9},"age":{"0":7},"net pay":{"0":8}}', []),
        ("7,8,9\n", []),
        ("[[7, 8, 9]]", []),
        ('[{"x": [7, 8, 9]}]', []),
        ("label,2020,age,net pay\nno,9,7,8\n", ["--columns", "2-4"]),
        ("label,2020,age,net pay\nno,9,7,8\n", ["--columns", "net pay,2020,age"]),
        ("pay,year,age\n8,9,7\n", ["--columns", "1-3"]),
        ("NET_PAY,2020,Age\n8,9,7\n", []),
        ('[{"Net Pay": 8, "2020": 9, "AGE": 7}]', []),
        ("Net Pay,Label,2020,Age\n8,no,9,7\n", ["--columns", "Net Pay,3-4"]),
        ("9,8,7\n", ["--columns", "3,2,1"]),
    ],
)
def test_other_layouts(tmp_path, text, options):
    assert read(tmp_path, text, *options) == ["7", "8", "9"]


def test_only_a_form_that_is_not_ambiguous_is_matched(tmp_path):
    assert read(tmp_path, "A\u0308,t,T\n9,8,7\n", names="T,t,\u00e4") == ["7", "8", "9"]


def test_names_that_are_all_numbers(tmp_path):
    assert read(tmp_path, "30,10,20\n9,7,8\n", names="[10, 20, 30]") == ["7", "8", "9"]
    assert read(tmp_path, "30,10,5\n", names="[10, 20, 30]") == ["30", "10", "5"]
    assert read(tmp_path, "2,0,1\n", names="[0, 1, 2]") == ["2", "0", "1"]
    assert read(tmp_path, "2,0,1\n9,7,8\n", "--header", names="[0, 1, 2]") == ["7", "8", "9"]


def test_a_feature_may_have_the_name_of_its_input(tmp_path):
    assert read(tmp_path, '[{"z": 9, "x": 7, "y": 8}]', names="x,y,z") == ["7", "8", "9"]


@pytest.mark.parametrize("names", ["a,b,town", '{"x": ["a", "b"]}'])
@pytest.mark.parametrize(
    "text", ["town,b,a\nOslo,8,7\n", "7,8,Oslo\n", '[{"town": "Oslo", "b": 8, "a": 7}]']
)
def test_several_inputs(tmp_path, names, text):
    assert read(tmp_path, text, names=names, inputs=MIXED) == ["7", "8", "Oslo"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age,2020\n7,9\n", r"lacks the model's features \['net pay'\];"),
        ("age,net pay,2020,label\n7,8,9,1\n", r"no features \['label'\]; .*--columns"),
        ("aged,net pay,2020\n7,8,9\n", r"lacks .*\['age'\], and .* no features \['aged'\]"),
        ("Age,AGE,net pay,2020\n7,7,8,9\n", r"lacks .*\['age'\]"),
        ("a,b,c\n7,8,9\n", "lacks the model's features"),
        ("age,age,net pay,2020\n7,7,8,9\n", "two columns named 'age'"),
        ("age,net pay,2020\n0,7,8,9\n", "3 names for 4 columns"),
        ('[{"age": 7, "pay": 8, "2020": 9}]', r"lacks .*\['net pay'\], and .*\['pay'\]"),
    ],
)
def test_a_missing_or_unknown_column_is_an_error(tmp_path, text, message):
    assert re.search(message, read(tmp_path, text, status=2))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a,b", "'x' takes 3 columns, not 2"),
        ("a,b,a", "'a' names two columns"),
        ("['a', 'b', 'c']", "no JSON list"),
        ('[["a"], "b", "c"]', "no list of names"),
        ('{"y": ["a"]}', "'y' is none of the inputs"),
    ],
)
def test_faulty_names_stop_only_what_needs_them(tmp_path, names, message):
    table = "a,b,c\n7,8,9\n"
    error = read(tmp_path, table, names=names, status=2)
    assert re.search(f"feature_names are faulty: .*{message}.*--columns", error)
    assert read(tmp_path, table, "--columns", "1-3", names=names) == ["7", "8", "9"]
    assert read(tmp_path, '[{"x": [7, 8, 9]}]', names=names) == ["7", "8", "9"]
