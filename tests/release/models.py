"""Models in ONNX's text, with seeded values that no release of NumPy can change."""

import hashlib
import math
import re

import numpy as np
import onnx.parser
from onnx import numpy_helper


def seeded(seed, shape, scale=1):
    """Floats within ±scale. The scale is a power of two, so that nothing rounds."""
    words = np.frombuffer(hashlib.shake_256(seed.encode()).digest(4 * math.prod(shape)), "<i4")
    return ((words >> 7) * (scale / 2**24)).astype(np.float32).reshape(shape)


def parsed(text, constants=None, opset=21):
    """Those of `constants` that the text mentions become initializers."""
    opsets = f'"": {opset}, "ai.onnx.ml": 3'
    opsets += ', "com.microsoft": 1' * ("com.microsoft" in text)
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> model {text}")
    for name, array in mentioned(text, constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def mentioned(text, named):
    words = set(re.findall(r"\w+", text))
    return {name: value for name, value in named.items() if name in words}


def _weights(scale, /, **shapes):
    return {name: seeded(name, shape, scale) for name, shape in shapes.items()}


def mlp():
    text = """(float[N, 64] x) => (y, p) {
        a = Gemm(x, w1, b1)
        b = Tanh(a)
        c = Gemm<transB = 1>(b, w2, b2)
        d = Relu(c)
        y = Gemm(d, w3)
        p = Softmax(y)
    }"""
    weights = _weights(0.25, w1=(64, 130), b1=(130,), w2=(67, 130), b2=(67,), w3=(67, 10))
    return parsed(text, weights), {"x": seeded("mlp", (501, 64))}


def cnn():
    text = """(float[N, 3, 34, 34] x) => (y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        b = BatchNormalization(a, scale, shift, mean, variance)
        c = Relu(b)
        d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
        e = Conv<pads = [1, 1, 1, 1]>(d, w2, b2)
        f = Add(d, e)
        g = LeakyRelu(f)
        h = Conv<group = 16, strides = [2, 2]>(g, w3)
        i = AveragePool<kernel_shape = [3, 3]>(h)
        y = Flatten(i)
    }"""
    weights = _weights(0.25, w1=(16, 3, 3, 3), w2=(16, 16, 3, 3), w3=(16, 1, 3, 3))
    weights |= _weights(1, **dict.fromkeys(["b1", "b2", "scale", "shift", "mean"], (16,)))
    weights["variance"] = abs(seeded("variance", (16,))) + np.float32(0.5)
    return parsed(text, weights), {"x": seeded("cnn", (4, 3, 34, 34))}


def transformer():
    """One block, whose second LayerNorm and GELU are spelt out as exporters do."""
    text = """(float[N, 65, 64] x) => (y)
    <int64[4] split = {0, 0, 4, 16}, int64[3] joined = {0, 0, 64}, int64[1] last = {-1},
     float quarter = {0.25}, float half = {0.5}, float one = {1}, float root = {1.4142135},
     float epsilon = {1e-5}> {
        n = LayerNormalization(x, scale, shift)
        q0 = MatMul(n, wq)  q1 = Reshape(q0, split)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
        k0 = MatMul(n, wk)  k1 = Reshape(k0, split)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
        v0 = MatMul(n, wv)  v1 = Reshape(v0, split)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
        s0 = MatMul(q, k)  s1 = Mul(s0, quarter)  s = Softmax(s1)
        a0 = MatMul(s, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, joined)
        r = Add(x, a)
        m = ReduceMean(r, last)  d = Sub(r, m)  d2 = Mul(d, d)  var = ReduceMean(d2, last)
        padded = Add(var, epsilon)  deviation = Sqrt(padded)  z = Div(d, deviation)
        h = MatMul(z, up)
        g0 = Div(h, root)  g1 = Erf(g0)  g2 = Add(g1, one)  g3 = Mul(h, g2)  g = Mul(g3, half)
        o = MatMul(g, down)
        y = Add(r, o)
    }"""
    weights = _weights(0.25, wq=(64, 64), wk=(64, 64), wv=(64, 64), up=(64, 128), down=(128, 64))
    weights |= _weights(1, scale=(64,), shift=(64,))
    return parsed(text, weights), {"x": seeded("transformer", (4, 65, 64), 2)}
