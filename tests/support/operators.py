"""Table-driven property tests of operators against a float oracle.

A test file lists rows and makes one test of them:

    def gemm(draw):
        n, k, m = (draw(sizes()) for _ in range(3))
        return Case(draw(reals((n, k))), Weights(draw(reals((k, m)))), alpha=draw(st.floats(-2, 2)))

    test_against_floats = table(
        Row("Relu", lambda draw: Case(draw(reals())), units=0),
        Row("Gemm", gemm, units=0.5),
        Row("Softmax", softmax, units=0.6, opset=11, oracle=onnx_runtime),
        Row("linear", linear, units=0.5, domain="orion", oracle=lambda x, w, b: w @ x + b),
    )

Each example draws a format and a Case, rounds the case's float inputs to the format, runs a
one-node model in a Session, and gives the oracle the same rounded inputs. Floats must agree within
the row's tolerance; shapes, integers, truth values and strings exactly. If the oracle's result is
beyond the format's range, the session must raise an overflow error. FP8x23 ends at 512.

tests/ops/test_coverage.py requires a row for each registered definition, so an operator that is
registered at two opsets needs two rows. It finds every test file that imports this module.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import onnx
import pytest
from hypothesis import given, note
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import fixtensor as ft
import fixtensor.ops
from fixtensor.ops.registry import ML_DOMAIN, ORION_DOMAIN, find_operator
from support.models import make_model

FORMATS = (ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.FP64x64, ft.FP16x16W, ft.FP8x23W)

# What an oracle's own rounding may add, as a share of max(1, |expected|).
NOISE = {np.dtype(np.float64): 1e-12, np.dtype(np.float32): 2e-5}

RUNTIME_OPSET = 25  # ONNX Runtime lags behind the standard

# The registered definitions that the tables made so far have a row for.
covered = set()


@dataclass
class Weights:
    """An input that is a constant of the model, and is rounded to the format."""

    array: Any


class Parameter(Weights):
    """An input that is a constant of the model, and enters unrounded."""


class Case:
    """A node's inputs, attributes and number of outputs.

    An input is an array, a list of arrays for a sequence, `Weights`, a `Parameter`, or None if it
    is left out. An attribute that is None is left out; an array becomes a tensor attribute.
    """

    def __init__(self, *inputs, outputs=1, **attributes):
        self.inputs, self.outputs = inputs, outputs
        self.attributes = {name: value for name, value in attributes.items() if value is not None}

    def __repr__(self):
        return f"Case(*{self.inputs}, outputs={self.outputs}, **{self.attributes})"


def reference(row, case):
    """onnx.reference, in float64."""
    model, feeds = one_node_model(row, case)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def onnx_runtime(row, case):
    """ONNX Runtime, in float32, since it has few kernels for float64."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model, feeds = one_node_model(row, _with_floats(case, lambda array, _: array.astype("f4")))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, feeds)


@dataclass
class Row:
    name: str
    cases: Any
    """A strategy of Cases, or a function that takes hypothesis's `draw` and returns a Case."""
    _: KW_ONLY
    units: float | Callable[[Case], Any]
    """The error that the contract allows, in units of the last place: 0 if exact, 0.5 if rounded
    once. A function gets the rounded Case, and returns a number or an array."""
    opset: int | None = None
    """By default the newest in which the operator changed, of those that the oracle knows."""
    domain: str = ""
    """Operators of the domain "orion" are called directly, and need a function as oracle."""
    oracle: Callable[..., Any] = reference
    """`reference`, `onnx_runtime`, or a NumPy function of the inputs and attributes, which returns
    a tuple if there are several outputs."""
    noise: float | None = None
    """Replaces NOISE, for an oracle that rounds to float32 within or is ill-conditioned."""
    formats: tuple = FORMATS
    label: str = ""
    """Tells apart the rows of one operator."""

    def __post_init__(self):
        if self.opset is None and not onnx.defs.has(self.name, self.domain):
            self.opset = 1
        elif self.opset is None:
            newest = (
                RUNTIME_OPSET if self.oracle is onnx_runtime else onnx.defs.onnx_opset_version()
            )
            self.opset = onnx.defs.get_schema(self.name, newest, self.domain).since_version

    def __str__(self):
        return "-".join(filter(None, (self.name, str(self.opset), self.label)))


