import io
import json
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import fixtensor as ft
from support.cli import fixtensor, run_json
from support.damage import mutated_bytes, mutated_json
from support.small_models import declared, echo, saved

X = np.array([[[0.5, -1.25], [3, 4]], [[5, 6], [7, -8.75]]])
RAW = [str(int(value * 2**21)) for value in X.ravel()]  # in the format that auto gives a feature
BN254 = 21888242871839275222246405745257275088548364400416034343698204186575808495617


def written(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def as_json(document):
    return json.dumps(document).encode()


def as_lines(documents):
    return b"".join(as_json(document) + b"\r\n" for document in documents)


FEATURES = [{"a": 0.5, "b": -1.25, "c": 3, "d": 4}, {"d": -8.75, "c": 7, "b": 6, "a": 5}]
FILES = {
    "plain.npy": written(np.save, X),
    "fortran.npy": written(np.save, np.asfortranarray(X)),
    "big_endian.npy": written(np.save, X.astype(">f4")),
    "half.npy": written(np.save, X.astype(np.float16)),
    "text.npy": written(np.save, X.astype(str)),
    "misnamed.data": written(np.save, X),
    "named.npz": written(np.savez, notes=np.array([None]), x=X),
    "only.npz": written(np.savez_compressed, images=X),
    "tensor.pb": numpy_helper.from_array(X.astype(np.float32)).SerializeToString(),
    "nested.json": as_json(X.tolist()),
    "rows.json": as_json(X.reshape(2, 4).tolist()),
    "flat.json": as_json(X.ravel().tolist()),
    "named.json": as_json({"x": X.astype(str).tolist(), "note": None}),
    "windows.JSON": json.dumps({"x": X.tolist(), "é": 1}, ensure_ascii=False).encode("utf-16"),
    "lists.jsonl": as_lines(X.tolist()),
    "named.ndjson": as_lines({"id": 1, "x": sample} for sample in X.tolist()),
    "batched.jsonl": as_lines({"x": [sample]} for sample in X.tolist()),
    "features.jsonl": as_lines(FEATURES),
    "array.jsonl": as_json(FEATURES),
    "features.json": as_json(FEATURES),
    "table.csv": b"[Samples]\n0.5,-1.25,3,4\n5,6,7,-8.75\n",
    "ezkl.json": as_json({"input_data": [X.ravel().tolist()], "output_data": None}),
    "felts.json": as_json(
        {"input_data": [[(int(x * 2**16) % BN254).to_bytes(32, "little").hex() for x in X.flat]]}
    ),
}


@pytest.fixture
def model(tmp_path):
    return saved(echo(declared("x", ["N", 2, 2])), tmp_path)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("rows", ["N", 1])
def test_every_kind_of_file(tmp_path, name, rows):
    (tmp_path / name).write_bytes(FILES[name])
    model = saved(echo(declared("x", [rows, 2, 2])), tmp_path)
    output = run_json(model, tmp_path / name, "--batch-size", 1)["outputs"]["x_out"]
    assert (output["shape"], output["raw"]) == ([2, 2, 2], RAW)


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".pb")])
def test_a_file_can_be_piped(model, name):
    result = fixtensor("run", model, "-", "--json", input=FILES[name])
    assert json.loads(result.stdout)["outputs"]["x_out"]["raw"] == RAW


def test_saved_tensors_are_inputs(tmp_path, model):
    tensor = ft.Tensor(X, ft.FP16x16)
    for content in (tensor, {"other": tensor[0], "x": tensor}):
        ft.save(tmp_path / "x.npz", content)
        assert (
            run_json(model, tmp_path / "x.npz", "--batch-size", 1)["outputs"]["x_out"]["raw"] == RAW
        )


def test_an_error_names_standard_input(model):
    result = fixtensor("run", model, "x=-", input="1,2,3,4\n1,2,x,4\n", status=2)
    assert "\nError: standard input: row 2, column 3" in result.stderr


