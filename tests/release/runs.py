"""Runs whose digests are pinned, and runs whose kinds of error are. Each is named by a string."""

import builtins
import hashlib
import json
import warnings

import numpy as np

import fixtensor as ft
from release import models
from support.cli import DIGITS, SAMPLES
from support.shared import SHARED

_FORMATS = [f"{name} nearest" for name in ("FP16x16", "FP8x23", "FP32x32", "FP64x64", "f12w30")]
_ARITHMETICS = ["FP16x16 floor", "FP16x16 ezkl", "FP16x16 orion", "FP32x32 floor"]
_ARITHMETICS += ["FP16x16 jstprove", "FP16x16 circomlib-ml"]
_OWN_MODELS = {
    "digits": lambda: (DIGITS, {"image": np.load(SAMPLES)}),
    "mlp": models.mlp,
    "cnn": models.cnn,
    "transformer": models.transformer,
}


def digest_runs():
    own = [f"{model} {how}" for model in _OWN_MODELS for how in _FORMATS + _ARITHMETICS]
    shared = [
        f"shared/{path.stem} {how}"
        for path in sorted((SHARED / "models").glob("*.onnx"))
        for how in ("FP16x16 nearest", "FP32x32 floor")
    ]
    fused = ["transformer FP16x16 nearest fuse", "transformer FP8x23 floor fuse"]
    return [*own, *fused, *shared]


def digest(run):
    """The SHA-256 of the outputs of "MODEL FORMAT ARITHMETIC [fuse]", or else its error's kinds."""
    name, dtype, arithmetic, *fuse = run.split()
    model, feed = _OWN_MODELS[name]() if name in _OWN_MODELS else _shared(name)
    try:
        with warnings.catch_warnings(action="ignore", category=ft.FixtensorWarning):
            patterns = ["layer_norm", "gelu"] if fuse else False
            outputs = ft.Session(model, dtype, arithmetic, fuse=patterns).run(None, feed)
    except ArithmeticError as error:
        return builtin_kinds(error)
    return hashlib.sha256(json.dumps(plain(outputs)).encode()).hexdigest()


def _shared(name):
    stem = SHARED / "models" / name.removeprefix("shared/")
    with np.load(f"{stem}.input.npz") as arrays:
        return f"{stem}.onnx", dict(arrays)


def plain(value):
    """Tensors, and lists and maps of them, as JSON values that keep every bit."""
    if isinstance(value, ft.Tensor):
        return [getattr(value.dtype, "__name__", str(value.dtype)), value.raw.tolist()]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else repr(value)


def builtin_kinds(error):
    """The built-in classes by which a program can catch the error."""
    assert isinstance(error, ft.FixtensorError | ft.FixtensorWarning)
    kinds = [kind.__name__ for kind in type(error).__mro__[:-3] if kind in vars(builtins).values()]
    return ", ".join(sorted(kinds))


_NORM = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean<axes = [-1]>(s)
    e = Constant<value_float = 1e-12>() p = Add(v, e) r = Sqrt(p) y = Div(d, r)"""
_BRANCH = """c = Constant<value = bool {1}>()
    [choice] y = If<then_branch = a () => (t) { [inner] t = Log(x) },
                    else_branch = b () => (u) { u = Neg(x) }>(c)"""
_LOOP = """n = Constant<value_int = 9>()
    [repeat] y = Loop<body = b (i, c, s) => (k, t) { k = Identity(c) t = Mul(s, s) }>(n, "", x)"""
_DENSE = """w = Constant<value = float[2, 2] {200, 1, 300, -400}>()
    [dense] h = Gemm(x, w) [relu] y = Relu(h)"""

# The nodes, the input x, and the session's format and arithmetic unless FP16x16 will do.
FAILURES = {
    "product": ("y = Mul(x, x)", [[3, 300], [-400, 1]]),
    "sum": ("y = Add(x, x)", [[1, -300]], "FP8x23"),
    "chain": ("a = Mul(x, x) b = Sub(a, x) c = Mul(b, b) y = Relu(c)", [[2, 20, -30]]),
    "hidden overflow": ("a = Mul(x, x) b = Neg(a) y = Relu(b)", [[2, 300]]),
    "dense layer": (_DENSE, [[1, 2], [1, 200]]),
    "reduction": ("y = ReduceSum(x)", [[60000, 60000]]),
    "function": ("y = Exp(x)", [[1, 12, 3]]),
    "widest format": ("y = Mul(x, x)", [[2.0**40]], "FP64x64"),
    "input": ("y = Relu(x)", [[1, 70000]]),
    "weight": ("w = Constant<value_float = 600.0>() y = Mul(x, w)", [[1]], "FP8x23"),
    "logarithm": ("y = Log(x)", [[1, 0, -1]]),
    "root": ("y = Sqrt(x)", [[4, -0.25]]),
    "infinity": ("y = Sub(x, x)", [[1, np.inf]]),
    "not a number": ("y = Tanh(x)", [[1, np.nan]]),
    "division": ("y = Div(x, x)", [[1, 0]]),
    "integer division": ("i = Cast<to = 7>(x) y = Div(i, i)", [[1, 0]]),
    "cast": ("y = Cast<to = 3>(x)", [[1, 200]]),
    "panic": ("y = Sigmoid(x)", [[1, -12]], "FP16x16", "orion"),
    "shapes of a product": ("y = MatMul(x, x)", [[1, 2]]),
    "shapes of a sum": ("z = Concat<axis = 1>(x, x) y = Add(x, z)", [[1, 2]]),
    "shape of an input": ("y = Relu(x)", [1, 2]),
    "index": ("i = Constant<value_int = 5>() y = Gather(x, i)", [[1, 2]]),
    "branch": (_BRANCH, [[1, -1]]),
    "loop": (_LOOP, [[1, 3]]),
    "normalisation": (_NORM, [[300, -300]]),
}


def failure(name):
    nodes, x, *arguments = FAILURES[name]
    model = models.parsed(f"(float[N, M] x) => (y) {{ {nodes} }}", opset=17)
    try:
        ft.Session(model, *arguments or ["FP16x16"]).run(None, {"x": np.array(x, np.float64)})
    except ft.FixtensorError as error:
        return error
    raise AssertionError(f"{name} does not fail")