def table(*rows):
    """The test of these rows; give it a name that starts with `test_`."""
    covered.update(find_operator(row.domain, row.name, row.opset) for row in rows)

    @pytest.mark.parametrize("row", rows, ids=str)
    @given(data=st.data())
    def test(row, data):
        dtype = data.draw(st.sampled_from(row.formats), label="format")
        is_strategy = isinstance(row.cases, st.SearchStrategy)
        case = data.draw(row.cases) if is_strategy else row.cases(data.draw)
        note(repr(case))
        check(row, case, dtype)

    return test


def check(row, case, dtype):
    """Compare one case with the row's oracle."""

    def on_grid(array, is_parameter):
        one = 2.0**dtype.frac_bits
        return array if is_parameter else np.asarray(np.rint(array.astype(np.float64) * one) / one)

    case = _with_floats(case, on_grid)
    expected = _expected(row, case)
    limit = 2.0 ** (dtype.magnitude_bits - dtype.frac_bits)
    if _largest(expected) >= limit:
        with pytest.raises(OverflowError):
            run(row, case, dtype)
        return
    units = row.units(case) if callable(row.units) else row.units
    actual = run(row, case, dtype)
    _compare(actual, expected[: len(actual)], dtype, units, row.noise)


def run(row, case, dtype):
    """fixtensor's outputs, as a list."""
    if row.domain != ORION_DOMAIN:
        model, feeds = one_node_model(row, case)
        return ft.Session(model, dtype=dtype).run(None, feeds)

    def tensor(array):
        return ft.Tensor(array, dtype if array.dtype.kind == "f" else None)

    inputs = [_mapped(tensor, _plain(value)) for value in case.inputs]
    function = find_operator(row.domain, row.name, row.opset).function
    return _listed(function(*inputs, **_attributes(case)))


