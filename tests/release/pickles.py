"""Objects that users may have pickled, each with a use whose result is pinned.

The working folder must hold the release's files.
"""

import contextlib
import dataclasses
import itertools
import json
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import fixtensor as ft
from release import models, runs
from release.runs import plain
from support.decoder import tiny_decoder, write_chat_model

MODEL = models.parsed(
    """(float[N, 2] x) => (float[N, 2] y)
    <float[2, 2] w = {0.3, -1.7, 1e-9, 0.9}, float[2] b = {0.1, -0.2}, float epsilon = {1e-3}> {
        [dense] h = Gemm(x, w, b)  r = LeakyRelu(h)  t = Tanh(r)
        m = ReduceMean<axes = [-1]>(t)  d = Sub(t, m)  s = Mul(d, d)  v = ReduceMean<axes = [-1]>(s)
        p = Add(v, epsilon)  q = Sqrt(p)  y = Div(d, q)
    }""",
    opset=17,
)
# The first release fused the Gelu of this model, and had no pattern for its L2 normalisation.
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
    return ft.inspect(MODEL, FEED, dtype=ft.FP16x16, tolerance=1e-3)


def folder():
    return ft.vectors.VectorFolder("suite")


def comparison():
    with tempfile.TemporaryDirectory() as scratch:
        witness = Path(scratch, "witness.json")
        witness.write_text(json.dumps({"y": [1, 2]}))
        return ft.vectors.diff_witness("suite", witness, case="0")


def _verdicts():
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "case_0.json").write_text(json.dumps({"y": [1, 2]}))
        return ft.vectors.diff_witnesses("suite", scratch)


def bounds():
    return ft.vectors.prove_bounds(ft.Session(MODEL, "f12w14"), (-4, 4), field="goldilocks")


def generation():
    """Three tokens into its text, with their keys and values in its cache."""
    decoder = ft.Session(tiny_decoder(), ft.FP16x16)
    begun = ft.generate(decoder, [3, 1], max_tokens=8, temperature=2, top_k=9, top_p=0.95, seed=5)
    assert len(list(itertools.islice(begun, 3))) == 3
    return begun


def _chat():
    with tempfile.TemporaryDirectory() as scratch:
        model = ft.Session(write_chat_model(scratch), ft.FP16x16)
        messages = [{"role": "user", "content": "cab"}]
        begun = ft.generate(model, messages, max_tokens=9, temperature=4, stop="gg", seed=2)
    next(begun)
    return begun, begun.transcript


def _use_chat(loaded):
    begun, transcript = loaded
    return ["".join(begun.pieces()), begun.finish_reason, transcript.text, transcript.tokenizer]


def receipt():
    return ft.receipts.run(session(), FEED)[1]


def shaped(held):
    """As `plain`, with the shapes, which nested lists do not show of an empty tensor."""
    tensors = held.values() if isinstance(held, dict) else [held]
    return [plain(held), [list(tensor.shape) for tensor in tensors]]


def _opened_folder():
    opened = folder()
    assert opened.session and opened.parameters is not None
    return opened


def tensors():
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
    settings = _attributes("fuse cases comment")(loaded.manifest)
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
    presets = [ft.Session(MODEL, CUSTOM, name) for name in ("nearest", "floor", "ezkl", "orion")]
    return [*(preset.arithmetic for preset in presets), ft.Arithmetic(overflow="saturate")]


def _busy_session():
    busy = session()
    for _ in range(1100):
        busy.run(None, FEED)
    return busy


def _busy_tensors():
    """Those that compiled code has made or used. They repeat, so that their pickle packs well."""
    block = models.seeded("busy", (8, 8), 0.25)
    weights, feed = np.tile(block, (32, 32)), {"x": np.tile(block, (8, 32))}
    text = "(float[N, 256] x) => (y, z) { h = MatMul(x, w)  y = Relu(h)  z = Greater(h, x) }"
    busy = ft.Session(models.parsed(text, {"w": weights}), ft.FP16x16)
    for _ in range(20):
        outputs = busy.run(None, feed)
    wide = ft.Tensor(feed["x"], ft.FP32x32)
    return [*outputs, busy.trace(feed).nodes[0].inputs["w"], (wide * wide).T]


def _traces():
    """In the first, one part of a hint has been read. The other has a sequence and wide hints."""
    read = ft.Session(MODEL, ft.FP16x16, fuse=["layer_norm"]).trace(FEED)
    assert read.nodes[0].hints[0].values["quotient"].size
    text = "(float[N, 2] x) => (y) { s = Softmax(x)  y = SplitToSequence(s) }"
    return [read, ft.Session(models.parsed(text), ft.FP64x64).trace(FEED)]


def _inner_hints(trace):
    hints = [hint for node in trace.nodes for hint in node.inner_hints.items()]
    return [[name, h.kind, {part: x.tolist() for part, x in h.values.items()}] for name, h in hints]


def _all_bounds():
    asked = bounds()
    assert asked.narrowest_format
    return [bounds(), asked]


def _use_bounds(loaded):
    return [
        _attributes("is_safe shapes field")(loaded),
        loaded.narrowest_format.frac_bits,
        {name: _attributes("low high scale")(span) for name, span in loaded.values.items()},
        *map(_attributes("name value_bits accumulator_bits"), loaded.nodes),
        *map(_attributes("place kind reason"), loaded.risks),
    ]


