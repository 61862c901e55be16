"""A recorded function's model has the function's bits, on other inputs than its examples too."""

import collections
import json
import operator
from decimal import Decimal
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.testing import assert_identical
from support.cli import fixtensor
from support.numpy_functions import FUNCTIONS, results_of, with_arrays

F = ft.FP16x16


def drawn(seed, dtype=F):
    return list(ft.Tensor(np.random.default_rng(seed).normal(size=(2, 3, 3)), dtype))


def outcome(compute):
    try:
        return [(x.dtype, x.shape, x.raw.tolist()) for x in compute()]
    except ArithmeticError as error:
        return type(error)


def assert_same_bits(function, model, *inputs):
    with ft.arithmetic("jstprove"):  # which the model's own is to override
        session = ft.Session(model.SerializeToString())
    feed = {info.name: x for info, x in zip(session.get_inputs(), inputs, strict=True)}
    assert outcome(lambda: session.run(None, feed)) == outcome(lambda: function(*inputs))


def locally(x, y):
    with ft.arithmetic(rounding="half_up", overflow="saturate", recipes="standard"):
        large = x * np.array([1, 2, 10**6]) * y
    return [large, large / 3]


def constants(x, y):
    third = ft.Tensor([Fraction(1, 3), 2, -np.inf], x.dtype)
    return [np.maximum(x, third), np.concatenate([x[0], third]), third, x * x.dtype("0.7"), x, x]


METHODS = "sign floor ceil round exp exp2 expm1 sin atan tanh erf sigmoid softplus gelu abs"
RELATIONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne

CASES = {
    "arithmetic": lambda x, y: [x + y, x - y, x * y, x / y, x // y, x % y, x @ y, -x, x**2, x**-1],
    "numbers": lambda x, y: [
        *(x * 0.1, 0.1 - x, x / 3, 1 / y, x + Fraction(1, 3), x * Decimal("1.1"), x // 0.3),
        *(x * np.float32(0.1), x * np.array([1, 2, 3]), x / np.array([1, 2, 7]), x * 0.5),
        *(x << 2, x >> 3, x >> np.arange(3), np.fmod(x, 0.7), x.clip(-0.1, y), abs(x) ** 0.3),
    ],
    "functions": lambda x, y: [
        *(getattr(x, name)() for name in METHODS.split()),
        *(getattr(abs(y) + 1, name)() for name in ("sqrt", "log", "log2", "log10", "log1p")),
    ],
    "comparisons": lambda x, y: [
        *(relation(x, other) for relation in RELATIONS for other in (y, 0.1, 1)),
        *((x > 0) & (y > 0), (x > 0) | True, (x > 0) ^ ~(y > 0), np.minimum(x > 0, y > 0)),
        *(np.where(x > y, x, 0.1), np.isfinite(x), np.any(x, 0), np.isclose(x, y, 0.5)),
    ],
    "integers": lambda x, y: [
        *(n := (x * 9).astype("int8"), n * 100, n // 3, n % 4, n & 5, ~n, n << 2, 1 << abs(n)),
        *(n.sum(), n.astype(x.dtype) / 7, (x > 0).sum(0), (x > 0).cumsum(), (x > 0).prod(1)),
    ],
    "axes": lambda x, y: [
        *(x.sum(), x.sum(()), x.mean(0), x.mean((0, 1), True), x.prod(1), x.min(), x.max(-1)),
        *(x.var(), x.std(0, ddof=1, keepdims=True), x.cumsum(), x.cumprod(1), x.sort(0)),
        *(x.argsort(None), x.argmax(), x.argmin(1, True), x.argmax(keepdims=True)),
    ],
    "moves": lambda x, y: [
        *(x.T, x.reshape(-1), x[1], x[-1, ::-1], x[None, ..., 2:0:-1], x[3:], x[::-2, 0]),
        *(x[[0, 2], [1, 1]], x[np.eye(3, dtype=bool)], x[:0].reshape(3, 0), np.tile(x, 2)),
        *(np.stack([x, y], -1), np.roll(x, 1), np.tril(x), np.broadcast_to(x[0], (2, 3)), *x),
        *(x.replace((0, 1), 0.1), x.replace(np.s_[:, 0], y[0]), x.replace(y[0] > 0, 0.3)),
        ft.Tensor([[x[0, 0], 0.1], [-y[1, 1], 1]], x.dtype),
        ft.ones((3, 3), x.dtype).replace(0, y[0]),
    ],
    "lookups": lambda x, y: [
        *(x[y[0].argmax()], x[:, y[0].argsort()], x[1, y[0].argmin()], np.take(x, y.argmax())),
        ft.arange(9, dtype=x.dtype)[x.argmax()],
    ],
    "operators": lambda x, y: [
        *(ops.relu(x), ops.softmax(x, axis=0), ops.leaky_relu(x), ops.leaky_relu(x, alpha=0.1)),
        *(ops.gemm(x, y, x[0], alpha=0.5, transB=1), ops.concat([x, y], axis=1), ops.max(x, y, 1)),
        *(*ops.split(x, [1, 2]), *ops.top_k(x, 2), ops.reduce_mean(x, [0]), ops.div(x, y)),
        *(ops.layer_normalization(x, y[0], epsilon=1e-3), ops.clip(x, 0, 6), ops.cast(x, "int32")),
        *(np.einsum("ij,kj", x, y), ops.shape(x), ops.conv(x[None], y[None], pads=[1, 0])),
    ],
    "formats": lambda x, y: [
        *(z := x.astype("f4w20"), z * z + 0.3, (z @ z).astype(ft.FP64x64) / 3, ops.cast_like(y, z)),
        *(np.where(z > 0, x, y), z[x[0].argmax()], (z > 0).astype(x.dtype) * y),
    ],
    "constants": constants,
    "local arithmetic": locally,
    "complex": lambda x, y: [z := np.fft.rfft(x), z * (1 + 0.1j), ops.mag(z), np.fft.irfft(z * z)],
}


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("dtype", "preset"), [(F, "nearest"), (ft.FP64x64, "floor"), (ft.FP32x32, "ezkl"), (F, "orion")]
)
def test_the_model_has_the_functions_bits(case, dtype, preset):
    with ft.arithmetic(preset), forced_engine("interpreted"):
        model = ft.record(CASES[case], drawn(0, dtype))
        onnx.checker.check_model(model)
        assert_same_bits(CASES[case], model, *drawn(1, dtype))


def with_inputs(function, case):
    """A call of NumPy's as a function of the tensors in it."""
    examples = []
    with_arrays(lambda array: examples.append(ft.Tensor(array, F)), case)

    def called(*inputs):
        remaining = iter(inputs)
        args, keywords = with_arrays(lambda _: next(remaining), case)
        return results_of(function(*args, **keywords))

    return called, examples


# No range is known for an angle, a spectrum or a cube root.
UNBOUNDED = np.arctan2, np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft


@pytest.mark.parametrize(
    "function", [x for x in FUNCTIONS if x is not np.allclose], ids=lambda x: x.__name__
)
@settings(max_examples=max(settings().max_examples // 8, 1))
@given(data=st.data())
def test_numpys_functions_are_recorded_and_get_true_ranges(function, data):
    called, examples = with_inputs(function, case := FUNCTIONS[function][0](data.draw))
    is_cubic = function is np.linalg.norm and case[0][1] == 3
    with ft.arithmetic("floor"), forced_engine("interpreted"):
        model, others = ft.record(called, examples), [x + 2**-7 for x in examples]
        assert_same_bits(called, model, *others)
        if function in UNBOUNDED or is_cubic or not all(x.size for x in examples):
            return
        session = ft.Session(model)
        for ends in ([examples, examples], [examples, others]):
            names = [info.name for info in session.get_inputs()]
            box = {n: (a.numpy(), b.numpy()) for n, a, b in zip(names, *ends, strict=True)}
            bounds = ft.vectors.prove_bounds(session, box)
            assert not [risk for risk in bounds.risks if risk.kind == "unbounded"]
            for info, result in zip(session.get_outputs(), called(*ends[1]), strict=True):
                if result.size:
                    proved, found = bounds.values[info.name], (result.raw.min(), result.raw.max())
                    assert proved.low <= found[0] and found[1] <= proved.high
                    assert ends[1] is others or (proved.low, proved.high) == found


def test_a_singular_matrix_in_the_box_is_a_risk_and_none_is_not():
    session = ft.Session(ft.record(lambda a: np.linalg.inv(a), ft.eye(3)))
    low, high = np.eye(3) - 0.125, np.eye(3) + 0.125
    assert ft.vectors.prove_bounds(session, {"a": (low, high)}).is_safe
    risks = ft.vectors.prove_bounds(session, {"a": (low - np.eye(3), high)}).risks
    assert risks[0].kind == "zero divisor"


def test_a_hot_model_keeps_the_bits():
    def step(x, y):
        return [np.linalg.solve(x @ x.T * 0.1 + ft.eye(3), y).astype("f8w24") / 3]

    session = ft.Session(ft.record(step, drawn(0)))
    for seed in range(70):
        x, y = drawn(seed)
        assert_identical(*session.run(None, {"x": x.numpy(), "y": y}), *step(x, y))


def test_large_weights_stay_as_the_function_has_them_where_a_model_would_narrow_them():
    generator = np.random.default_rng(0)
    x, weights = (ft.Tensor(generator.normal(size=(rows, 256)), F) for rows in (1, 256))
    with ft.arithmetic("fast"):
        assert_same_bits(lambda x: [x @ weights], ft.record(lambda x: x @ weights, x), -x)


def test_a_comparison_sees_a_masked_softmax_as_the_function_does():
    def likely(x):
        return [ops.softmax(x) > 0.25]

    assert_same_bits(likely, ft.record(likely, ft.ones(2)), ft.Tensor([-np.inf] * 2, F))


def test_what_onnx_can_say_is_plain_onnx():
    def layer(x, y):
        return np.maximum(x[1:, ::-1] @ y.T * 0.5 + 1, 0).mean(0).tanh()

    x, y = drawn(1)
    model = ft.record(layer, drawn(0))
    onnx.checker.check_model(model, full_check=True)
    feed = {"x": x.numpy(), "y": y.numpy()}
    (floats,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    assert np.allclose(layer(x, y), floats, 0, 2**-14)


def test_names_come_from_the_function():
    def names(function, examples, **options):
        graph = ft.record(function, examples, **options).graph
        return [" ".join(info.name for info in infos) for infos in (graph.input, graph.output)]

    x, Pair = ft.ones(2), collections.namedtuple("Pair", "low high")
    assert names(lambda a, *rest: a + 1, [x, x]) == ["a rest_0", "output"]
    assert names(lambda *, add_0: (add_0 + 1, x), {"add_0": x}) == ["add_0", "output_0 output_1"]
    assert names(lambda a: Pair(a - 1, a + 1), x) == ["a", "low high"]
    assert names(lambda a: {"add_0": (a + 1) * 2}, x) == ["a", "add_0"]
    assert names(lambda a: a, x, outputs=["same"]) == ["a", "same"]


def test_an_array_counts_as_it_was_when_it_was_used():
    def changing(x):
        gains = np.array([1, 2])
        y = x * gains
        gains += 1
        return [y * gains]

    assert_same_bits(changing, ft.record(changing, ft.ones(2)), ft.Tensor([3, 4], F))


def test_a_tensor_that_outlives_the_recording_has_the_examples_values():
    kept = []
    ft.record(lambda x: kept.extend([x * 2, repr(x)]) or x, ft.ones(2))
    assert ((kept[0] + 1).tolist(), kept[1]) == ([3, 3], "Tensor(<x>, FP16x16, shape=(2,))")


def branching(x):
    try:
        if x.sum() > 0:
            return x
    except Exception:
        pass
    return -x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branching, r"in branching: cannot record `if x.sum\(\) > 0:`: it branches"),
        (lambda x: max(x[0], x[1]), "it branches"),
        (lambda x: x * (x > 0).all(), "it branches"),
        (lambda x: x * np.allclose(x, 1), "it branches"),
        (lambda x: x * float(x[0]), "it reads values"),
        (lambda x: ft.Tensor(x.numpy() * 2, F), "it reads values"),
        (lambda x: ft.Tensor.from_raw(x.raw, F), "it reads values"),
        (lambda x: x[: x.argmax()], "it reads values"),
        (lambda x: x * np.sum(x > 0), "it hands NumPy values"),
        (lambda x: x[x > 0], "decide the shape"),
        (lambda x: ops.non_zero(x), "decide the shape"),
        (lambda x: ops.top_k(x, x.argmax()[None] + 1), "decide the shape"),
        (lambda x: x.replace(x.argmax(), 0), "only a mask"),
        (lambda x: ops.cast(x, str), "not text"),
        (lambda x: ops.if_(x[0] > 0, then_branch=len, else_branch=len), "cannot hold"),
    ],
)
def test_what_cannot_be_recorded_is_an_error_that_says_where(function, message, tmp_path):
    line = function.__code__.co_firstlineno + 2 * (function is branching)
    with pytest.raises(
        ft.errors.UnsupportedError, match=f"functions.py, line {line}, .*"
    ) as raised:
        ft.record(function, ft.ones(2), tmp_path / "model.onnx")
    assert raised.match(message) and not list(tmp_path.iterdir())
    assert ops.relu(ft.ones(1)).tolist() == [1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda x, dt: x, [ft.ones(1), 0.1]), "'dt' is no Tensor"),
        ((lambda x, y: x, ft.ones(1)), "do not fit the function"),
        ((lambda x: 1, ft.ones(1)), "must return a tensor"),
        ((lambda x: {"x": x + 1}, ft.ones(1)), "no input or other output"),
        ((lambda x: x / 0, ft.ones(1)), "division by zero"),
    ],
)
def test_a_mistake_gets_our_error(arguments, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ft.record(*arguments)


@pytest.mark.parametrize(
    ("attribute", "text", "message"),
    [
        ("operator", "Exactly", "no operator"),
        ("arguments", "{", "do not fit Mul"),
        ("arguments", '{"args": [{"input": 1}, 2], "keywords": {}, "choices": {}}', "no argument"),
        ("arguments", '{"args": [], "keywords": {}, "choices": {}}', "do not fit Mul"),
        (None, "[]", "no formats and arithmetic"),
    ],
)
def test_a_damaged_model_gets_our_error(attribute, text, message):
    model = ft.record(lambda x: x * 0.1, ft.ones(1))
    for entry in model.graph.node[0].attribute:
        entry.s = text.encode() if entry.name == attribute else entry.s
    if attribute is None:
        model.metadata_props[0].value = text
    with pytest.raises(ft.FixtensorError, match=message):
        ft.Session(model).run(None, {"x": [1]})


def test_commands_take_the_models_settings_unless_they_are_given_others(tmp_path, monkeypatch):
    def printed(*options):
        fixtensor("run", "third.onnx", "x.npy", "-o", "y.npz", *options)
        return np.load("y.npz")["output"].tolist()

    monkeypatch.chdir(tmp_path)
    with ft.arithmetic("floor"):
        ft.record(
            lambda x: x * Fraction(2, 3) + ft.ones(1, "f4w8"), ft.ones(1, "f4w8"), "third.onnx"
        )
    np.save("x.npy", [1.0])
    assert printed() == printed("--overflow", "saturate") == [26 / 16]
    assert printed("--arithmetic", "nearest") == printed("--rounding", "half_up") == [27 / 16]
    assert printed("--dtype", "f8w16") == [426 / 256]
    fixtensor("vectors", "third.onnx", "x.npy", "-o", "vectors")
    assert (
        json.loads((tmp_path / "vectors/manifest.json").read_text())["arithmetic"]["rounding"]
        == "floor"
    )
    fixtensor("verify", "vectors")


def mixed(x):
    narrow = (x * 0.3).astype(ft.FP8x23)
    return [narrow + ft.Tensor([1, 2], ft.FP8x23), np.real(np.fft.fft(x)) + ft.ones(2, ft.FP64x64)]


def test_a_named_format_replaces_all_of_its_own():
    model = ft.record(mixed, ft.ones(2))
    first, second = ft.Session(model, ft.FP32x32).run(None, {"x": [10, 20]})
    assert first.dtype is second.dtype is ft.FP32x32
    assert (first.tolist(), second.tolist()) == ([4, 8], [31, -9])


def test_a_complex_result_stays_right_once_the_model_is_planned():
    session = ft.Session(ft.record(np.fft.fft, ft.ones(2)))
    for n in range(70):
        (spectrum,) = session.run(None, {"a": [n, 1]})
        assert spectrum.numpy().tolist() == [n + 1, n - 1]


def test_inspect_compares_our_own_operators_and_its_format_cures_an_overflow():
    def step(a, b):
        return np.linalg.solve(a, b) * 0.1 * b

    feed = {"a": np.array([[2, 0.5], [0.25, 1]]), "b": np.array([9000, 3.3])}
    model = ft.record(step, (ft.eye(2), ft.ones(2)))
    with pytest.raises(ft.errors.RangeError, match="; find a dtype with `fixtensor inspect --tol"):
        ft.Session(model).run(None, feed)
    found = ft.inspect(model, feed, tolerance=0.01).recommended
    (y,) = ft.Session(model, found.formats).run(None, feed)
    assert abs(y.numpy() - step(**feed)).max() == pytest.approx(found.error, abs=1e-8)
    assert 0 < found.error <= 0.01


def test_inspect_takes_complex_results_for_numbers():
    report = ft.inspect(ft.record(lambda x: np.fft.fft(x * 0.1), ft.ones(1)), {"x": [1]})
    assert report.main.error == pytest.approx(6554 / 2**16 - 0.1)


@pytest.mark.parametrize("ddof", [0, 1])
def test_a_standard_deviation_is_proved_safe(ddof):
    session = ft.Session(ft.record(lambda x: np.std(x, ddof=ddof), ft.ones(4)))
    assert ft.vectors.prove_bounds(session, (-1, 1)).is_safe
