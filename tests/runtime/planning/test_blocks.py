"""A graph that is cut where its sizes vary gives the bits and errors of its nodes."""

import gc
import weakref

import numpy as np
import pytest
from onnx import numpy_helper, parser

import fixtensor as ft
from fixtensor.runtime.planning import blocks, stages
from fixtensor.runtime.planning.planned_node import PlannedNode
from fixtensor.runtime.sessions import plan_of

WIDTH = 64

# A size is read in the block with the weights, and used in the one with the cache.
LAYER = """
    q{n} = MatMul(x{n}, w{n})  size{n} = Shape(x{n})
    all{n} = Concat<axis = 0>(past{n}, q{n})  across{n} = Transpose(all{n})
    query{n} = Reshape(q{n}, size{n})  scores{n} = MatMul(query{n}, across{n})
    scaled{n} = Mul(scores{n}, scale{n})
    odds{n} = Softmax<axis = {axis}>(scaled{n})  mixed{n} = MatMul(odds{n}, all{n})
    x{next} = MatMul(mixed{n}, w{n})
"""


def decoder(scales=(0.5, 0.5, 0.5), axes=(1, 1, 1)):
    layers = range(3)
    inputs = "".join(f", float[P, {WIDTH}] past{n}" for n in layers)
    outputs = "".join(f", float[T, {WIDTH}] all{n}" for n in layers)
    body = "".join(LAYER.format(n=n, next=n + 1, axis=axes[n]) for n in layers)
    model = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[N, {WIDTH}] x0{inputs}) => (float[N, {WIDTH}] x3{outputs}) {{{body}}}"""
    )
    for n, scale in enumerate(scales):
        weights = np.random.default_rng(n).normal(0, 0.1, (WIDTH, WIDTH))
        for name, value in ((f"w{n}", weights), (f"scale{n}", scale)):
            model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    return ft.Session(model)


def feeds(rows, past, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"x0": rows, **{f"past{n}": past for n in range(3)}}
    return {k: ft.Tensor(rng.normal(size=(n, WIDTH)), ft.FP16x16) for k, n in shapes.items()}


def check(session, inputs):
    direct = plan_of(session).run(inputs, PlannedNode.run).values()
    assert [x.raw.tolist() for x in session.run(None, inputs)] == [x.raw.tolist() for x in direct]


def grown(session):
    for past in range(8):
        check(session, feeds(1, past))
    return session


@pytest.mark.parametrize("options", [{}, {"scales": (0.5, 0.25, 0.5)}, {"axes": (1, 0, 1)}])
def test_like_layers_share_one_new_program_for_each_length(monkeypatch, options):
    session, recorded, stage = grown(decoder(**options)), [], stages.Stage
    monkeypatch.setattr(
        stages, "Stage", lambda *args: recorded.append(stage(*args)) or recorded[-1]
    )
    for past in range(8, 28):
        check(session, feeds(1, past))
    cut = plan_of(session)._stages._blocks
    assert max(block._body.users for block in cut) == (2 if options else 3)
    assert len(recorded) == 20


def test_a_program_outlasts_the_next_one_only_if_its_length_has_recurred(monkeypatch):
    session, alive, stage = grown(decoder()), weakref.WeakSet(), stages.Stage
    monkeypatch.setattr(stages, "Stage", lambda *args: alive.add(new := stage(*args)) or new)
    for pasts, count in [(range(8, 28), 1), ([10, 11, 12], 4), (range(28, 40), 4)]:
        for past in pasts:
            check(session, feeds(1, past))
        gc.collect()
        assert len(alive) == count


def test_a_cut_graph_serves_other_sizes_too():
    session = grown(decoder())
    for rows, past in [(5, 0), (2, 3), (1, 3), (5, 3), (0, 2)]:
        check(session, feeds(rows, past, seed=rows))


def test_a_large_model_never_runs_node_by_node(monkeypatch):
    monkeypatch.setattr(stages, "_MOST_DIRECT_WEIGHTS", WIDTH**2)
    monkeypatch.setattr(stages, "run_nodes", lambda *_: pytest.fail("it ran directly"))
    session = decoder()
    for rows in range(1, 9):
        check(session, feeds(rows, rows))


def test_an_error_names_the_node_of_its_own_layer():
    session, inputs = grown(decoder()), feeds(1, 9)
    inputs["past2"] = ft.Tensor(np.sign(inputs["past2"].numpy()) * 60_000, ft.FP16x16)
    with pytest.raises(OverflowError) as direct:
        plan_of(session).run(inputs, PlannedNode.run)
    with pytest.raises(OverflowError) as cut:
        session.run(None, inputs)
    assert str(cut.value) == str(direct.value)
    assert "MatMul_25" in str(cut.value)


def test_texts_are_told_apart_whatever_numpy_prints():
    texts = [ft.Tensor(["a", middle, "z"], "string") for middle in "bcb"]
    with np.printoptions(threshold=1, edgeitems=1):
        first, other, same = map(blocks._identity, texts)
    assert first == same != other
