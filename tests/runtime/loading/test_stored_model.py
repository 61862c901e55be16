"""A session keeps its model whole, outside protobuf and apart from the user's files."""

import mmap
import os
import pickle
import random
import tempfile
import threading

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

import fixtensor as ft
from fixtensor.fixedpoint import mapped_files
from fixtensor.runtime.loading import model_file, stored_model
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import read_model
from fixtensor.runtime.loading.wire import with_raw_data_swapped
from fixtensor.vectors import export, verify
from support.models import make_model
from support.mutations import mutated_bytes

ROW = np.arange(40, dtype=np.float32)[None] / 8
WEIGHTS = np.random.default_rng(0).integers(-64, 64, (3, 40, 40)).astype(np.float32) / 64
PRODUCT = (ROW @ WEIGHTS[0] @ (WEIGHTS[1] + WEIGHTS[2]).astype(np.float64)).tolist()


@pytest.fixture(autouse=True)
def copies_on_disk(monkeypatch):
    monkeypatch.setattr(mapped_files, "_SMALLEST_ON_DISK", 2**12)


def layered():
    """Weights in an initializer, a Constant node and a subgraph."""
    inner = make_model([helper.make_node("Add", ["b", "c"], ["s"])], [], ["s"], {"c": WEIGHTS[2]})
    nodes = [
        helper.make_node("Constant", [], ["b"], value=numpy_helper.from_array(WEIGHTS[1])),
        helper.make_node("If", ["t"], ["w"], then_branch=inner.graph, else_branch=inner.graph),
        helper.make_node("MatMul", ["x", "a"], ["p"]),
        helper.make_node("MatMul", ["p", "w"], ["y"]),
    ]
    model = make_model(nodes, {"x": ROW}, {"y": ROW}, {"a": WEIGHTS[0], "t": True})
    model.graph.initializer[0].data_location = TensorProto.DEFAULT  # present, and so serialised
    return model


def output_of(session):
    return session.run(None, {"x": ROW})[0].tolist()


@pytest.mark.parametrize("kind", ["message", "bytes", "path"])
def test_it_serialises_as_protobuf_would(kind, tmp_path):
    whole = layered().SerializeToString(deterministic=True)
    (path := tmp_path / "m.onnx").write_bytes(whole)
    model = read_model({"message": layered(), "bytes": whole, "path": path}[kind])
    assert model.outline.ByteSize() < WEIGHTS[0].nbytes
    assert model.serialised() == whole
    assert output_of(ft.Session(model)) == PRODUCT


def test_damage_is_judged_as_protobuf_judges_it(monkeypatch):
    monkeypatch.setattr(model_file, "_FEWEST_TICKETED_BYTES", 8)
    constants = {name: np.float32([1, 2, 3]) for name in "ab"}
    model, read = make_model([helper.make_node("Add", "ab", "y")], [], ["y"], constants), 0
    for seed in range(2000):
        mutant = mutated_bytes(model, random.Random(seed))
        try:
            expected = onnx.load_from_string(mutant).SerializeToString(deterministic=True)
            assert read_model(mutant).serialised() == expected
            read += 1
        except ft.FixtensorError as error:
            assert not str(error).endswith("cut short")
        except DecodeError:
            with pytest.raises(ft.FixtensorError, match=r"cut short$"):
                read_model(mutant)
    assert 100 < read < 1900


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("fate", ["deleted", "emptied", "overwritten"])
def test_a_session_outlives_its_files(fate, is_external, tmp_path):
    (folder := tmp_path / "source").mkdir()
    onnx.save(layered(), folder / "m.onnx", save_as_external_data=is_external, location="m.data")
    session, whole = ft.Session(folder / "m.onnx"), read_model(folder / "m.onnx").serialised()
    root = ft.receipts.run(ft.Session(folder / "m.onnx"), {"x": ROW})[1].root
    for path in folder.iterdir():
        if fate == "deleted":
            path.unlink()
        else:
            path.write_bytes(bytes(path.stat().st_size if fate == "overwritten" else 0))
    assert output_of(session) == output_of(pickle.loads(pickle.dumps(session))) == PRODUCT
    assert ft.receipts.run(session, {"x": ROW})[1].root == root
    assert export(session, [{"x": ROW}], tmp_path / "v") == verify(tmp_path / "v") == 1
    assert (tmp_path / "v/model.onnx").read_bytes() == whole


def test_weights_are_read_where_they_lie():
    owner = to_graph(read_model(layered())).constants["a"]
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)


def test_without_a_temporary_folder_the_copy_is_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert output_of(ft.Session(layered().SerializeToString())) == PRODUCT


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_model_may_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[layered().SerializeToString()]).start()
    assert output_of(ft.Session(pipe)) == PRODUCT


def test_a_model_too_large_for_protobuf_is_saved_and_inspected_as_two_files(monkeypatch, tmp_path):
    monkeypatch.setattr(stored_model, "_INLINE_WEIGHT_BYTES", 0)
    read_model(layered()).save(tmp_path / "m.onnx", tmp_path / "m.data")
    assert (tmp_path / "m.onnx").stat().st_size < WEIGHTS[0].nbytes
    saved = onnx.load(tmp_path / "m.onnx")
    assert (numpy_helper.to_array(saved.graph.initializer[0]) == WEIGHTS[0]).all()
    assert output_of(ft.Session(saved)) == PRODUCT
    assert ft.inspect(layered(), {"x": ROW}).main.error < 1e-3


def test_lengths_beyond_protobuf_are_written_and_read():
    """No page of the large map is ever touched, so this takes no memory."""
    size, model = 2**32 + 5, make_model([], [], ["y"], {"y": np.uint8([7])})
    whole, at = memoryview(mmap.mmap(-1, size + 1024)), 0
    chunks = with_raw_data_swapped(
        memoryview(model.SerializeToString()), lambda *_: True, lambda _: whole[:size]
    )
    for chunk in chunks:
        if len(chunk) < size:
            whole[at : at + len(chunk)] = chunk
        at += len(chunk)
    back = with_raw_data_swapped(
        whole[:at], lambda *_: True, lambda data: memoryview(bytes([len(data) - size + 7]))
    )
    assert b"".join(back) == model.SerializeToString()
