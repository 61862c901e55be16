"""A rewritten program gives the results of the program that it came from, with less work."""

import numpy as np
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.engine.products.tiling import instruction_set
from fixtensor.engine.rewrites import rewritten
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.integers.intrinsics import maximum, sign, where
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.window import Window
from support.plans import activity
from support.products import plain_convolution
from support.tapes import interpret, on_tape, recorded, run_planned

SHAPES = (3, 3), (3,), (3, 1)
STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a - b,
    lambda a, b, c: a * sign(b),
    lambda a, b, c: a == b,
    lambda a, b, c: a == 99,
    lambda a, b, c: a < 0,
    lambda a, b, c: sign(a),
    lambda a, b, c: abs(a),
    lambda a, b, c: a & b,
    lambda a, b, c: maximum(a, b),
    lambda a, b, c: where(a, b, c),
    lambda a, b, c: where(a > 0, 99, b),
    lambda a, b, c: where(a, 0, -99),
    lambda a, b, c: where(a, Integers.of(0), b),
    lambda a, b, c: a.moved(views.Broadcast((3, 3))),
    lambda a, b, c: a.moved(views.Transpose(tuple(range(len(a.shape)))[::-1])),
    lambda a, b, c: a[::-1],
    lambda a, b, c: a.recorder.checked(a, -98, 99, RangeError) if a.recorder else a,
]
PICKS = st.integers(1, 5)


def outcome(program, inputs):
    try:
        return [(x.objects().tolist(), x.shape) for x in interpret(program, inputs)]
    except RangeError:
        return None


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), PICKS, PICKS, PICKS), min_size=6, max_size=16),
    st.integers(0, 999),
)
def test_random_programs_of_signs_and_selections(choices, seed):
    def function(*values):
        values = list(values)
        for step, *picks in choices:
            values.append(step(*(values[-pick % len(values)] for pick in picks)))
        return (*values[:3], *values[-4:])

    program, rng = recorded(function, *SHAPES, bits=2), np.random.default_rng(seed)
    inputs = [Integers.of(rng.integers(-2, 3, shape)) for shape in SHAPES]
    assert outcome(rewritten(program), inputs) == outcome(program, inputs)


def test_a_number_that_equals_a_truth_value_is_not_stored_as_one(compiled):
    program = recorded(
        lambda x: where(x > 0, x < 3, x < 3).moved(views.Reshape((2, 2))), (4,), bits=2
    )
    inputs = [Integers.of([0, 1, 2, 3])]
    assert run_planned(program, inputs)[0].storage == interpret(program, inputs)[0].storage


@pytest.mark.parametrize(
    "mask",
    ["m = Where(keep, zero, lowest)", "n = Not(keep) f = Cast <to = 1> (n) m = Mul(f, lowest)"],
)
def test_a_mask_s_infinities_never_meet_the_scores(compiled, mask):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[2, 3, 4] x, bool[4] keep) => (float[2, 3, 4] y)
        <float zero = {{0}}, float lowest = {{-3.4028235e38}}, int64[1] first = {{0}}>
        {{ {mask} u = Unsqueeze(m, first) s = Add(x, u) y = Softmax(s) }}""")
    x, keep = np.random.default_rng(0).normal(size=(2, 3, 4)), np.array([True, False, True, True])
    with activity() as seen:
        (y,) = ft.Session(model, ft.FP16x16).run(None, {"x": x, "keep": keep})
    weights = np.exp(x) * keep
    assert np.abs(y.numpy() - weights / weights.sum(-1, keepdims=True)).max() < 1e-4
    numbers = {x for step in rewritten(seen.recordings[0].program).steps for x in step.inputs}
    assert not numbers & {2**32 - 1, 1 - 2**32}


def test_like_steps_of_two_nodes_are_taken_once():
    def function(x):
        first = reductions.total(x * 3, (0,), keepdims=True)
        with x.recorder.node("second"):
            return first, reductions.total(x * 3, (0,), keepdims=True)

    program = recorded(function, (4,), bits=8)
    sums = [
        [x for x in each.steps if isinstance(x.operation, steps.Reduce)]
        for each in (program, rewritten(program))
    ]
    assert list(map(len, sums)) == [2, 1]
    assert outcome(rewritten(program), [Integers.of([1, 2, 3, 4])]) == [([30], (1,))] * 2


@pytest.mark.parametrize("bits", [8, 26, 27, 31, 32, 52, 53, 70])
@pytest.mark.parametrize(("shape", "axis"), [((3, 2100), 1), ((70, 3), 0)])
def test_sums_of_squares_at_every_width(compiled, bits, shape, axis):
    top = (1 << bits) - 1
    x = np.random.default_rng(0).choice([top, -top, top // 3, -top // 7], shape).astype(object)
    x[:, 0] = x[0] = -top
    found = on_tape(lambda v: reductions.total(v * v, (axis,), keepdims=True), x, bits=bits)
    assert found.tolist() == (x * x).sum(axis, keepdims=True).tolist()


@pytest.mark.parametrize(("groups", "filters"), [(2, 8), (3, 36)])
def test_a_convolution_in_groups_runs_on_the_kernels(compiled, groups, filters):
    rng, window = np.random.default_rng(0), Window((3, 2), (1, 2), (1, 1), ((1, 1), (0, 1)))
    x, weights = (
        rng.integers(-(2**19), 2**19, (2, 6, 4, 5)),
        rng.integers(-999, 999, (filters, 6 // groups, 3, 2)),
    )
    found = on_tape(
        lambda images: convolve(images, Integers.of(weights), window, groups),
        x,
        bits=20,
        is_native=bool(instruction_set()),
    )
    assert found.tolist() == plain_convolution(x, weights, window, groups).tolist()
