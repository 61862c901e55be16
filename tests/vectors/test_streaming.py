"""Traces pass through memory a node at a time, and mean what they would if read whole."""

import io
import json
import pickle
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.vectors import Case, MismatchError, VectorFolder, export, node_widths, verify
from fixtensor.vectors.folder import json_lines
from fixtensor.vectors.folder.json_lines import parse_json, read_lines, spelled_out, write_line
from support.damage import mutated_bytes
from support.models import make_model
from support.small_models import dense, samples

WIDTH = 5000
FEED = {"v0": np.linspace(0.9, 1, WIDTH, dtype=np.float32)}
EDGES = [0, -1, 10**17, 10**18 - 1, 1 - 10**17, 2**63 - 1, 2**63, -(2**63) - 1, 10**700]


def powers(depth):
    nodes = [helper.make_node("Mul", [f"v{i}", "v0"], [f"v{i + 1}"], f"n{i}") for i in range(depth)]
    return ft.Session(make_model(nodes, FEED, [f"v{depth}"]), ft.FP16x16)


def peak(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def compiled():
    """Or else a formula is compiled once it has been used enough, within what is measured."""
    with forced_engine("compiled"):
        yield


def test_memory_does_not_grow_with_depth(tmp_path, compiled):
    def peaks(depth):
        session, folder = powers(depth), tmp_path / "v"
        circuit = {"target": "circom", "signals": ["v0", "n0.remainder"], "force": True}
        actions = [
            lambda: node_widths(session, FEED),
            lambda: export(session, [FEED], folder, **circuit),
            lambda: verify(folder, fast=True),
            lambda: export(session, [FEED], folder, trace=True, force=True),
            lambda: verify(folder, fast=True),
        ]
        session.trace(FEED)
        return np.array(list(map(peak, actions)))

    # The first session of each depth also compiles a kernel for the whole chain.
    shallow, deep = (np.minimum(peaks(depth), peaks(depth)) for depth in (4, 12))
    # To keep any one array of a node would take four bytes an element, or more.
    assert ((deep - shallow) / 8 < 4 * WIDTH).all()


def test_a_hint_makes_python_ints_only_when_asked(compiled):
    (session := powers(10)).trace(FEED)
    # A Python int and the pointer to it take 36 bytes or more, and a node has four such parts.
    assert peak(lambda: session.trace(FEED)) < 10 * WIDTH * 2 * 36
    (hint,) = pickle.loads(pickle.dumps(session.trace(FEED))).nodes[0].hints
    assert {type(x) for part in hint.values.values() for x in part} == {int}
    assert hint.values["divisor"].tolist() == [2**16] * WIDTH


def test_a_hint_that_was_changed_in_place_is_stored_so(tmp_path):
    session = powers(1)
    run = session.trace(FEED)
    run.nodes[0].hints[0].values["remainder"][7] += 1
    with pytest.raises(MismatchError, match=r"remainder at index \[7\]"):
        export(session, [Case(run.inputs, run.outputs, trace=run.nodes)], tmp_path / "v")


def test_a_case_outlives_its_folder(tmp_path):
    export(session := powers(3), [FEED], tmp_path / "v", trace=True)
    (case,) = VectorFolder(tmp_path / "v")
    shutil.rmtree(tmp_path / "v")
    true = session.trace(FEED).nodes[-1].hints[0].values["numerator"]
    assert case.trace[-1].hints[0].values["numerator"].tolist() == true.tolist()


@pytest.mark.parametrize("order", [[2, 1, 0], [1, 1], [2], []])
def test_stored_nodes_may_be_any_in_any_order(tmp_path, order):
    run = (session := powers(3)).trace(FEED)
    case = Case(run.inputs, run.outputs, trace=[run.nodes[i] for i in order])
    export(session, [case], tmp_path / "v")
    assert verify(tmp_path / "v") == 1
    with pytest.raises(MismatchError, match="no node 'other'"):
        stray = replace(run.nodes[0], name="other")
        export(session, [replace(case, trace=[*case.trace, stray])], tmp_path / "w")


def test_damage_in_a_late_node_goes_before_a_mismatch_in_an_early_one(tmp_path):
    export(powers(2), [FEED], tmp_path / "v", trace=True)
    case = json.loads((path := tmp_path / "v" / "cases.jsonl").read_text())
    case["trace"][0]["outputs"]["v1"]["raw"][70] = "5"
    path.write_text(json.dumps(case))
    with pytest.raises(MismatchError, match=r"^case '0': node 'n0', output 'v1' at index \[70\]"):
        verify(tmp_path / "v")
    case["trace"][1]["hints"][0]["values"]["quotient"][70] = "5.0"
    path.write_text(json.dumps(case))
    with pytest.raises(ValueError, match=r"line 1: case '0': node 'n1': '5\.0' is not an integer"):
        verify(tmp_path / "v")


def test_long_lines_with_windows_line_ends_verify(tmp_path):
    export(ft.Session(dense(), ft.FP16x16), [Case({"x": samples(1)}, comment="c")], tmp_path / "v")
    padding = 2**16 - (tmp_path / "v" / "cases.jsonl").stat().st_size  # CR ends a piece
    case = Case({"x": samples(1)}, comment="c" * (padding + 1))
    export(ft.Session(dense(), ft.FP16x16), [case], tmp_path / "v", force=True)
    path = tmp_path / "v" / "cases.jsonl"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert path.read_bytes().index(b"\r") == 2**16 - 1
    assert verify(tmp_path / "v") == 1


@pytest.mark.parametrize("size", [0, 1, 2**13, 2**13 + 1])
def test_a_line_is_written_as_json_writes_it(size):
    numbers = np.arange(-size, size).reshape(2, size).T
    write_line(file := io.StringIO(), {"é": iter([numbers, numbers > 0, None]), "b": [1]})
    arrays = [[str(int(x)) for row in array for x in row] for array in (numbers, numbers > 0)]
    expected = json.dumps({"é": [*arrays, None], "b": [1]}, separators=(",", ":"))
    assert file.getvalue() == expected + "\n"


@pytest.mark.parametrize("edge", EDGES, ids=lambda edge: str(edge)[:24])
def test_integers_of_any_size_are_read_back(edge):
    for numbers in ([edge] + [3] * 99, [3] * 99 + [edge], [3] * 50 + [-edge] + [3] * 49):
        (line,) = read_lines(io.BytesIO(json.dumps(list(map(str, numbers))).encode()))
        found = line.parsed()
        assert list(map(int, found if isinstance(found, list) else found.integers())) == numbers


def whole(document):
    if isinstance(document := spelled_out(document), dict):
        return {key: whole(value) for key, value in document.items()}
    return list(map(whole, document)) if isinstance(document, list) else document


def outcome(parse):
    try:
        return repr(whole(parse()))
    except ValueError as error:
        return "not UTF-8" if "utf-8" in str(error).lower() else str(error)


LONG = [str(n) for n in range(-32, 32)]
LINE = json.dumps(
    {"a": LONG, "é]": json.dumps(LONG), "[": [LONG, {"b": LONG}, 1]}, ensure_ascii=False
).encode()


@settings(max_examples=300)
@given(text=st.just(LINE) | mutated_bytes(LINE), piece=st.sampled_from([1, 7, 500, 2**16]))
def test_a_line_parses_or_fails_as_it_does_in_json(text, piece):
    # A line that `json` takes for UTF-16 fails too, but in other words.
    assume(all(json.detect_encoding(line) == "utf-8" for line in io.BytesIO(text)))
    text += b"\n" + LINE
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "_PIECE_BYTES", piece)
        found = [outcome(line.parsed) for line in read_lines(io.BytesIO(text))]
    assert found == [outcome(lambda x=line: parse_json(x)) for line in io.BytesIO(text)]
