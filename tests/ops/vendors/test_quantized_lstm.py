from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support.operators import Case, Parameter, Weights, reals, sizes, table
from support.oracle import to_bits
from support.recipes import function
from support.vendors import coded, maybe, microsoft, real, run_node, scale


def layer(draw, has_ties=False):
    """ONNX Runtime breaks ties anyhow, and a code that differs is an error of many units.

    So unless `has_ties`, the values are generic ones from a seed, which every format holds.
    """
    steps, batch, features, size = (draw(sizes(1, 3)) for _ in range(4))
    direction = draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    ways, random = 1 + (direction == "bidirectional"), np.random.default_rng(draw(sizes(0, 999)))
    per = draw(st.sampled_from([(ways,), (ways, 4 * size)]))
    low, zero, dtype = draw(st.sampled_from([(-64, 0, np.int8), (0, 61, np.uint8)]))

    def values(*shape):
        generic = st.just(np.float32(random.integers(-(2**16), 2**16, shape) / 2**16))
        return reals(shape, -1, 1) if has_ties else generic

    def weights(rows):
        return Weights(random.integers(low, low + 128, (ways, rows, 4 * size), dtype))

    def scaling():
        return scale(draw, per, 0.01), Weights(np.full(per, zero, dtype))

    return Case(
        draw(values(steps, batch, features)),
        weights(features),
        weights(size),
        maybe(draw, values(ways, 8 * size)),
        maybe(draw, st.just(Weights(random.integers(1 - has_ties, steps + 1, batch, np.int32)))),
        maybe(draw, values(ways, batch, size)),
        maybe(draw, values(ways, batch, size)),
        maybe(draw, values(ways, 3 * size)),
        *scaling(),
        *scaling(),
        outputs=3,
        direction=direction,
        hidden_size=size,
        input_forget=draw(sizes(0, 1)),
    )


def requantized(v):
    low, high = v.min(initial=0), v.max(initial=0)
    step = Fraction(high - low) / 255 or Fraction(1)
    zero = coded(-low, step, None, np.uint8)
    return real(coded(v, step, zero, None), step, zero)


def definition(x, w, r, b, lengths, h, c, p, *scaling, direction, hidden_size, input_forget, fmt):
    """One row at a time, but for the scales."""
    (steps, batch, _), ways, bits = x.shape, len(w), fmt.frac_bits + 16
    lengths = [steps] * batch if lengths is None else lengths.tolist()

    def or_zeros(array, *shape):
        return np.full(shape, Fraction(0)) if array is None else array.copy()

    def gate(sums):
        return function("sigmoid", sums, bits)

    b, p = or_zeros(b, ways, 8 * hidden_size), or_zeros(p, ways, 3 * hidden_size)
    h, c = (or_zeros(state, ways, batch, hidden_size) for state in (h, c))
    y, x = or_zeros(None, steps, ways, batch, hidden_size), requantized(x[: max(lengths)])
    for way in range(ways):
        w_scale, w_zero, r_scale, r_zero = (each[way] for each in scaling)
        (pi, po, pf), outputs = np.split(p[way], 3), h[way]
        for step in range(max(lengths)):
            recalled = to_bits(requantized(outputs) @ real(r[way], r_scale, r_zero), bits)
            outputs = or_zeros(None, batch, hidden_size)
            for row in (row for row in range(batch) if step < lengths[row]):
                t = lengths[row] - 1 - step if way or direction == "reverse" else step
                seen = to_bits(x[t, row] @ real(w[way], w_scale, w_zero), bits)
                i, o, f, new = np.split(seen + recalled[row] + sum(np.split(b[way], 2)), 4)
                i, cell = gate(i + pi * c[way, row]), c[way, row]
                f = 1 - i if input_forget else gate(f + pf * cell)
                c[way, row] = cell = to_bits(f * cell + i * function("tanh", new, bits), bits)
                output = to_bits(gate(o + po * cell) * function("tanh", cell, bits), bits)
                y[t, way, row] = h[way, row] = outputs[row] = output
    has_run = np.array(lengths, object)[:, None] > 0
    return y, h * has_run, c * has_run


test_rows = table(
    microsoft(
        "DynamicQuantizeLSTM",
        layer,
        units=1,
        bits=definition,
        bit_cases=lambda draw: layer(draw, has_ties=True),
    )
)


@pytest.mark.parametrize(
    ("shape", "scales", "message"),
    [
        ((1, 2, 4), (1, 3), r"W_scale of shape \(1, 3\) does not fit weights"),
        ((2, 4), (1,), r"does not fit weights of shape \(2, 4\)"),
        ((1, 3, 4), (1,), "W must have shape"),
    ],
)
def test_bad_weights(shape, scales, message):
    matrices, zero = (np.ones(shape, np.int8), np.ones((1, 1, 4), np.int8)), np.int8([0])
    scaling = Parameter(np.ones(scales)), zero, Parameter(np.ones(1)), zero
    case = Case(np.ones((1, 1, 2)), *matrices, *[None] * 5, *scaling, hidden_size=1)
    with pytest.raises(ft.FixtensorError, match=message):
        run_node("DynamicQuantizeLSTM", case, ft.FP16x16)
