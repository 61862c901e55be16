import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fixtensor as ft
from fixtensor.fixedpoint.errors import FileError, LimitError, UnsupportedError
from fixtensor.runtime.loading.coverage import NEWEST_OPSETS
from fixtensor.runtime.loading.from_onnx import to_graph
from fixtensor.runtime.loading.model_file import read_model
from support.graphs import parsed, run_text
from support.models import make_model

AFFINE = "g (float[2] x) => (float[2] y) <float[2] w = {2, 3}> { p = Mul(x, w)  y = Add(p, x) }"


def output_of(model, x=(1, 2)):
    return ft.Session(model).run(None, {"x": x})[0].tolist()


def test_every_truncation_of_a_file_is_refused():
    model = parsed(AFFINE)
    del model.opset_import[1:]
    data = model.SerializeToString()
    assert output_of(data) == [3, 8]
    for length in range(len(data)):
        with pytest.raises(ft.FixtensorError, match="not an ONNX model, or it is cut short"):
            ft.Session(data[:length])


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", b"\x93NUMPY\x01\x00", b"PK\x03\x04" * 9])
def test_another_kind_of_file_is_named(tmp_path, content):
    (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=r"other\.onnx is not an ONNX model"):
        ft.Session(tmp_path / "other.onnx")


def test_what_is_no_file_is_refused(tmp_path):
    for path in (tmp_path / "absent.onnx", "null\0byte"):
        with pytest.raises(FileError, match="cannot read the model"):
            ft.Session(path)
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto"):
        ft.Session(7)


def save_with_weight_file(folder, location="w.data", **fields):
    model = parsed(AFFINE)
    weights = model.graph.initializer[0]
    weights.ClearField("float_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


WEIGHTS = np.array([2, 3], "<f4").tobytes()


def test_a_weight_file_is_read_and_brought_inside(tmp_path):
    path = save_with_weight_file(tmp_path, offset=3, length=8)
    (tmp_path / "w.data").write_bytes(b"abc" + WEIGHTS + b"tail")
    whole = read_model(path).serialised()
    (tmp_path / "w.data").unlink()
    assert output_of(whole) == [3, 8]
    with pytest.raises(FileError, match=r"'w' in 'w\.data': there is no such file"):
        ft.Session(path)
    with pytest.raises(FileError, match="give the model's path"):
        ft.Session(path.read_bytes())


@pytest.mark.parametrize(
    "fields", [{"length": 2**40}, {"offset": 9}, {"offset": -1}, {"length": -1}, {"offset": "x"}]
)
def test_a_range_outside_the_weight_file_is_refused(tmp_path, fields):
    (tmp_path / "w.data").write_bytes(WEIGHTS)
    with pytest.raises(FileError, match="cannot read the weights 'w'"):
        ft.Session(save_with_weight_file(tmp_path, **fields))


def test_weights_outside_the_folder_are_refused(tmp_path):
    outside, folder = tmp_path / "outside.data", tmp_path / "model"
    outside.write_bytes(WEIGHTS)
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../outside.data", outside, "link", "up/outside.data"):
        with pytest.raises(FileError, match="outside the model's folder"):
            ft.Session(save_with_weight_file(folder, location))


def test_both_files_may_be_links_into_a_download_cache(tmp_path):
    stored, snapshot = save_with_weight_file(tmp_path / "blobs"), tmp_path / "snapshot"
    (tmp_path / "blobs/1f3a").write_bytes(WEIGHTS)
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(stored)
    (snapshot / "w.data").symlink_to(tmp_path / "blobs/1f3a")
    assert output_of(snapshot / "model.onnx") == [3, 8]


@pytest.mark.parametrize(
    ("entries", "share"),
    [
        ([("", 11)], 0.25),
        ([("", 13)], 0.5),
        ([("ai.onnx", 11)], 0.25),
        ([("", 13), ("", 11)], 0.5),
        ([("", 11), ("ai.onnx", 13)], 0.5),
        ([("ai.onnx.ml", 1)], 0.5),
        ([("", 11), ("ai.onnx.ml", 999), ("unused", 1)], 0.25),
    ],
)
def test_the_opset_decides_what_an_operator_means(entries, share):
    model = parsed("g (float[1,2,2] x) => (y) { y = Softmax(x) }")
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in entries)
    assert output_of(model, np.zeros((1, 2, 2))) == [[[share] * 2] * 2]


def test_opsets_beyond_either_end_are_refused():
    newest = NEWEST_OPSETS[""]
    with pytest.raises(UnsupportedError, match=rf"opset {newest + 1} \(the newest is {newest}\)"):
        ft.Session(parsed(AFFINE, newest + 1))
    with pytest.raises(UnsupportedError, match=r"Add at opset 6 \(convert the model to 7"):
        ft.Session(parsed(AFFINE, 6))