def one_node_model(row, case):
    """The model and its feeds."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(case.inputs)]
    given_inputs = {name: value for name, value in zip(names, case.inputs, strict=True) if name}
    constants = {k: v.array for k, v in given_inputs.items() if isinstance(v, Weights)}
    feeds = {k: _mapped(np.asarray, v) for k, v in given_inputs.items() if k not in constants}
    while names and not names[-1]:
        names.pop()
    outputs = [f"y{i}" for i in range(case.outputs)]
    node = helper.make_node(row.name, names, outputs, domain=row.domain)
    for name, value in case.attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        kind = onnx.defs.get_schema(row.name, row.opset, row.domain).attributes[name].type
        is_empty = isinstance(value, list | tuple) and not value
        node.attribute.append(
            helper.make_attribute(name, value, attr_type=int(kind) if is_empty else None)
        )
    inputs = [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()]
    opset = {"ml_opset" if row.domain == ML_DOMAIN else "opset": row.opset}
    return make_model([node], inputs, outputs, constants, **opset), feeds


def _type_of(value):
    if isinstance(value, list):
        dtype = value[0].dtype if value else np.dtype(np.float64)
        item = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), None)
        return helper.make_sequence_type_proto(item)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _plain(value):
    return value.array if isinstance(value, Weights) else value


def _listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def _mapped(function, value):
    if isinstance(value, list):
        return [_mapped(function, item) for item in value]
    return None if value is None else function(np.asarray(value))


def _with_floats(case, change):
    def changed(value):
        is_parameter = isinstance(value, Parameter)
        arrays = _mapped(
            lambda array: change(array, is_parameter) if array.dtype.kind == "f" else array,
            _plain(value),
        )
        return type(value)(arrays) if isinstance(value, Weights) else arrays

    return Case(*map(changed, case.inputs), outputs=case.outputs, **case.attributes)


def _attributes(case):
    """The attributes as a model holds them: floats are float32."""

    def held(value):
        if isinstance(value, list | tuple):
            return [held(item) for item in value]
        return float(np.float32(value)) if isinstance(value, float) else value

    return {name: held(value) for name, value in case.attributes.items()}


def _expected(row, case):
    if row.oracle in (reference, onnx_runtime):
        return row.oracle(row, case)
    return _listed(row.oracle(*map(_plain, case.inputs), **_attributes(case)))


def _largest(value):
    if isinstance(value, list):
        return max(map(_largest, value), default=0)
    array = np.asarray(value)
    return np.abs(array[np.isfinite(array)]).max(initial=0) if array.dtype.kind == "f" else 0


def _compare(actual, expected, dtype, units, noise):
    if isinstance(actual, dict):
        assert list(actual) == list(expected)
        actual, expected = [ft.Tensor(item) for item in actual.values()], list(expected.values())
    if isinstance(actual, list):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            _compare(got, wanted, dtype, units, noise)
        return
    if actual is None:
        assert expected is None
        return
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        assert expected.dtype.kind in "OU" or actual.dtype == expected.dtype
        assert actual.tolist() == expected.tolist()
        return
    assert actual.dtype is dtype
    noise = NOISE[expected.dtype] if noise is None else noise
    got, wanted = actual.numpy(), expected.astype(np.float64)
    allowed = units * 2.0**-dtype.frac_bits + noise * np.fmax(1, np.abs(wanted))
    with np.errstate(invalid="ignore"):
        is_close = np.isfinite(wanted) & (np.abs(got - wanted) <= allowed)
    is_close |= (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    assert is_close.all(), f"{got[~is_close]} should be {wanted[~is_close]}, within {units} units"


# Strategies


def sizes(low=1, high=4):
    return st.integers(low, high)


def shapes(min_dims=0, max_dims=3, min_side=0, max_side=4):
    """By default 0-d and empty ones too."""
    return array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side)


def broadcastable(count=2, min_side=0):
    """That many shapes that broadcast together."""
    drawn = mutually_broadcastable_shapes(
        num_shapes=count, max_dims=3, min_side=min_side, max_side=3
    )
    return drawn.map(lambda result: result.input_shapes)


def axes_of(rank):
    return st.integers(-rank, rank - 1)


@st.composite
def _generators(draw, shape):
    shape = shapes() if shape is None else shape
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    return np.random.default_rng(draw(st.integers(0, 2**16))), shape


@st.composite
def reals(draw, shape=None, low=-4.0, high=4.0):
    """float64 arrays in [low, high]. Some values are multiples of a half, so ties and zeros occur.

    `shape` is a tuple or a strategy, by default `shapes()`.
    """
    generator, shape = draw(_generators(shape))
    values = generator.uniform(low, high, shape)
    halves = np.clip(np.rint(2 * values) / 2, low, high)
    return np.where(generator.random(shape) < draw(st.sampled_from([0.2, 0, 1])), halves, values)


@st.composite
def integers(draw, shape=None, low=None, high=None, dtype=np.int64):
    """Arrays in [low, high], by default the whole range of the type."""
    generator, shape = draw(_generators(shape))
    low = np.iinfo(dtype).min if low is None else low
    high = np.iinfo(dtype).max if high is None else high
    return np.asarray(generator.integers(low, high, shape, dtype, endpoint=True))


def booleans(shape=None):
    return integers(shape, 0, 1).map(lambda array: array.astype(bool))


def elements(shape=None):
    """Arrays of any kind, for operators that only move their elements."""
    return reals(shape) | reals(shape, -500, 500) | integers(shape) | booleans(shape)


@st.composite
def some_axes(draw, rank, min_size=0, max_size=None):
    """Different axes in any order, some counted from the back."""
    count = draw(sizes(min_size, rank if max_size is None else max_size))
    chosen = draw(st.permutations(range(rank)))[:count]
    return [axis - rank * draw(st.integers(0, 1)) for axis in chosen]


def ints(values):
    return np.array(values, np.int64)
