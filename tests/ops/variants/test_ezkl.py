"""Networks under `ezkl`, against ezkl itself."""

import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from support.ezkl_circuit import Circuit
from support.models import make_model


def network(seed):
    """Two convolutions, the second with one tap, and two dense layers, with Relu between."""
    rng = np.random.default_rng(seed)
    channels, filters, kernel, stride, pad = rng.integers([1, 2, 2, 1, 0], [3, 4, 4, 3, 2]).tolist()
    features = 2 * ((5 + 2 * pad - kernel) // stride + 1) ** 2
    layers = [
        ("Conv", (filters, channels, kernel, kernel), {"strides": [stride] * 2, "pads": [pad] * 4}),
        ("Conv", (2, filters, 1, 1), {"strides": [1, 1]}),
        ("Flatten", None, {}),
        ("Gemm", (6, features), {"transB": 1}),
        ("Gemm", (4, 6), {"transB": 1}),
    ]
    nodes, constants, name = [], {}, "x"
    for i, (op_type, shape, attributes) in enumerate(layers):
        sizes = {f"w{i}": shape, f"b{i}": shape[0]} if shape else {}
        constants |= {key: rng.normal(0.1, 0.5, size).astype("f4") for key, size in sizes.items()}
        nodes.append(helper.make_node(op_type, [name, *sizes], [name := f"y{i}"], **attributes))
        if shape and i < len(layers) - 1:
            nodes.append(helper.make_node("Relu", [name], [name := f"r{i}"]))
    feeds = {"x": rng.standard_normal((1, channels, 5, 5)).astype("f4")}
    return make_model(nodes, feeds, [name], constants, opset=17), feeds


@pytest.mark.circuits
@pytest.mark.parametrize("scale", [3, 7, 16])
@pytest.mark.parametrize("seed", range(4))
def test_a_random_network_gives_ezkls_witness_and_passes_its_mock(seed, scale, tmp_path):
    model, feeds = network(seed)
    trace = ft.Session(model, f"f{scale}w64", "ezkl").trace(feeds)
    (x,), (y,) = trace.inputs.values(), trace.outputs.values()
    circuit = Circuit(model, scale, tmp_path)
    assert circuit.outputs(feeds) == [y.raw.ravel().tolist()]
    assert circuit.accepts([x], [y])
    if seed == 0:
        assert not circuit.accepts([x], [y + y.dtype.from_raw(1)])


@pytest.mark.circuits
def test_calibrated_settings_are_refused_and_the_advice_makes_them_match(tmp_path):
    model, feeds = network(1)
    circuit = Circuit(model, 7, tmp_path)
    circuit.calibrate(feeds, scales=[7], scale_rebase_multiplier=[2])
    ours = ft.Session(model, "f7w64", "ezkl").run(None, feeds)[0]
    assert circuit.outputs(feeds) != [ours.raw.ravel().tolist()]
    with pytest.raises(ft.FixtensorError, match=r"scale_rebase_multiplier is 2.*scales=\[7\]"):
        ft.vectors.ezkl_session(model, circuit.settings)
    for scale in (7, 13):
        circuit.calibrate(feeds, scales=[scale], scale_rebase_multiplier=[1])
        (ours,) = ft.vectors.ezkl_session(model, circuit.settings).run(None, feeds)
        assert circuit.outputs(feeds) == [ours.raw.ravel().tolist()]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [({}, 2), ({"pads": [0, 1]}, 1), ({"auto_pad": "SAME_UPPER", "strides": [2]}, 1)],
)
def test_a_conv_with_one_tap_and_no_padding_adds_its_bias_after(attributes, expected):
    # In quarters, the product and the bias are each one half.
    x, constants = np.array([[[0.25]]]), {"w": np.array([[[0.5]]]), "b": np.array([0.125])}
    node = helper.make_node("Conv", ["x", "w", "b"], ["y"], **attributes)
    session = ft.Session(make_model([node], {"x": x}, ["y"], constants), "f2w64", "ezkl")
    assert session.run(None, {"x": x})[0].raw[0, 0, 0] == expected
