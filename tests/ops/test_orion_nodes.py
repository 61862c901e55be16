"""Orion's own node tests, restated as ONNX, and the names of its API."""

import json
import keyword
import re

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops
from fixtensor.ops.registry import find_operator
from fixtensor.tensor.dtypes import element_of
from support.operators import Case, Row, one_node_model
from support.shared import SHARED, needs_shared

pytestmark = needs_shared

# Most expected values were computed in floats, and are judged as Orion judges them.
RELATIVE, UNITS = 0.009, 2


def usable_cases():
    if not SHARED.is_dir():
        return []
    cases = map(json.loads, (SHARED / "orion" / "orion-nodes.jsonl").read_text().splitlines())
    return [
        case
        for case in cases
        if "caveat" not in case and case.get("departure") not in ("random", "invalid_onnx")
    ]


def decoded(entry):
    """A tensor, a list for a sequence, or None."""
    if entry is None or "sequence" in entry:
        return entry and [decoded(item) for item in entry["sequence"]]
    raw = list(entry["data"])
    for index in entry.get("special", {}).get("nan", []):
        raw[index] = element_of(entry["dtype"]).dtype.NAN.raw
    return ft.Tensor.from_raw(raw, entry["dtype"]).reshape(entry["shape"])


def as_numpy(value):
    return [*map(as_numpy, value)] if isinstance(value, list) else value.numpy()


def results_of(case, outputs):
    if (node := case["onnx"]) is None:
        arguments = dict(case["args"])
        axes = [arguments.pop("axis")] if case["orion_op"].startswith("reduce") else []
        return [getattr(ops, case["orion_op"])(*map(decoded, case["inputs"]), *axes, **arguments)]
    inputs = [decoded(entry) for entry in node["inputs"]]
    if not case["onnx_types_valid"]:
        operator = find_operator(node["domain"], node["op_type"], node["opset"])
        return [operator.function(*inputs, **node["attributes"])]
    row = Row(node["op_type"], None, units=0, opset=node["opset"], domain=node["domain"])
    arrays = [None if value is None else as_numpy(value) for value in inputs]
    model, feeds = one_node_model(row, Case(*arrays, outputs=outputs, **node["attributes"]))
    given = [value for value in inputs if value is not None]
    session = ft.Session(model, dtype=case["format"] or ft.FP16x16)
    return session.run(None, dict(zip(feeds, given, strict=True)))


def assert_agrees(actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_agrees(*pair)
        return
    assert actual.shape == expected.shape
    if isinstance(expected.dtype, np.dtype):  # Orion's indices and truths have types of their own
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.dtype is expected.dtype
        allowed = np.maximum(RELATIVE * abs(expected.raw), UNITS)
        assert np.all(abs(actual.raw - expected.raw) <= allowed), f"{actual} is not {expected}"


@pytest.mark.parametrize("case", usable_cases(), ids=lambda case: case["name"])
def test_node(case):
    expected = [decoded(entry) for entry in case.get("onnx_outputs", case["outputs"])]
    assert_agrees(results_of(case, len(expected)), expected)


def test_no_usable_case_is_lost():
    assert len(usable_cases()) == 991


def orions_names(trait):
    """The names in the first column of a section's table."""
    text = (SHARED / "orion" / "api.md").read_text()
    section = text.split(f"\n## {trait}")[1].split("\n## ")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| ")][1:]
    bare = re.sub(r"\([^)]*\)|, (each )?also.*| F\b", " ", "\n".join(cells))
    return re.findall(r"\w+", bare)


# Where Python has a spelling of its own; docs/orion.md lists the same.
RESPELLED = {
    "new": "__init__",
    "new_unscaled": "__init__",
    "from_felt": "from_raw",
    "ln": "log",
    "NaN": "NAN",
    "POS_INF": "INF",
    "NEG_INF": "INF",
    "is_pos_inf": "is_inf",
    "is_neg_inf": "is_inf",
}


def spelled(name):
    if re.fullmatch("[A-Z].*[a-z]{3}", name):
        return re.sub("(?<!^)(?=[A-Z][a-z])", "_", name).lower()
    return RESPELLED.get(name, name + "_" * keyword.iskeyword(name))


@pytest.mark.parametrize(
    ("trait", "homes"),
    [
        ("TensorTrait", (ops, ft.Tensor)),
        ("NNTrait", (ops,)),
        ("SequenceTrait", (ops,)),
        ("ML operators", (ops,)),
        ("FixedTrait", (ft.FP16x16,)),
        ("ComplexTrait", (ft.Complex64,)),
    ],
)
def test_every_name_of_orion_exists(trait, homes):
    names = orions_names(trait)
    assert len(names) >= 7
    assert not [name for name in names if not any(hasattr(home, spelled(name)) for home in homes)]
