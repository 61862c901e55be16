"""Whatever a model says, the answer is a result or a deliberate FixtensorError."""

import copy
import itertools
import random
import tracemalloc
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test.case.node import collect_testcases

import fixtensor as ft
from fixtensor import backend, ops
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.runtime.loading.model_file import read_model
from support.graphs import parsed
from support.mutations import mutated_array, mutated_bytes, mutated_model
from support.refusals import allowing_refusals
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
    model, runs = onnx.load_from_string(read_model(source).serialised()), 0
    for seed in range(300):
        mutant = mutated(model, random.Random(seed))
        with ft.limits(elements=10**5, iterations=20), allowing_refusals():
            ft.Session(mutant, fuse=seed % 2 == 1).run(None, feeds)
            runs += 1
    assert 0 < runs < 300


def small_node_cases():
    """ONNX's own examples that we can run, by operator: models of one node, with inputs."""
    with warnings.catch_warnings(action="ignore"):  # making them overflows on purpose
        cases = collect_testcases()
    examples = defaultdict(list)
    for case in cases:
        (node, *others), inputs = case.model.graph.node, case.data_sets[0][0]
        is_small = all(isinstance(x, np.ndarray | np.generic) and x.size < 600 for x in inputs)
        if inputs and is_small and not others and backend.is_compatible(case.model):
            examples[node.op_type].append((case.model, list(map(np.asarray, inputs))))
    return examples


def mutated_example(model, inputs, generator):
    model, inputs = copy.deepcopy(model), list(inputs)
    if generator.random() < 0.3:
        model.graph.node[0].CopyFrom(mutated_model(model.graph.node[0], generator))
    else:
        position = generator.randrange(len(inputs))
        inputs[position] = mutated_array(inputs[position], generator)
    for info, x in zip(model.graph.input, inputs, strict=True):
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        info.CopyFrom(helper.make_tensor_value_info(info.name, code, None))
    return model, {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
def test_each_operator_runs_or_refuses_mutated_inputs_and_attributes():
    examples, runs = small_node_cases(), 0
    for name, seed in itertools.product(examples, range(4)):
        generator = random.Random(f"{name}{seed}")
        model, feeds = mutated_example(*generator.choice(examples[name]), generator)
        with ft.limits(elements=10**4, iterations=20), allowing_refusals():
            ft.Session(model).run(None, feeds)
            runs += 1
    assert 100 < runs < 4 * len(examples)


@pytest.mark.parametrize("bug", [TypeError, IndexError, ValueError])
def test_a_bug_in_an_operator_is_our_error_to_users_but_fails_these_tests(bug, monkeypatch):
    def broken(*_):
        raise bug("planted")

    monkeypatch.setattr("fixtensor.ops.indexing.gather.check_size", broken)
    session = ft.Session(
        parsed("g (int64[1] i, int64 n, float[2] v) => (y) { y = OneHot(i, n, v) }")
    )
    feeds = {"i": [0], "n": 2, "v": [0, 1]}
    with pytest.raises(bug, match="planted") as caught:
        session.run(None, feeds)
    assert isinstance(caught.value, ft.FixtensorError)
    with pytest.raises(AssertionError, match="no check foresaw"), allowing_refusals():
        session.run(None, feeds)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.one_hot(0, 2, x, axis=3),
        lambda x: ops.pack(x, axis=3, bits=2),
        lambda x: ops.unpack(x, 8, axis=3, bits=2),
        lambda x: ops.concat(x, x, axis=3),
    ],
)
def test_a_bad_axis_is_refused_on_purpose(call):
    with allowing_refusals():
        with pytest.raises(ValueError, match="axis 3 is out of bounds") as caught:
            call(ft.Tensor([0, 1], np.uint8))
        assert isinstance(caught.value, IndexError)
        raise caught.value
