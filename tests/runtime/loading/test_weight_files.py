"""Weights in side files: those that are read, and those that must not be."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import fixtensor as ft
from fixtensor.fixedpoint.errors import FileError
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import read_model
from support.graphs import parsed

WEIGHTS = np.array([2, 3], "<f4")


def external(name, location, values=WEIGHTS, **fields):
    tensor = numpy_helper.from_array(values, name)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def saved(path, *initializers, text="g (float[2] x) => (y) { y = Mul(x, w) }"):
    model = parsed(text)
    model.graph.initializer.extend(initializers)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def output_of(model):
    return ft.Session(model).run(None, {"x": [1, 2]})[0].tolist()


@pytest.mark.parametrize("fields", [{}, {"length": 0}])
@pytest.mark.parametrize("count", [0, 1, 5, 8])
@pytest.mark.parametrize(
    "dtype", [bool, np.int16, np.int64, np.float16, np.float64, ml_dtypes.int4, ml_dtypes.uint4]
)
def test_the_type_and_shape_stand_in_for_a_length(tmp_path, dtype, count, fields):
    values = np.arange(count).astype(dtype)
    (tmp_path / "data").write_bytes(b"abc" + numpy_helper.from_array(values).raw_data + b"next")
    tensor = external("w", "data", values, offset=3, **fields)
    stored = read_model(saved(tmp_path / "m.onnx", tensor, text="g () => (w) {}"))
    assert stored.outline.graph.initializer[0] == numpy_helper.from_array(values, "w")
    assert to_graph(stored).constants["w"].tolist() == values.tolist()


def test_a_file_that_is_too_short_for_the_shape_is_refused(tmp_path):
    (tmp_path / "data").write_bytes(bytes(7))
    with pytest.raises(FileError, match="they take 8 bytes from offset 0, but the file has 7"):
        ft.Session(saved(tmp_path / "m.onnx", external("w", "data")))


@pytest.mark.parametrize("inputs", ["float[2] x", "float[2] x, float[2] spare"])
@pytest.mark.parametrize("location", ["absent", "../outside", "private"])
def test_the_file_of_an_unused_weight_is_not_read(tmp_path, location, inputs):
    (tmp_path / "data").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "private").write_bytes(b"password")
    weights = external("w", "data"), external("spare", location)
    path = saved(tmp_path / "m.onnx", *weights, text=f"g ({inputs}) => (y) {{ y = Mul(x, w) }}")
    whole = read_model(path).serialised()
    assert output_of(path) == output_of(whole) == [2, 6]
    assert b"password" not in whole


def test_subgraphs_use_weights_and_have_unused_ones(tmp_path):
    model = parsed("""g (float[2] x) => (y) <bool go = {1}> { y = If(go) <
        then_branch = a () => (u) { u = Mul(x, w) }, else_branch = b () => (u) { u = Neg(x) }> }""")
    model.graph.initializer.append(external("w", "data"))
    model.graph.node[0].attribute[0].g.initializer.append(external("spare", "absent"))
    (tmp_path / "data").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert output_of(tmp_path / "m.onnx") == [2, 6]


def hub_snapshot(cache, shared, location="m.data"):
    """The layout of huggingface_hub 2.9, with the files that are `shared` in the common store."""
    store, blobs = cache / "blobs", cache / "models--a--b/blobs"
    folder = cache / "models--a--b/snapshots/0f/onnx"
    for each in (store, blobs, folder):
        each.mkdir(parents=True)
    (store / ".huggingface-shared-blobs").write_text("1\n")
    saved(blobs / "11", external("w", location))
    (blobs / "22").write_bytes(WEIGHTS.tobytes())
    for name, blob in [("m.onnx", "11"), ("m.data", "22")]:
        (folder / name).symlink_to(f"../../../blobs/{blob}")
        if name in shared:
            (store / blob).mkdir()
            (blobs / blob).rename(store / blob / (blob * 32))
            (blobs / blob).symlink_to(f"../../blobs/{blob}/{blob * 32}")
    return folder


BOTH = ["m.onnx", "m.data"]


@pytest.mark.parametrize("shared", [[], ["m.onnx"], ["m.data"], BOTH])
def test_either_file_may_lie_in_the_hub_s_shared_store(tmp_path, shared):
    folder = hub_snapshot(tmp_path / "hub", shared)
    assert output_of(folder / "m.onnx") == [2, 6]
    (tmp_path / "mine").mkdir()
    for name in BOTH:
        (tmp_path / "mine" / name).symlink_to(folder / name)
    assert output_of(tmp_path / "mine/m.onnx") == [2, 6]


@pytest.mark.parametrize("target", ["../token", "token", "models--c--d/blobs/33"])
@pytest.mark.parametrize("link", ["snapshots/0f/onnx/m.data", "blobs/22"])
def test_no_link_in_the_cache_may_lead_elsewhere(tmp_path, link, target):
    folder = hub_snapshot(cache := tmp_path / "hub", BOTH)
    (cache / target).parent.mkdir(parents=True, exist_ok=True)
    (cache / target).write_bytes(WEIGHTS.tobytes())
    (link := cache / "models--a--b" / link).unlink()
    link.symlink_to(cache / target)
    with pytest.raises(FileError, match="outside the model's folder"):
        ft.Session(folder / "m.onnx")


@pytest.mark.parametrize("start", ["../../../..", "{cache}"])
def test_a_location_may_not_name_the_store(tmp_path, start):
    location = f"{start.format(cache=tmp_path)}/blobs/22/{'22' * 32}"
    folder = hub_snapshot(tmp_path, BOTH, location)
    assert (folder / location).is_file()
    with pytest.raises(FileError, match="outside the model's folder"):
        ft.Session(folder / "m.onnx")


@pytest.mark.parametrize("change", ["unmarked", "a link"])
def test_only_a_real_store_counts(tmp_path, change):
    folder, store = hub_snapshot(tmp_path / "hub", ["m.data"]), tmp_path / "hub/blobs"
    if change == "unmarked":
        (store / ".huggingface-shared-blobs").unlink()
    else:
        store.symlink_to(store.rename(tmp_path / "home"))
    with pytest.raises(FileError, match="outside the model's folder"):
        ft.Session(folder / "m.onnx")


def test_an_unknown_type_has_no_size(tmp_path):
    (tmp_path / "data").write_bytes(WEIGHTS.tobytes())
    (tensor := external("w", "data")).data_type = onnx.TensorProto.UNDEFINED
    with pytest.raises(FileError, match="0 is not the code of an ONNX element type"):
        ft.Session(saved(tmp_path / "m.onnx", tensor))
