"""Many axes, huge steps, empty tensors that span much, and deep lists: a result or a refusal."""

import functools
import math

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops, receipts, vectors
from fixtensor.fixedpoint.errors import InvalidValueError, LimitError
from support.cli import fixtensor
from support.graphs import parsed, with_constants

X = np.array([[[[1.0, 2.0], [3.0, 4.0]]]])


def run(nodes, x=X, **constants):
    model = with_constants(f"g (float[] x) => (y) {{ {nodes} }}", **constants)
    return ft.Session(model).run(None, {"x": x})[0]


def test_a_model_may_have_32_axes(tmp_path):
    text = "g (float[] x) => (y) { s = Softmax(x)  e = Exp(s)  y = MatMul(e, x) }"
    session, many = ft.Session(parsed(text)), {"x": X.reshape(*[1] * 30, 2, 2)}
    (y,), receipt = receipts.run(session, many)
    assert y.reshape(2, 2).identical(session.run(None, {"x": X[0, 0]})[0])
    receipts.verify(receipt, session, many)
    vectors.export(session, [many], tmp_path / "v", trace=True)
    assert vectors.verify(tmp_path / "v") == 1


@pytest.mark.parametrize("count", [33, 40, 64])
def test_more_axes_are_refused_wherever_they_arise(count):
    ones, cause = np.ones(count, np.int64), f"{count} axes, above the limit of 32"
    with pytest.raises(LimitError, match=f"input 'x'.*{cause}"):
        run("y = Relu(x)", np.ones(ones))
    with pytest.raises(LimitError, match=f"constant 'w'.*{cause}"):
        run("y = Add(x, w)", w=np.ones(ones, np.float32))
    with pytest.raises(LimitError, match=f"Unsqueeze.*{cause}"):
        run("z = Unsqueeze(x, n)  y = Softmax(z)", n=np.arange(count - 4))
    with pytest.raises(LimitError, match=f"Expand.*{cause}"):
        run("z = Expand(x, n)  y = ArgMax(z)", n=ones)


def test_tensors_compute_on_more_axes_than_numpy_broadcasts():
    x = ft.Tensor(np.linspace(-2, 2, 5000), ft.FP32x32)
    many = x.reshape(*[1] * 39, -1)
    for function in (ops.exp, ops.softmax, lambda values: values * x + 1):
        assert function(many).reshape(-1).identical(function(x))
    codes = ft.Tensor(np.arange(4).reshape(*[1] * 39, 4), np.uint8)
    assert ops.pack(codes, bits=2).raw.item() == 0b11100100


@pytest.mark.parametrize("step", [2**31, 2**62, 2**63 - 1])
@pytest.mark.parametrize("attribute", ["strides", "dilations"])
@pytest.mark.parametrize(
    "node", ["MaxPool<{}>(x)", "AveragePool<{}>(x)", "LpPool<{}>(x)", "Conv<{}>(x, w)"]
)
def test_a_window_s_steps(node, attribute, step):
    def pooled(step):
        attributes = f"kernel_shape = [1, 1], {attribute} = [{step}, {step}]"
        return run(f"y = {node.format(attributes)}", w=np.ones((1, 1, 1, 1), np.float32))

    assert pooled(2**31 - 1).tolist() == ([[[[1]]]] if attribute == "strides" else X.tolist())
    with pytest.raises(LimitError, match=f"stride or a dilation of {step} is above the limit"):
        pooled(step)


@pytest.mark.parametrize("size", [2**40, 2**62])
def test_an_empty_tensor_may_not_span_more_than_the_limit(size):
    for nodes in ("z = Expand(x, n)", "z = ConstantOfShape(n)", "z = Tile(x, n)"):
        assert run(f"{nodes}  y = Relu(z)", n=[0, 7, 2, 2]).shape[:2] == (0, 7)
        with pytest.raises(LimitError, match="is empty but spans"):
            run(f"{nodes}  y = Relu(z)", n=[0, size, 2, 2])
    with pytest.raises(LimitError, match="is empty but spans"):
        run("y = Reshape<allowzero = 1>(x, n)", np.ones(0), n=[0, 2**40])


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 1.0)


def endless():
    values = []
    values.append(values)
    return values


ONE = ft.ones(1, ft.FP16x16)
DOORS = {
    "Tensor": lambda values: ft.Tensor(values, ft.FP16x16),
    "inferred type": ft.Tensor,
    "from_raw": lambda values: ft.Tensor.from_raw(values, ft.FP16x16),
    "NumPy's functions": lambda values: np.concatenate([ONE.astype(np.int8), values]),
    "index": lambda values: ONE[values],
    "indices": lambda values: ops.gather(ONE, values),
    "run": lambda values: run("y = Relu(x)", values),
    "batches": lambda values: list(
        ft.Session(parsed("g (float[N] x) => (y) { y = Relu(x) }")).run_batches({"x": values})
    ),
}


@pytest.mark.parametrize("make", [lambda: nested(65), lambda: nested(5000), endless])
@pytest.mark.parametrize("door", DOORS)
def test_deep_lists_are_refused(door, make):
    with pytest.raises(InvalidValueError, match="the lists nest more than 64 deep"):
        DOORS[door](make())


@pytest.mark.parametrize(
    "call",
    [ops.reshape, ops.tile, ft.Tensor.__add__, lambda x, values: ft.FP16x16(values)],
)
def test_a_deep_list_is_refused_where_no_nesting_is_allowed(call):
    with pytest.raises(ft.FixtensorError):
        call(ONE, nested(5000))


@pytest.mark.parametrize("depth", [40, 100, 900, 5000])
def test_deep_json_is_refused(depth, tmp_path):
    model = parsed("g (float[] x) => (y) { y = Relu(x) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "x.json").write_text("[" * depth + "1" + "]" * depth)
    fixtensor("run", tmp_path / "m.onnx", tmp_path / "x.json", status=2)


def test_lists_may_nest_as_deep_as_arrays():
    assert math.prod(shape := ft.Tensor(nested(64), ft.FP16x16).shape) == 1 and len(shape) == 64
