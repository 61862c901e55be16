from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, Weights, integers, onnx_runtime, reals, sizes, table
from support.oracle import to_bits
from support.recipes import ROOMY, assert_bits, function, normal_tensors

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


def activation(name, alphas, betas, clip, bits):
    a, b = (
        next(supply) if ACTIVATIONS[name] > i else None for i, supply in enumerate((alphas, betas))
    )
    formula = {
        "Tanh": lambda x: function("tanh", x, bits),
        "Sigmoid": lambda x: function("sigmoid", x, bits),
        "Relu": lambda x: np.maximum(x, 0),
        "Softsign": lambda x: x / (1 + abs(x)),
        "Softplus": lambda x: function("softplus", x, bits),
        "LeakyRelu": lambda x: np.where(x >= 0, x, a * x),
        "Elu": lambda x: np.where(x >= 0, x, a * function("expm1", np.minimum(x, 0), bits)),
        "ThresholdedRelu": lambda x: np.where(x >= a, x, 0),
        "Affine": lambda x: a * x + b,
        "ScaledTanh": lambda x: a * function("tanh", b * x, bits),
        "HardSigmoid": lambda x: np.clip(a * x + b, 0, 1),
    }[name]
    return lambda x: to_bits(formula(x if clip is None else np.clip(x, -clip, clip)), bits)


def rnn_step(sums, r, rb, states, activations, bits, peepholes):
    return [activations[0](sums + states[0] @ r.T + rb)]


def gru_step(sums, r, rb, states, activations, bits, peepholes, linear_before_reset=0):
    (h,), (f, g), (xz, xr, xh) = states, activations, np.split(sums, 3, axis=1)
    hz, hr, hh = np.split(h @ r.T + rb, 3, axis=1)
    z, reset = f(xz + hz), f(xr + hr)
    if linear_before_reset:
        recalled = reset * hh
    else:
        recalled = (reset * h) @ np.split(r, 3)[2].T + np.split(rb, 3)[2]
    return [to_bits((1 - z) * g(xh + recalled) + z * h, bits)]


def lstm_step(sums, r, rb, states, activations, bits, peepholes, input_forget=0):
    (hidden, c), (f, g, h), (pi, po, pf) = states, activations, np.split(peepholes, 3)
    i, o, forget, new = np.split(sums + hidden @ r.T + rb, 4, axis=1)
    i = f(i + pi * c)
    c = to_bits((1 - i if input_forget else f(forget + pf * c)) * c + i * g(new), bits)
    return [to_bits(f(o + po * c) * h(c), bits), c]


def recipe(step, *default_activations):
    count = len(default_activations)

    def definition(x, w, r, b=None, lengths=None, h=None, c=None, p=None, *, fmt, **options):
        options.pop("hidden_size", None)
        layout, direction = options.pop("layout", 0), options.pop("direction", "forward")
        x, h, c = (a.swapaxes(0, 1) if layout and a is not None else a for a in (x, h, c))
        (steps, batch, _), (ways, width, size), bits = x.shape, r.shape, fmt.frac_bits + 16
        supplies = [iter(options.pop(f"activation_{name}", ())) for name in ("alpha", "beta")]
        names, clip = (
            options.pop("activations", default_activations * ways),
            options.pop("clip", None),
        )
        functions = [activation(name, *supplies, clip, bits) for name in names]

        def or_zeros(array, *shape):
            return np.full(shape, Fraction(0)) if array is None else array.copy()

        b, p = or_zeros(b, ways, 2 * width), or_zeros(p, ways, 3 * size)
        y = or_zeros(None, steps, ways, batch, size)
        last = [or_zeros(start, ways, batch, size) for start in (h, c)[: 1 + (step is lstm_step)]]
        for way, row in np.ndindex(ways, batch):
            times = range(steps if lengths is None else lengths[row])
            states = [state[way, row, None] * bool(times) for state in last]
            own = functions[way * count :][:count], bits, p[way]
            for t in reversed(times) if way or direction == "reverse" else times:
                sums = x[t, row, None] @ w[way].T + b[way, :width]
                states = step(sums, r[way], b[way, width:], states, *own, **options)
                y[t, way, row] = states[0][0]
            for kept, state in zip(last, states, strict=True):
                kept[way, row] = state[0]
        if layout:
            return y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)
        return y, *last

    return definition


RECIPES = {
    "RNN": recipe(rnn_step, "Tanh"),
    "GRU": recipe(gru_step, "Sigmoid", "Tanh"),
    "LSTM": recipe(lstm_step, "Sigmoid", "Tanh", "Tanh"),
}
# Each of a step's roundings adds 2^-17 units, which these small weights barely amplify.
ROWS = {name: Row(name, plain(name), units=0.51, bits=RECIPES[name]) for name in LAYERS}
test_rows = table(
    *ROWS.values(),
    *(
        Row(name, with_options(name), units=0.51, oracle=onnx_runtime, bits=bits, label="options")
        for name, bits in RECIPES.items()
    ),
)


def magnifying(name, activations, **attributes):
    """The last gate multiplies the hidden state by millions, and the others do not see it."""
    generator, gates, size = np.random.default_rng(0), LAYERS[name][0], 3
    x, w, r = (
        generator.normal(size=shape)
        for shape in ((3, 4, 2), *[(1, gates * size, n) for n in (2, size)])
    )
    r *= np.repeat([0] * (gates - 1) + [2**24], size)[:, None]
    takes = [ACTIVATIONS[each] for each in activations]
    return Case(
        *(x, w, r),
        outputs=2 + (name == "LSTM"),
        activations=activations,
        activation_alpha=[0.7 for n in takes if n > 0],
        activation_beta=[0.3 for n in takes if n > 1],
        **attributes,
    )


@pytest.mark.parametrize(
    ("name", "activations", "attributes"),
    [
        ("RNN", ["Affine"], {}),
        ("GRU", ["Sigmoid", "Affine"], {"linear_before_reset": 0}),
        ("GRU", ["Sigmoid", "Affine"], {"linear_before_reset": 1}),
        ("LSTM", ["Sigmoid", "Affine", "Affine"], {"input_forget": 1}),
        ("LSTM", ["Sigmoid", "Affine", "Tanh"], {"clip": 1e30}),
        *(("LSTM", [gate, "Affine", "Affine"], {}) for gate in ACTIVATIONS),
    ],
    ids=str,
)
def test_large_weights_show_every_bit_of_the_states_and_gates(name, activations, attributes):
    case = magnifying(name, activations, **attributes)
    assert_bits(ROWS[name], case, ROOMY, "half_even", "floor")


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