def test_all_that_is_unsupported_is_named_at_once():
    text = """g (bool c, float8e5m2[1] q, string[1] s) => (y, b, t, z, d) {
        b = BitCast<to = 6>(q)  t = StringSplit(s)  z = Cast<to = 23>(c)  d = ImageDecoder(q)
        y = If(c) <
            then_branch = a () => (u) { u = com.vendor.Secret(q) },
            else_branch = b () => (v) { v = ai.onnx.preview.training.Adam(q) }>
    }"""
    with pytest.raises(UnsupportedError) as caught:
        ft.Session(parsed(text, 26))
    for part in (
        "BitCast",
        "StringSplit (text",
        "ImageDecoder",
        "com.vendor.Secret",
        "Adam (train",
    ):
        assert part in str(caught.value)
    assert "float4e2m1, float8e5m2" in str(caught.value)


def test_a_node_without_an_operator_is_refused():
    with pytest.raises(UnsupportedError, match="no name"):
        ft.Session(make_model([helper.make_node("", [], ["y"])], [], ["y"]))


def test_nodes_may_come_in_any_order():
    model = parsed(AFFINE)
    model.graph.node.reverse()
    assert output_of(model) == [3, 8]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", r"'Add_0' \(Add\) reads 'ghost', which nothing defines"),
        ("a = Relu(x)", "nothing computes the output 'y'"),
        ("y = Relu(x)  y = Neg(x)", "writes 'y', which is defined already"),
        ("x = Relu(x)  y = Neg(x)", "writes 'x', which is defined already"),
        ("y = Add(x)", "has 1 inputs, but takes at least 2"),
        ("y, z = Relu(x)", "has 2 outputs, but takes at most 1"),
        ('y = Add("", x)', "input A cannot be left out"),
        ("y = Cast(x)", "needs the attribute 'to'"),
        ("y = Relu<fixed = 1>(x)", "no attribute 'fixed'"),
        ("y = Softmax<axis = 0.5>(x)", "'axis' must be of type INT"),
        ('y = Transpose<perm = ["a"]>(x)', "'perm' must be of type INTS"),
        ("y = Softmax<axis = 0, axis = 0>(x)", "given twice"),
        ("y = Softmax<axis: int = @outer>(x)", "'axis' must be of type INT"),
        ("y = Constant<value_int = 1, value_float = 1.0>()", "exactly one"),
    ],
)
def test_a_malformed_graph_is_refused_at_load(nodes, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ft.Session(parsed(f"g (float[2] x) => (y) {{ {nodes} }}"))


@pytest.mark.parametrize("dims", [[3], [-1], [2**20, 2**20], [0, 2**62]])
def test_weights_must_have_the_shape_that_they_claim(dims):
    model = parsed(AFFINE)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ft.FixtensorError, match="constant 'w'"):
        ft.Session(model)


def sparse(indices, dims):
    values = numpy_helper.from_array(np.array([1.5, -2], np.float32), "y")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), dims)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constants_become_dense(indices):
    node = helper.make_node("Constant", [], ["y"], sparse_value=sparse(indices, [2, 3]))
    by_initializer = make_model([], [], ["y"])
    by_initializer.graph.sparse_initializer.append(sparse(indices, [2, 3]))
    for model in (make_model([node], [], ["y"]), by_initializer):
        assert ft.Session(model).run(None, {})[0].tolist() == [[0, 1.5, 0], [0, 0, -2]]


@pytest.mark.parametrize(
    ("indices", "dims", "error"),
    [
        ([1, 6], [2, 3], ValueError),
        ([-1, 2], [2, 3], ValueError),
        ([[0, 3], [1, 0]], [2, 3], ValueError),
        ([1], [2, 3], ValueError),
        ([0, 1], [2**20, 2**20], LimitError),
    ],
)
def test_bad_sparse_constants_are_refused(indices, dims, error):
    node = helper.make_node("Constant", [], ["y"], sparse_value=sparse(indices, dims))
    with pytest.raises(error, match="sparse_value"):
        ft.Session(make_model([node], [], ["y"]))


def test_graphs_pickle():
    text = """g (bool c) => (y) { y = If(c) <
        then_branch = a () => (u) { u = Constant<value_float = 1.5>() },
        else_branch = b () => (v) { v = Not(c) }> }"""
    graph = pickle.loads(pickle.dumps(to_graph(read_model(parsed(text)))))
    assert graph.nodes[0].attributes["then_branch"].constants["u"] == 1.5


