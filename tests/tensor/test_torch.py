import numpy as np
import pytest

import fixtensor as ft
from fixtensor.testing import assert_identical
from support.cli import DIGITS, SAMPLES

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_floats_are_read_exactly(name):
    given = torch.tensor([[0.1, -3.3], [7, 1e-2]], requires_grad=True).to(getattr(torch, name)).T
    expected = ft.Tensor(given.tolist(), ft.FP64x64)
    assert_identical(ft.Tensor(given, ft.FP64x64), expected)
    assert_identical(ft.Tensor(list(given), ft.FP64x64), expected)


def test_integers_keep_their_type():
    assert_identical(ft.Tensor(torch.tensor([3], dtype=torch.int8)), ft.Tensor([3], np.int8))
    assert_identical(ft.Tensor(torch.tensor(True)), ft.Tensor(True))


def test_a_tensor_without_plain_values_is_refused():
    with pytest.raises(ft.FixtensorError, match="PyTorch"):
        ft.Tensor(torch.eye(2).to_sparse(), ft.FP16x16)


@pytest.mark.parametrize("preset", ["nearest", "ezkl"])
def test_a_session_takes_them(tmp_path, preset):
    session, images = ft.Session(DIGITS, arithmetic=preset), np.load(SAMPLES)
    (expected,) = session.run(None, {"image": images})
    feed = {"image": torch.tensor(images, requires_grad=True)}
    assert_identical(session.run(None, feed)[0], expected)
    assert_identical(
        ft.concatenate(y for (y,) in session.run_batches(feed, batch_size=8)), expected
    )
    assert ft.vectors.export(session, feed, tmp_path / "vectors") == len(images)
    assert ft.inspect(DIGITS, feed).main.outputs