def test_columns_are_chosen_from_json_lines(tmp_path):
    model = saved(echo(declared("x", ["N", 2])), tmp_path)
    lines = as_lines([{"a": 1, "b": 2, "label": "yes"}, {"a": None, "label": "no"}])
    result = fixtensor(
        "run", model, "-", "--json", "--columns", "b,1", "--dtype", "FP16x16", input=lines
    )
    raw = json.loads(result.stdout)["outputs"]["x_out"]["raw"]
    assert raw == [str(n) for n in (2 * 2**16, 2**16, -(2**32), -(2**32))]
    assert re.fullmatch("Warning: standard input: sample 2 has a null.*\n", result.stderr)
    assert "--columns to choose 2" in fixtensor("run", model, "-", input=lines, status=2).stderr
    assert "order ['b', 'a']" in fixtensor("run", model, "-", input='[{"b": 1, "a": 2}]').stderr
    array = FILES["plain.npy"]
    assert "a table" in fixtensor("run", model, "-", "--columns", 1, input=array, status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "[[null,1.5],[3,4]]",
        "[null,1.5,3,4]",
        '{"x":[[null,1.5],[3,4]]}',
        '{"a":{"7":null,"2":3},"b":{"7":1.5,"2":4}}',
        '{"columns":["a",2020],"index":[0,1],"data":[[null,1.5],[3,4]]}',
    ],
)
def test_json_as_pandas_writes_it(tmp_path, text):
    model = saved(echo(declared("x", ["N", 2])), tmp_path)
    result = fixtensor("run", model, "-", "--json", "--dtype", "FP16x16", input=text)
    raw = json.loads(result.stdout)["outputs"]["x_out"]["raw"]
    assert raw == [str(n) for n in (-(2**32), 3 * 2**15, 3 * 2**16, 4 * 2**16)]


def test_json_numbers_never_pass_through_a_float(tmp_path, model):
    texts = ["0.1", "9007199254740993", "-1e-19", "1.00000000000000000003"]
    (tmp_path / "x.json").write_text(f"[{', '.join(texts)}]")
    raw = run_json(model, tmp_path / "x.json", "--dtype", "FP64x64")["outputs"]["x_out"]["raw"]
    assert raw == [str(round(Fraction(text) * 2**64)) for text in texts]


def test_several_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = saved(echo(declared("a", ["N", 2]), declared("b=", ["N"], TensorProto.INT64)), tmp_path)
    a, b = X[0], np.array([2**62 + 1, -1])
    np.save("a.npy", a)
    np.savez("both.npz", a=a, **{"b=": b})
    np.savez("ordered.npz", a, b)
    (tmp_path / "b=1.csv").write_text(f"{b[0]}\n{b[1]}\n")
    (tmp_path / "both.json").write_text(json.dumps({"b=": b.tolist(), "a": a.tolist()}))
    (tmp_path / "both.jsonl").write_bytes(
        as_lines({"a": a[i].tolist(), "b=": int(b[i])} for i in (0, 1))
    )
    (tmp_path / "0.pb").write_bytes(numpy_helper.from_array(a).SerializeToString())
    (tmp_path / "1.pb").write_bytes(numpy_helper.from_array(b, "b=").SerializeToString())
    for files in (
        *("both.npz", "ordered.npz", "both.json", "both.jsonl", "a=both.npz b==both.json"),
        *("b==b=1.csv a=a.npy", "b=1.csv a=a.npy", "0.pb 1.pb", "1.pb 0.pb"),
    ):
        outputs = run_json(model, *files.split())["outputs"]
        assert (outputs["a_out"]["raw"], outputs["b=_out"]["raw"]) == (RAW[:4], list(map(str, b)))
    for files, message in {
        "a.npy": "write NAME=FILE",
        "a=a.npy": "no file for the input 'b='",
        "c=a.npy": "no input 'c'",
        "a=a.npy a=a.npy": "one file too many",
    }.items():
        assert message in fixtensor("run", model, *files.split(), status=2).stderr


def test_a_sequence(tmp_path):
    kind = helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    model = saved(echo(helper.make_value_info("x", kind)), tmp_path)
    (tmp_path / "x.json").write_text("[[0.5], [-1.25, 3]]")
    arrays = [np.float32([0.5]), np.float32([-1.25, 3])]
    (tmp_path / "x.pb").write_bytes(numpy_helper.from_list(arrays).SerializeToString())
    for name in ("x.json", "x.pb"):
        items = run_json(model, tmp_path / name)["outputs"]["x_out"]["sequence"]
        assert [item["raw"] for item in items] == [RAW[:1], RAW[1:3]]
    result = fixtensor("run", model, tmp_path / name, "-o", tmp_path / "out.csv", status=2)
    assert "write a .json file" in result.stderr