FUNCTIONS = """
    <function> Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
    <function> Twice <slope> (x) => (y) {
        t = local.Leak<slope: float = @slope>(x)  y = local.Leak<slope: float = @slope>(t) }
    <function, overload: "negated"> Leak (x) => (y) { y = Neg(x) }
    <function> Bounded (x, low, high) => (y, x, y) { y = Clip(x, low, high) }
    <function> Pick <number> (c, x) => (y) { y = If(c) <
        then_branch = a () => (t) { k = Constant<value_float: float = @number>()  t = Mul(x, k) },
        else_branch = b () => (t) { t = local.Leak(x) }> }
"""


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = local.Leak(x)", [-4, 4]),
        ("y = local.Leak<slope = 0.25>(x)", [-2, 4]),
        ("t = local.Twice(x)  y = local.Twice<slope = 0.25>(t)", [-0.125, 4]),
        ("y = local.Leak:negated(x)", [8, -4]),
        ("k = Constant<value_float = 1.0>()  y = local.Bounded(x, k)", [1, 4]),
        (
            'k = Constant<value_float = 1.0>()  a, b, c = local.Bounded(x, "", k)  y = Add(b, c)',
            [-16, 5],
        ),
        ("c = Constant<value = bool {1}>()  y = local.Pick<number = 3.0>(c, x)", [-24, 12]),
        ("c = Constant<value = bool {0}>()  y = local.Pick<number = 3.0>(c, x)", [-4, 4]),
    ],
)
def test_local_functions(nodes, expected):
    text = f"g (float[2] x) => (y) {{ {nodes} }} {FUNCTIONS}"
    assert run_text(text, x=[-8, 4]) == [expected]


def test_an_error_in_a_function_names_the_call():
    text = f"g (float[1] x) => (y) {{ y = local.Twice<slope = 1000.0>(x) }} {FUNCTIONS}"
    with pytest.raises(OverflowError, match="'Twice_0::Leak_1::LeakyRelu_0'"):
        run_text(text, x=[-1])


def test_recursion_is_refused():
    text = """g (float[1] x) => (y) { y = local.Even(x) }
        <function> Even (x) => (y) { y = local.Odd(x) }
        <function> Odd (x) => (y) { y = local.Even(x) }"""
    with pytest.raises(ValueError, match="function 'Even' calls itself"):
        ft.Session(parsed(text))


def chain_of_functions(depth, body):
    links = [f"<function> F{n + 1} (x) => (y) {{ {body.format(n)} }}" for n in range(depth)]
    return parsed(
        f"g (float[2] x) => (y) {{ y = local.F{depth}(x) }} "
        f"<function> F0 (x) => (y) {{ y = Neg(x) }} {' '.join(links)}"
    )


def test_functions_that_double_at_each_level_are_refused_before_they_expand():
    with pytest.raises(LimitError, match=f"expand to {3 * 2**30 - 2} nodes"):
        ft.Session(chain_of_functions(30, "t = local.F{0}(x)  y = local.F{0}(t)"))


def test_nesting_has_an_adjustable_limit():
    model = chain_of_functions(40, "y = local.F{}(x)")
    with pytest.raises(LimitError, match="nest more than 32 deep"):
        ft.Session(model)
    with ft.limits(nesting=41):
        assert output_of(model) == [-1, -2]


def nested_ifs(depth):
    model = parsed("g (bool c, float[2] x) => (y) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        branches = [
            node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            for name in ("then_branch", "else_branch")
        ]
        graph = branches[0]
        graph.output.add(name=f"y{level}")
        branches[1].output.add(name="x")
    graph.node.add(op_type="Neg", input=["x"], output=[graph.output[0].name])
    return model


def test_subgraphs_nest_up_to_the_limit():
    session = ft.Session(nested_ifs(32).SerializeToString())
    assert session.run(None, {"c": True, "x": [1, 2]})[0].tolist() == [-1, -2]
    for depth in (33, 500):
        with pytest.raises(LimitError, match="nest more than 32 deep"):
            ft.Session(nested_ifs(depth))
    with pytest.raises(LimitError, match="nests deeper than protobuf"):
        ft.Session(nested_ifs(40).SerializeToString())


def test_each_operator_of_onnx_is_covered_or_out_of_scope():
    nodes = [
        helper.make_node(schema.name, [], [], domain=schema.domain)
        for schema in onnx.defs.get_all_schemas()
        if schema.since_version <= NEWEST_OPSETS.get(schema.domain, 1)
    ]
    with pytest.raises(UnsupportedError) as caught:
        ft.Session(make_model(nodes, [], ["y"], opset=NEWEST_OPSETS[""], ml_opset=5))
    named = str(caught.value).partition("lacks: ")[2].partition(" (`")[0].split(", ")
    assert [name for name in named if "out of scope" not in name] == []
    assert len(named) == 10
