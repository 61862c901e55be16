"""Objects that users may have pickled, each with a use whose result is pinned.

The working folder must hold the release's vector folders.
"""

import dataclasses
import json
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import fixtensor as ft
from release import models, runs
from release.runs import plain

MODEL = models.parsed(
    """(float[N, 2] x) => (float[N, 2] y)
    <float[2, 2] w = {0.3, -1.7, 1e-9, 0.9}, float[2] b = {0.1, -0.2}, float epsilon = {1e-3}> {
        [dense] h = Gemm(x, w, b)  r = LeakyRelu(h)  t = Tanh(r)
        m = ReduceMean<axes = [-1]>(t)  d = Sub(t, m)  s = Mul(d, d)  v = ReduceMean<axes = [-1]>(s)
        p = Add(v, epsilon)  q = Sqrt(p)  y = Div(d, q)
    }""",
    opset=17,
)
# Version 0.1.0 fused the Gelu of this model, and had no pattern for its L2 normalisation.
PARTLY_FUSED = models.parsed(
    """(float[N, 2] x) => (float[N, 2] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        a = Div(x, root)  e = Erf(a)  s = Add(e, one)  p = Mul(x, s)  g = Mul(p, half)
        n = ReduceL2<axes = [-1]>(g)  y = Div(g, n)
    }""",
    opset=17,
)
FEED = {"x": models.seeded("pickles", (2, 2), 2)}
CUSTOM = ft.fixed_format(12, 30)
FORMATS = [ft.FP8x23, ft.FP16x16, ft.FP32x32, ft.FP8x23W, ft.FP16x16W, ft.FP64x64, CUSTOM]


def session():
    return ft.Session(MODEL, ft.FP16x16, ft.Arithmetic(rounding="floor", gemm_bias="wide"))


def report():
    return ft.inspect(MODEL, FEED, tolerance=1e-3)


def folder():
    return ft.vectors.VectorFolder("suite")


def comparison():
    with tempfile.TemporaryDirectory() as scratch:
        witness = Path(scratch, "witness.json")
        witness.write_text(json.dumps({"y": [1, 2]}))
        return ft.vectors.diff_witness("suite", witness, case="0")


def _opened_folder():
    opened = folder()
    assert opened.session and opened.parameters is not None
    return opened


def _tensors():
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    narrow = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
    return [
        *(ft.Tensor([[1.5, -0.3], [100, 0]], dtype) for dtype in FORMATS),
        *(ft.Tensor([dtype.MAX, -dtype.INF, dtype.NAN], dtype) for dtype in FORMATS),
        *(ft.Tensor([0, 1], np.dtype(dtype)) for dtype in integers + narrow),
        ft.Tensor([2**64 - 1], np.uint64),
        ft.Tensor([[1, 2, 3], [4, 5, -6]], ft.FP64x64).T[::2],
        ft.Tensor(0.25, ft.FP16x16),
        ft.Tensor(np.zeros((0, 3)), ft.FP32x32),
        ft.Tensor([1 + 2j, -0.1j], ft.Complex64),
        ft.Tensor([True, False], bool),
        ft.Tensor(["a", "é"], str),
    ]


def _errors():
    found = [runs.failure(name) for name in ("product", "root", "division", "index")]
    found += [runs.failure("shape of an input"), ft.FixtensorWarning("w"), ft.FixtensorError("e")]
    x = ft.Tensor([1, 2], ft.FP16x16)
    for call in (
        lambda: x + x.astype(ft.FP8x23),
        lambda: ft.ops.concat(x, x, axis=3),
        lambda: x.sum(axis=3),
        lambda: ft.ops.constant_of_shape([2**40], 0.5, fixed=ft.FP16x16),
        lambda: ft.Session("absent.onnx"),
        lambda: ft.vectors.operator_suite("TreeEnsembleRegressor"),
    ):
        try:
            call()
        except ft.FixtensorError as error:
            found.append(error)
    return [*found, ft.vectors.MismatchError("m")]


def _each(use):
    return lambda values: list(map(use, values))


def _attributes(names):
    return lambda value: [repr(getattr(value, name)) for name in names.split()]


def _halved(arithmetic):
    with ft.arithmetic(arithmetic):
        return plain(ft.Tensor.from_raw([-3, -1, 1, 3], ft.FP16x16) / 2)


_choices = _attributes(
    "conversion rounding overflow products gemm_bias conv_bias parameters inputs recipes"
)


