"""Whatever a model says, the answer is a result or a FixtensorError."""

import contextlib
import random
import tracemalloc

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.runtime.load import read_model
from support.graphs import parsed
from support.mutations import mutated_bytes, mutated_model
from support.shared import ROOT

MILLION = "int64[2] huge = {1000000, 1000000}, int64[2] tall = {1000000, 1}"
TALL_AND_WIDE = "a = Expand(x, tall)  b = Transpose(a)"

TERABYTES = [
    "y = ConstantOfShape(huge)",
    "y = Expand(x, huge)",
    "y = Tile(x, huge)",
    "p = Concat<axis = 0>(huge, huge)  y = Pad(x, p)",
    "n = ReduceProd<keepdims = 0>(huge)  i = Size(x)  y = Range(i, n, i)",
    "n = ReduceProd<keepdims = 0>(huge)  y = OneHot(tall, n, huge)",
    "n = ReduceProd<keepdims = 0>(huge)  y = HannWindow(n)",
    'y = Resize(x, "", "", huge)',
    "y = RandomUniform<shape = [1000000, 1000000]>()",
    f"{TALL_AND_WIDE}  y = Add(a, b)",
    f"{TALL_AND_WIDE}  y = Less(a, b)",
    f"{TALL_AND_WIDE}  y = MatMul(a, b)",
    f"{TALL_AND_WIDE}  y = Gemm(a, b)",
    f'{TALL_AND_WIDE}  y = Einsum<equation = "ij,jk->ik">(a, b)',
    f"{TALL_AND_WIDE}  i = Cast<to = 7>(a)  j = Cast<to = 7>(b)  y = Mul(i, j)",
    f"{TALL_AND_WIDE}  i = Cast<to = 7>(a)  j = Cast<to = 7>(b)  y = Equal(i, j)",
    f"{TALL_AND_WIDE}  i = Cast<to = 9>(a)  j = Cast<to = 9>(b)  y = And(i, j)",
    f"{TALL_AND_WIDE}  i = Cast<to = 9>(a)  y = Where(i, b, b)",
    f"{TALL_AND_WIDE}  i = Cast<to = 7>(a)  y = Gather(b, i)",
]


@pytest.mark.parametrize("nodes", TERABYTES)
def test_a_tiny_model_that_asks_for_a_terabyte_is_refused_before_allocating(nodes):
    model = parsed(f"g (float[1,1] x) => (y) <{MILLION}> {{ {nodes} }}")
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=r"above the limit.*limits\(elements="):
            ft.Session(model).run(None, {"x": [[0]]})
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_a_tensor_that_doubles_in_a_loop_meets_the_limit():
    model = parsed("""g (int64 n, float[1] x) => (y) { y = Loop(n, "", x) <
        body = b (int64 i, bool go, s) => (go, t) { t = Concat<axis = 0>(s, s) }> }""")
    with ft.limits(elements=1000), pytest.raises(LimitError, match="iteration 9"):
        ft.Session(model).run(None, {"n": 40, "x": [1]})


CONTROL_FLOW = parsed("""g (int64 n, float[3,2] x) => (y, z, m) <float[2] w = {0.5, -2}> {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[3,2] s) => (go, t) {
            odd = Cast<to = 9>(i)
            t = If(odd) <
                then_branch = a () => (u) { u = Mul(s, w) },
                else_branch = e () => (u) { u = local.Soft<axis = 0>(s) }>
        }>
        total, z = Scan(w, y) <num_scan_inputs = 1, scan_output_axes = [1],
            body = c (float[2] s, float[2] row) => (t, item) { t = Add(s, row)  item = Erf(t) }>
        rows = SplitToSequence(x)
        m = SequenceMap(rows, total) <body = d (a, b) => (c) { c = Max(a, b) }>
    }
    <function> Soft <axis> (x) => (y) { y = Softmax<axis: int = @axis>(x) }""")

DECOMPOSED = parsed(
    """g (float[2,4] x) => (y) <float two = {2}, float eps = {1e-5}, float[4] g = {1, 2, 3, 4}> {
        m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  q = Pow(d, two)
        v = ReduceMean<axes = [-1]>(q)  e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  h = Mul(n, g)
        k = Constant<value_ints = [1, 2, 4]>()  r = Reshape(h, k)
        c = Constant<value_floats = [1.0, 2.0]>()  o = Constant<value_floats = [1.5]>()
        scales = Concat<axis = 0>(c, o)  y = Resize<mode = "linear">(r, "", scales)
    }""",
    opset=17,
)

VALID = {
    "control flow": (CONTROL_FLOW, {"n": 3, "x": np.arange(6).reshape(3, 2) / 4}),
    "decomposed": (DECOMPOSED, {"x": np.arange(8).reshape(2, 4) ** 2 / 8}),
    "digits": (ROOT / "examples/digits/model.onnx", {"image": np.eye(8)[None, None]}),
}


@pytest.mark.parametrize("mutated", [mutated_bytes, mutated_model])
@pytest.mark.parametrize("name", VALID)
def test_a_mutated_model_runs_or_is_refused(name, mutated):
    source, feeds = VALID[name]
    model, runs = read_model(source), 0
    for seed in range(300):
        mutant = mutated(model, random.Random(seed))
        with ft.limits(elements=10**5, iterations=20), contextlib.suppress(ft.FixtensorError):
            ft.Session(mutant, fuse=seed % 2 == 1).run(None, feeds)
            runs += 1
    assert 0 < runs < 300
