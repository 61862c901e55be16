"""A small model with every kind of choice that `Formats` can make."""

import numpy as np

import fixtensor as ft
from support.graphs import parsed

W = np.float32([[3.3, -0.021], [1.7, 0.0049]])
MODEL = parsed("""g (float[N,2] x) => (float[N,2] y, bool[N,2] is_low)
    <float[2,2] w = {3.3, -0.021, 1.7, 0.0049}, float[2] b = {0.3, -0.6}, float gain = {0.7}> {
    [dense] h = Gemm(x, w, b)  [scale] s = Mul(h, gain)  [squash] t = Tanh(s)
    [shift] u = Add(t, gain)  [low] is_low = Less(x, u)  [soft] y = Softmax(u) }""")
FORMATS = ft.Formats(
    "f16w32",
    nodes={"dense": "f20w36", "scale": "f30w40", "squash": "f10w16", "shift": "f8w16"},
    inputs={"x": "f12w20"},
    exact_factors=True,
    weight_bits={"dense": 8},
    as_floats=["scale"],
)
FEED = {"x": np.array([[0.3, -0.4], [-0.11, 0.9], [0.5, 0.25]])}


def session(arithmetic=None, **changes):
    return ft.Session(MODEL, ft.Formats(**FORMATS.to_dict() | changes), arithmetic)
