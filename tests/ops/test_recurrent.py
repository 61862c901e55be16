from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, Weights, integers, onnx_runtime, reals, sizes, table
from support.oracle import fractions
from support.recipes import FORMATS, assert_rounds_from, function, normal_tensors, to_bits

# Each activation with how many of alpha and beta it takes.
ACTIVATIONS = {
    "Tanh": 0,
    "Sigmoid": 0,
    "Relu": 0,
    "Softsign": 0,
    "Softplus": 0,
    "LeakyRelu": 1,
    "Elu": 1,
    "ThresholdedRelu": 1,
    "Affine": 2,
    "ScaledTanh": 2,
    "HardSigmoid": 2,
}
LAYERS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}  # gates and activations


def layer(name, draw, layout):
    steps, batch, features, size = draw(sizes()), *(draw(sizes(1, 3)) for _ in range(3))
    direction = draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    ways, width = 1 + (direction == "bidirectional"), LAYERS[name][0] * size
    state = (batch, ways, size) if layout else (ways, batch, size)

    def small(*shape):
        return reals(shape, -0.45, 0.45)

    inputs = [
        draw(reals((batch, steps, features) if layout else (steps, batch, features), -1, 1)),
        Weights(draw(small(ways, width, features))),
        Weights(draw(small(ways, width, size))),
        draw(st.none() | small(ways, 2 * width)),
        None,
        draw(st.none() | small(*state)),
    ]
    attributes = {"direction": direction, "hidden_size": size, "layout": layout}
    if name == "LSTM":
        inputs += [draw(st.none() | small(*state)), draw(st.none() | small(ways, 3 * size))]
    if name == "GRU":
        attributes["linear_before_reset"] = draw(sizes(0, 1))
    return Case(*inputs, outputs=2 + (name == "LSTM"), **attributes)


def with_options(name):
    """What onnx.reference lacks. ONNX Runtime lacks `layout`, and does not clip LSTM's cell."""

    def cases(draw):
        case = layer(name, draw, layout=0)
        (steps, batch, _), ways = case.inputs[0].shape, len(case.inputs[1].array)
        lengths = draw(st.none() | integers((batch,), 0, steps, np.int32))
        names = [draw(st.sampled_from(list(ACTIVATIONS))) for _ in range(ways * LAYERS[name][1])]
        # ONNX Runtime's RNN gives each direction the alpha and beta at its own position.
        takes = [2 if name == "RNN" else ACTIVATIONS[each] for each in names]
        options = {
            "activations": names,
            "activation_alpha": [0.3 + 0.1 * i * (name != "RNN") for i, n in enumerate(takes) if n],
            "activation_beta": [
                0.4 + 0.1 * i * (name != "RNN") for i, n in enumerate(takes) if n > 1
            ],
            "input_forget" if name == "LSTM" else "clip": 1 if name == "LSTM" else 0.7,
        }
        chosen = options if draw(st.booleans()) else dict(list(options.items())[:3])
        inputs = (*case.inputs[:4], lengths, *case.inputs[5:])
        return Case(*inputs, outputs=case.outputs, **case.attributes, **chosen)

    return cases


def plain(name):
    return lambda draw: layer(name, draw, layout=draw(sizes(0, 1)))


# Each of a step's roundings adds 2^-17 units, which these small weights barely amplify.
test_against_floats = table(
    *(Row(name, plain(name), units=0.51) for name in LAYERS),
    *(
        Row(name, with_options(name), units=0.51, oracle=onnx_runtime, label="options")
        for name in LAYERS
    ),
)


def rnn_step(x, w, r, wb, rb, h, f, g, bits):
    return (g(x @ w.T + wb + h @ r.T + rb),)


def gru_step(x, w, r, wb, rb, h, f, g, bits):
    (xz, xr, xh), (rz, rr, rh) = np.split(x @ w.T + wb + rb, 3, axis=1), np.split(r, 3)
    z, reset = f(xz + h @ rz.T), f(xr + h @ rr.T)
    return (to_bits((1 - z) * g(xh + (reset * h) @ rh.T) + z * h, bits),)


def lstm_step(x, w, r, wb, rb, h, c, f, g, bits):
    i, o, forget, new = np.split(x @ w.T + wb + h @ r.T + rb, 4, axis=1)
    c = to_bits(f(forget) * c + f(i) * g(new), bits)
    return to_bits(f(o) * g(c), bits), c


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize(("rounding", "clip"), [("half_even", None), ("floor", 0.4)])
@pytest.mark.parametrize(
    ("operator", "step", "gates"),
    [(ops.rnn, rnn_step, 1), (ops.gru, gru_step, 3), (ops.lstm, lstm_step, 4)],
)
def test_layers_follow_their_recipe(dtype, rounding, clip, operator, step, gates):
    bits, bound = dtype.frac_bits + 16, Fraction(clip or 999)
    # Large recurrent weights make the last bit of a state count within a few steps.
    x, w, r, b = normal_tensors(
        0, dtype, (12, 2, 2), (1, 3 * gates, 2), (1, 3 * gates, 3), (1, 6 * gates)
    )
    r = r * 4

    def activation(name):
        return lambda values: function(name, np.clip(values, -bound, bound), bits)

    weights = fractions(w)[0], fractions(r)[0], *np.split(fractions(b)[0], 2)
    states, history = (np.zeros((2, 3), object),) * (1 + (gates == 4)), []
    for row in fractions(x):
        states = step(row, *weights, *states, activation("sigmoid"), activation("tanh"), bits)
        history.append([states[0]])
    with ft.arithmetic(rounding=rounding):
        y, *last = operator(x, w, r, b, clip=clip)
    assert_rounds_from(y, history, rounding)
    for tensor, state in zip(last, states, strict=True):
        assert_rounds_from(tensor, [state], rounding)


def test_an_empty_sequence_returns_the_initial_state():
    x, w, r, start = normal_tensors(0, ft.FP16x16, (0, 2, 1), (1, 3, 1), (1, 3, 3), (1, 2, 3))
    y, last = ops.rnn(x, w, r, initial_h=start)
    assert y.shape == (0, 1, 2, 3)
    assert last.identical(start)


def test_sums_need_not_fit_but_a_state_cannot_grow_for_ever():
    x, w = (ft.Tensor(np.full(shape, 500), ft.FP8x23) for shape in ((60, 1, 1), (1, 1, 1)))
    assert ops.rnn(x, w, w)[1].item() == 1
    with pytest.raises(OverflowError, match="grows beyond"):
        ops.rnn(x, w, w, activations=["Relu"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"hidden_size": 2}, r"W must have shape \(1, 2, 1\)"),
        ({"direction": "bidirectional"}, r"W must have shape \(2, 3, 1\)"),
        ({"sequence_lens": [3]}, "from 0 to 2"),
        ({"activations": ["Gelu"]}, "cannot be 'Gelu'"),
        ({"activations": ["Tanh"] * 3}, "expected 1 activations"),
        ({"clip": -1}, "must not be negative"),
    ],
)
def test_refusals(damage, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ops.rnn(*normal_tensors(0, ft.FP16x16, (2, 1, 1), (1, 3, 1), (1, 3, 3)), **damage)
