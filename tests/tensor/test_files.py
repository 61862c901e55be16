import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.testing import assert_identical, formats, tensors
from support.damage import mutated_bytes

KINDS = {
    "special": ft.Tensor([np.nan, -np.inf, 0.1], ft.FP64x64),
    "a.dtype": ft.Tensor([[2**64 - 1]], np.uint64),
    "dir/name": ft.Tensor([-8, 7], "int4"),
    "file": ft.Tensor(True),
    "": ft.Tensor(["Köln", "", "ends\0", "12"]),
    "complex": ft.Tensor([1 + 0.5j]),
    "empty": ft.zeros((0, 2), ft.FP32x32),
}


@given(formats().flatmap(tensors))
def test_a_tensor_comes_back_bit_for_bit(tmp_path_factory, tensor):
    path = tmp_path_factory.mktemp("saved") / "t"
    ft.save(path, tensor)
    assert_identical(ft.load(path), tensor)


def test_every_element_type_is_saved_by_name_without_pickle(tmp_path):
    ft.save(tmp_path / "t.npz", KINDS)
    loaded = ft.load(tmp_path / "t.npz")
    assert list(loaded) == list(KINDS)
    assert all(loaded[name].identical(tensor) for name, tensor in KINDS.items())
    with np.load(tmp_path / "t.npz", allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())


def test_a_failed_save_keeps_the_old_file(tmp_path):
    ft.save(tmp_path / "t.npz", ft.ones(1))
    for wrong in (np.ones(1), {}, {1: ft.ones(1)}, {"a": ft.zeros(1), "b": 1}):
        with pytest.raises(ft.FixtensorError):
            ft.save(tmp_path / "t.npz", wrong)
    assert_identical(ft.load(tmp_path / "t.npz"), ft.ones(1))


def archive(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive(x=np.ones(2)), "save did not write it"),
        (archive(dtype="FP16x16", raw=np.array([None])), "allow_pickle"),
        (archive(dtype="FP16x16", raw=[2**40]), "FP16x16"),
        (archive(dtype="FP16x16", raw=[1])[:-30], "damaged"),
    ],
    ids=["foreign", "pickled", "too wide", "cut short"],
)
def test_a_faulty_file_is_named(tmp_path, content, message):
    (tmp_path / "t.npz").write_bytes(content)
    with pytest.raises(ft.FixtensorError, match=f"t.npz: .*{message}"):
        ft.load(tmp_path / "t.npz")


@given(st.data())
def test_a_mutated_file_gives_the_tensor_or_our_error(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("saved") / "t.npz"
    ft.save(path, KINDS["special"])
    path.write_bytes(data.draw(mutated_bytes(path.read_bytes())))
    try:
        assert_identical(ft.load(path), KINDS["special"])
    except ft.FixtensorError as error:
        assert "t.npz" in str(error)


@pytest.mark.parametrize("name", ["../y", "a/../../y", "..\\y", "y" * 70_000], ids=lambda x: x[:9])
def test_a_name_that_a_zip_file_cannot_hold_safely_is_refused(name, tmp_path):
    with pytest.raises(ft.FixtensorError, match=r"no \.npz holds it; rename the tensor"):
        ft.save(tmp_path / "t.npz", {name: ft.ones(1, ft.FP16x16)})
    assert not list(tmp_path.iterdir())