def _use_tensor(tensor):
    doubled = ft.ops.concat(tensor.reshape(-1), tensor.reshape(-1), axis=0)
    return [repr(tensor), repr(doubled), tensor.identical(tensor.T.T)]


def _use_session(loaded):
    return [loaded.fuse, _choices(loaded.arithmetic), plain(loaded.run(None, FEED))]


def _use_node(node):
    hints = [[h.kind, {part: x.tolist() for part, x in h.values.items()}] for h in node.hints]
    values = plain([dict(node.inputs), dict(node.outputs)])
    return [node.name, node.op_type, values, hints, node.accumulator_bits]


def _use_trace(trace):
    return [plain([dict(trace.inputs), dict(trace.outputs)]), *map(_use_node, trace.nodes)]


def _use_case(case):
    values = plain([dict(case.inputs), dict(case.outputs or {})])
    nodes = list(map(_use_node, case.trace or ()))
    return [case.id, case.comment, list(case.flags), case.reject, values, nodes]


def _use_folder(loaded):
    settings = _attributes("fuse cases comment model_sha256")(loaded.manifest)
    dtype = _attributes("name frac_bits magnitude_bits")(loaded.manifest.dtype)
    case = list(loaded)[5]
    outputs = plain(loaded.session.run(None, case.inputs))
    return [len(loaded), settings, dtype, loaded.manifest.field.prime, _use_case(case), outputs]


def _use_report(loaded):
    main = loaded.main
    return [
        _attributes("samples tolerance")(loaded),
        _attributes("dtype runs error top1 bits_left")(main),
        *map(_attributes("name op_type low high bits_used error fault"), main.nodes),
        *map(_attributes("name size zeroed"), main.weights),
        json.loads(loaded.to_json())["recommended"],
    ]


def _cases():
    trace = session().trace(FEED)
    valid = ft.vectors.Case(trace.inputs, trace.outputs, "a", "b", ["c"], trace=trace.nodes[:1])
    return [valid, dataclasses.replace(valid, outputs=None, trace=None, reject="overflow")]


def _arithmetics():
    presets = [ft.Session(MODEL, arithmetic=name) for name in ("nearest", "floor", "ezkl", "orion")]
    return [*(preset.arithmetic for preset in presets), ft.Arithmetic(overflow="saturate")]


# How each is made, and how it is used.
SAMPLES = {
    "formats": (lambda: [*FORMATS, ft.Complex64], _each(lambda dtype: repr(dtype(0.1)))),
    "scalars": (
        lambda: [x for dtype in FORMATS for x in (dtype("-0.3"), dtype.MAX, dtype.INF, dtype.NAN)],
        _each(lambda x: [repr(x), x.raw, x < 1]),
    ),
    "complex": (lambda: ft.Complex64(1.5 - 0.1j), lambda z: [repr(z), repr(z * z)]),
    "tensors": (_tensors, _each(_use_tensor)),
    "operands": (
        lambda: [ft.Tensor([[1.5, -0.3], [9, 0]], dtype).exp() / 1000 for dtype in FORMATS[1:]],
        _each(lambda x: plain((x @ x - x).tanh())),
    ),
    "arithmetics": (_arithmetics, _each(lambda loaded: [_choices(loaded), _halved(loaded)])),
    "session": (session, _use_session),
    "fused_session": (lambda: ft.Session(MODEL, CUSTOM, fuse=True), _use_session),
    "partly_fused_session": (
        lambda: ft.Session(PARTLY_FUSED, fuse=True),
        lambda loaded: plain(loaded.run(None, FEED)),
    ),
    "backend": (lambda: ft.backend.prepare(MODEL), lambda loaded: loaded.run(FEED)[0].tolist()),
    "value_info": (lambda: session().get_inputs(), _each(_attributes("name type shape"))),
    "trace": (lambda: session().trace(FEED), _use_trace),
    "errors": (_errors, _each(runs.described)),
    "report": (report, _use_report),
    "field": (lambda: ft.vectors.prime_field("bn254"), lambda f: [f.name, f.encode(-17)]),
    "folders": (lambda: [folder(), _opened_folder()], _each(_use_folder)),
    "cases": (_cases, _each(_use_case)),
    "suite": (
        lambda: ft.vectors.lookup_table("Tanh", 0, 0.001, step=16),
        lambda suite: [suite.session.fuse, *map(_use_case, suite.cases)],
    ),
    "widths": (
        lambda: ft.vectors.node_widths(session(), FEED),
        _each(_attributes("name op_type value_bits accumulator_bits")),
    ),
    "comparison": (comparison, lambda loaded: [str(loaded), loaded.difference.found]),
}
