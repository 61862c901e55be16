"""Cuts one node out of a run, as a model and cases of its own."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches

from onnx import TensorProto, helper

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.shapes import DType
from fixtensor.receipts.issuing import receipt_batches
from fixtensor.runtime.batching.splitting import Batches, Feed, converted
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.formats import for_part
from fixtensor.runtime.graph import Graph, Node, ValueInfo
from fixtensor.runtime.hashing.json_values import as_tensor
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.hashing.runs import HashedRuns, ModelHashes, model_hashes
from fixtensor.runtime.loading.to_onnx import to_model
from fixtensor.runtime.rewrites.fusion import fused
from fixtensor.runtime.sessions import Session, bound_graph_of, graph_of
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element
from fixtensor.vectors.exporting import NodeCases

# How many nodes back a cut may reach, where a node's meaning depends on those before it.
_DEEPEST = 16


def cut_node(
    session: Session, input_feed: Feed | Batches, name: str, *, batch_size: int | None = None
) -> tuple[Session, Sequence[Feed]]:
    """Cut one node out of a run, and return its session and cases, for `vectors.export`.

    The folder then holds the two hashes that the run's receipt has for this node.

    Args:
        session: The whole model.
        input_feed: Its inputs.
        name: The node's name, as `diff` gives it.
        batch_size: As for `run`.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts, vectors
        >>> session, feed = Session("model.onnx"), {"image": np.load("samples.npy")}
        >>> _, receipt = receipts.run(session, feed, nodes=True)
        >>> name = receipt.document["nodes"][-1]["name"]
        >>> vectors.export(*receipts.cut_node(session, feed, name), "last_node")
        1
        >>> receipts.diff(receipt, "last_node")
        []
    """
    model, graph = model_hashes(session), graph_of(session)
    node, batches = _named(name, model), input_feed
    if not isinstance(batches, Batches):
        batches = receipt_batches(session, batches, batch_size)
    whole = HashedRuns(session)
    for feed in batches:
        whole.run(feed)
    hashes = whole.nodes()[name]
    reads, outputs = _ends(node, model, whole.unsettled)
    floats, twofold = ValueTypes(graph, None).floats, _twofold(node, model)
    for edge in _edges(reads, model):
        kept = [*outputs, *(name for name in twofold if name not in edge)]
        cases = [_values(session, feed, [*edge, *kept]) for feed in batches]
        part = _between(graph, edge, kept, cases, floats)
        inputs = [{key: case[key] for key in edge} for case in cases]
        if alone := _reproducing(part, session, inputs, hashes):
            return alone, NodeCases(inputs, hashes)
    raise UnsupportedError(
        f"{node} has another result outside its model; export the whole model with a trace"
    )


def _named(name: str, model: ModelHashes) -> Node:
    nodes = {node.name: node for node, *_ in model.nodes}
    if name not in nodes:
        near = ", ".join(map(repr, get_close_matches(name, nodes, cutoff=0)))
        raise InvalidValueError(
            f"no node named {name!r} depends on the inputs; the nearest names are {near or 'none'}"
        )
    return nodes[name]


def _ends(
    node: Node, model: ModelHashes, unsettled: Collection[str]
) -> tuple[list[str], list[str]]:
    """What the cut reads and returns. It follows an unsettled result until it is settled."""
    reads, made = list(node.reads), list(filter(None, node.outputs))
    for later, *_ in model.nodes:
        if any(name in unsettled and name in made for name in later.reads):
            reads += [name for name in later.reads if name not in made]
            made += filter(None, later.outputs)
    return reads, [name for name in made if name not in unsettled]


def _twofold(node: Node, model: ModelHashes) -> list[str]:
    """List a node's index floats that are data too. As outputs of the cut, they stay both."""
    (hashed,) = (each for each in model.nodes if each.node is node)
    pairs = zip(hashed.operands, hashed.reads, strict=True)
    return list(dict.fromkeys(name for name, read in pairs if name != read))


def _edges(edge: Sequence[str], model: ModelHashes) -> Iterator[list[str]]:
    """The values at which to cut: first the node's own inputs, and then ever earlier ones.

    A fused pattern, for one, may be recognised by the node that feeds it.
    """
    makers = {name: other for other, *_ in model.nodes for name in other.outputs if name}
    for _ in range(_DEEPEST):
        yield (edge := [name for name in dict.fromkeys(edge) if name not in model.constants])
        if not any(name in makers for name in edge):
            return
        edge = [x for name in edge for x in (makers[name].reads if name in makers else [name])]


def _values(session: Session, feed: Feed, names: Sequence[str]) -> dict[str, Value]:
    inputs = converted(session, feed)
    results = [name for name in names if name not in inputs]
    return inputs | dict(zip(results, session.run(results, inputs), strict=True))


def _between(
    graph: Graph,
    edge: Collection[str],
    outputs: Sequence[str],
    cases: Sequence[Mapping[str, Value]],
    floats: Mapping[str, DType],
) -> Graph:
    """The file's nodes that lead from the edge to the outputs, and their constants."""
    needed, nodes = set(outputs), list[Node]()
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs).difference(edge):
            nodes.insert(0, node)
            needed.update(node.reads)

    def declared(name: str) -> ValueInfo:
        return _declaration(name, [case[name] for case in cases], floats.get(name))

    return Graph(
        tuple(nodes),
        tuple(map(declared, edge)),
        tuple(map(declared, outputs)),
        {name: array for name, array in graph.constants.items() if name in needed},
    )


def _declaration(name: str, values: Sequence[Value], float_type: DType | None) -> ValueInfo:
    shapes = {getattr(value, "shape", None) for value in values}
    shape: list[int | str | None] | None = None
    if None not in shapes and len({len(sizes or ()) for sizes in shapes}) == 1:
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    if (type_name := _type_name(values[0])) == "tensor(float)" and float_type is not None:
        code = helper.np_dtype_to_tensor_dtype(float_type)
        type_name = f"tensor({TensorProto.DataType.Name(code).lower()})"
    return ValueInfo(name, type_name, shape)


def _type_name(value: Value) -> str:
    """What is empty may as well be of floats."""
    if value is None:
        return "optional(tensor(float))"
    if isinstance(value, list):
        return f"seq({_type_name(next(iter(value), 0.0))})"
    if isinstance(value, Mapping):
        key, item = next(iter(value.items()), (0, 0.0))
        return f"map({'string' if isinstance(key, str) else 'int64'},{_type_name(item)})"
    is_real = isinstance(value, float) or isinstance(element(as_tensor(value)), FixedElement)
    return f"tensor({'float' if is_real else element(as_tensor(value)).name.lower()})"


def _reproducing(
    part: Graph, like: Session, cases: Sequence[Feed], hashes: NodeHashes
) -> Session | None:
    """The part's session, if the node has these hashes in it too."""
    fuse, held = like.patterns or False, bound_graph_of(like).value_formats
    inputs = {info.name: held.get(info.name, like.dtype) for info in part.inputs}
    formats = for_part(like.formats, fused(part, fuse).graph, inputs)
    try:
        with warnings.catch_warnings(action="ignore"):  # the whole model has given them
            session = Session(to_model(part), formats, like.arithmetic, fuse=fuse)
            runs = HashedRuns(session)
            for feed in cases:
                runs.run(feed)
    except FixtensorError:
        return None
    return session if runs.nodes().get(hashes.name) == hashes else None