def _circuit():
    model = models.parsed("(float[1, 2] x) => (float[1, 2] y) { y = Mul(x, x) }")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        return ft.vectors.write_circuit(ft.Session(model, ft.FP16x16), (0, 1), "square")


def _use_generation(loaded):
    rest = list(loaded)
    ft.receipts.verify(ft.receipts.of_generation(loaded), tiny_decoder())
    return [list(loaded.prompt), list(loaded.tokens), rest]


def _use_cut(loaded):
    with tempfile.TemporaryDirectory() as scratch:
        count = ft.vectors.export(*loaded, Path(scratch, "node"))
        node = json.loads(Path(scratch, "node", "manifest.json").read_text())["node"]
        return [count, ft.vectors.verify(Path(scratch, "node")), node["name"], node["result"]]


def _use_context(loaded):
    with loaded as chosen:
        return _choices(chosen)


def _limits():
    with ft.limits(elements=1000) as chosen:
        return chosen


# How each is made, and how it is used.
SAMPLES = {
    "formats": (lambda: [*FORMATS, ft.Complex64], _each(lambda dtype: repr(dtype(0.1)))),
    "scalars": (
        lambda: [x for dtype in FORMATS for x in (dtype("-0.3"), dtype.MAX, dtype.INF, dtype.NAN)],
        _each(lambda x: [repr(x), x.raw, x < 1]),
    ),
    "complex": (lambda: ft.Complex64(1.5 - 0.1j), lambda z: [repr(z), repr(z * z)]),
    "tensors": (tensors, _each(_use_tensor)),
    "operands": (
        lambda: [ft.Tensor([[1.5, -0.3], [9, 0]], dtype).exp() / 1000 for dtype in FORMATS[1:]],
        _each(lambda x: plain((x @ x - x).tanh())),
    ),
    "arithmetics": (_arithmetics, _each(lambda loaded: [_choices(loaded), _halved(loaded)])),
    "session": (session, _use_session),
    "fused_session": (lambda: ft.Session(MODEL, CUSTOM, fuse=True), _use_session),
    "partly_fused_session": (
        lambda: ft.Session(PARTLY_FUSED, ft.FP16x16, fuse=True),
        lambda loaded: plain(loaded.run(None, FEED)),
    ),
    "backend": (
        lambda: ft.backend.prepare(MODEL, dtype=ft.FP16x16),
        lambda loaded: loaded.run(FEED)[0].tolist(),
    ),
    "value_info": (lambda: session().get_inputs(), _each(_attributes("name type shape"))),
    "trace": (lambda: session().trace(FEED), _use_trace),
    "errors": (_errors, _each(lambda error: f"{runs.builtin_kinds(error)}: {error}")),
    "matrix_error": (lambda: ft.errors.LinAlgError("m"), runs.builtin_kinds),
    "proof_error": (lambda: ft.errors.InvalidProofError("p"), runs.builtin_kinds),
    "report": (report, _use_report),
    "field": (lambda: ft.vectors.prime_field("bn254"), lambda f: [f.name, f.encode(-17)]),
    "folders": (lambda: [folder(), _opened_folder()], _each(_use_folder)),
    "cases": (_cases, _each(_use_case)),
    "suite": (
        lambda: ft.vectors.lookup_table("Tanh", 0, 0.001, step=16, dtype=ft.FP16x16),
        lambda suite: [suite.session.fuse, *map(_use_case, suite.cases)],
    ),
    "widths": (
        lambda: ft.vectors.node_widths(session(), FEED),
        _each(_attributes("name op_type value_bits accumulator_bits")),
    ),
    "comparison": (comparison, lambda loaded: loaded.difference.found),
    "verdicts": (_verdicts, lambda loaded: [loaded.passed, str(loaded)]),
    "busy_session": (_busy_session, _use_session),
    "busy_tensors": (_busy_tensors, _each(lambda x: ft.vectors.digest({"x": x}))),
    "named_patterns": (
        lambda: ft.Session(PARTLY_FUSED, CUSTOM, fuse=["l2_norm"]),
        lambda loaded: [list(loaded.patterns), plain(loaded.run(None, FEED))],
    ),
    "inner_hints": (_traces, _each(lambda trace: [_use_trace(trace), _inner_hints(trace)])),
    "report_sources": (report, lambda loaded: _attributes("sources float_spread")(loaded)),
    "bounds": (_all_bounds, _each(_use_bounds)),
    "circuit": (_circuit, _attributes("constraints")),
    "generation": (generation, _use_generation),
    "chat": (_chat, _use_chat),
    "receipts": (
        lambda: [receipt(), ft.receipts.of_generation(generation())],
        _each(lambda loaded: [loaded.root, loaded.document]),
    ),
    "cut_node": (lambda: ft.receipts.cut_node(session(), FEED, "dense"), _use_cut),
    "node_folder": (
        lambda: ft.vectors.VectorFolder("node-mixed-tree"),
        lambda loaded: list(map(_use_case, loaded)),
    ),
    "context": (lambda: ft.arithmetic("floor", overflow="saturate"), _use_context),
    "limits": (_limits, _attributes("elements iterations nesting constraints table_rows")),
}