class _Touches:
    def __reduce__(self):
        return open, ("unpickled", "w")


def external_tensor():
    tensor = TensorProto(dims=[1, 2, 2], data_type=1, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="model.onnx")
    return tensor.SerializeToString()


FAULTY = {
    "shape.npy": (written(np.save, X[:, :1]), r"\['N', 2, 2\], but got \[2, 1, 2\]"),
    "pickle.npy": (written(np.save, np.array([_Touches()])), "pickled"),
    "pickle.npz": (written(np.savez, x=np.array([_Touches()])), "pickled"),
    "model.pkl": (b"\x80\x04N.", "save it as one of"),
    "short.npy": (FILES["plain.npy"][:-1], "cut short"),
    "short.npz": (FILES["only.npz"][:-30], "damaged"),
    "flipped.npz": (FILES["named.npz"].replace(X.tobytes(), (X + 1).tobytes()), "CRC"),
    "complex.npy": (written(np.save, X + 1j), "not a real number"),
    "names.npz": (written(np.savez, p=X, q=X), r"holds \['p', 'q'\], but the model takes \['x'\]"),
    "external.pb": (external_tensor(), "another file"),
    "text.pb": (b"not a tensor", "damaged"),
    "ragged.json": (b"[[1, 2, 3, 4], [1, 2, 3]]", r"3 values at index \[1\], but 4"),
    "word.json": (b'[[1, 2, "x", 4]]', r'"x" at index \[0, 2\] is not a number'),
    "null.json": (b'{"x": null}', "null is not a number"),
    "by_row.json": (b'{"0": {"a": 1}, "1": {"a": 2}}', 'rows from columns.*orient="records"'),
    "split.json": (b'{"columns": ["a", "b"], "data": [[1]]}', "one value for"),
    "twice.json": (b'{"x": [1], "x": [2]}', "twice"),
    "syntax.json": (b"[1,\n 2,]", "row 2, column [34]"),
    "deep.json": (b"[" * 10**5, "too deep"),
    "syntax.jsonl": (b"[1, 2, 3, 4]\n[1, 2,\n", "row 3, column 1"),
    "mixed.jsonl": (b'{"x": [1, 2, 3, 4]}\n[1, 2, 3, 4]\n', "sample 2 is not laid out"),
    "empty.jsonl": (b"\n", "empty"),
    "count.json": (b"[1, 2, 3]", r"\['N', 2, 2\] .* but got \[3\]"),
    "lists.json": (b'{"input_data": [[1], [2]]}', "one list for each"),
    "felt.json": (as_json({"input_data": [["f" * 64] * 4]}), "BN254"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_file_exits_2(tmp_path, monkeypatch, model, name):
    monkeypatch.chdir(tmp_path)
    content, message = FAULTY[name]
    (tmp_path / name).write_bytes(content)
    assert re.search(message, fixtensor("run", model, name, status=2).stderr)
    assert not (tmp_path / "unpickled").exists()


def test_a_missing_file_or_a_folder_exits_2(tmp_path, model):
    for path in (tmp_path / "absent.npy", tmp_path):
        assert f"cannot read {path}" in fixtensor("run", model, path, status=2).stderr


@settings(max_examples=300)
@given(name=st.sampled_from(sorted(FILES)), data=st.data())
def test_a_mutated_file_gives_a_result_or_our_error(tmp_path_factory, name, data):
    folder, mutations = tmp_path_factory.mktemp("inputs"), mutated_bytes(FILES[name])
    if name.endswith(".json"):
        mutations |= mutated_json(json.loads(FILES[name])).map(as_json)
    (folder / name).write_bytes(data.draw(mutations))
    model = saved(echo(declared("x", ["N", 2, 2])), folder)
    result = fixtensor("run", model, folder / name, status=None)
    assert "digest" in result.stdout or (result.exit_code in (1, 2) and "Error: " in result.stderr)
