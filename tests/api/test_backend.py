import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from fixtensor import backend
from support.graphs import parsed

MODEL = parsed("""g (float[2] a, float[2] b) => (float[2] y, int64[1] n, seq(float16[2]) s) {
    y = Div(a, b)  n = Shape(a)  h = Cast<to = 10>(a)  s = SequenceConstruct(h) }""")
A, B = np.float32([1, 2]), np.float32([3, 3])


def test_outputs_come_by_position_and_name_in_the_declared_types():
    outputs = backend.prepare(MODEL).run([A, B])
    assert outputs[0] == pytest.approx([1 / 3, 2 / 3], abs=1e-7)
    assert [x.dtype for x in (outputs["y"], outputs.n, *outputs.s)] == ["f4", "i8", "f2"]
    assert np.array_equal(backend.run_model(MODEL, {"b": B, "a": A}).y, outputs.y)


def test_the_format_and_the_arithmetic_are_options():
    outputs = backend.run_model(MODEL, [A, B], dtype=ft.FP8x23, arithmetic="floor", rtol=0.1)
    assert (outputs.y * 2**23).tolist() == [2**23 // 3, 2**24 // 3]


@pytest.mark.parametrize(("options", "share"), [({}, 0.5), ({"opset_version": 11}, 0.25)])
def test_one_node(options, share):
    node = helper.make_node("Softmax", ["x"], ["y"])
    (y,) = backend.run_node(node, [np.zeros((1, 2, 2), np.float32)], **options)
    assert y.dtype == np.float32
    assert (y == share).all()


def test_what_it_cannot_run():
    assert backend.supports_device("CPU")
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(MODEL, "CUDA:0")
    assert not backend.is_compatible(parsed("g (float x) => (y) { y = local.Unknown(x) }"))
    with pytest.raises(ValueError, match="but got 3 values"):
        backend.run_model(MODEL, [A, B, B])
