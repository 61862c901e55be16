"""Refuses a model that fixtensor cannot run, naming all that stands in the way."""

import re
from collections.abc import Iterator

import numpy as np

import fixtensor.ops  # noqa: F401 (fills the registry)
from fixtensor.fixedpoint.errors import FixtensorError, UnsupportedError
from fixtensor.fixedpoint.scalar import FP16x16
from fixtensor.ops.registry import (
    MICROSOFT_DOMAIN,
    ML_DOMAIN,
    NUMPY_DOMAIN,
    QONNX_DOMAIN,
    all_operators,
    find_operator,
)
from fixtensor.ops.support.arguments import dtype_of
from fixtensor.runtime.graph import Graph, Node

# A later opset may give any operator a new meaning. These do not follow the installed onnx, so
# that a model means the same everywhere.
NEWEST_OPSETS = {
    "": 29,
    ML_DOMAIN: 5,
    "ai.onnx.preview": 1,
    MICROSOFT_DOMAIN: 1,
    QONNX_DOMAIN: 2,
    NUMPY_DOMAIN: 1,
}

_OUT_OF_SCOPE = {
    **dict.fromkeys(("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"), "text"),
    **dict.fromkeys(("Adagrad", "Adam", "Gradient", "Momentum"), "training"),
    "ImageDecoder": "image decoding",
    "BitCast": "reinterpreting bits",
}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_NARROW_FLOAT = re.compile(r"float[468][_e]\w*")


def check_coverage(graph: Graph) -> None:
    operators, types = set[str](), set[str]()
    for part in graph.walk():
        operators.update(filter(None, map(_obstacle, part.nodes)))
        types.update(name for text in _types(part) for name in _NARROW_FLOAT.findall(text))
    faults = []
    if operators:
        faults.append(
            f"operators that fixtensor lacks: {', '.join(sorted(operators))} "
            "(`fixtensor ops` lists those that it has)"
        )
    if types:
        names = ", ".join(sorted({name.replace("_", "") for name in types}))
        faults.append(f"types with no fixed-point meaning: {names} (export floats or integers)")
    if faults:
        raise UnsupportedError(f"the model uses {'; and '.join(faults)}")


def _obstacle(node: Node) -> str | None:
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type or "(no name)"
    if node.op_type in _OUT_OF_SCOPE:
        return f"{name} ({_OUT_OF_SCOPE[node.op_type]} is out of scope)"
    if (newest := NEWEST_OPSETS.get(node.domain)) is None:
        return name
    if node.opset > newest:
        return f"all of {node.domain or 'ai.onnx'} at opset {node.opset} (the newest is {newest})"
    if find_operator(node.domain, node.op_type, node.opset):
        return None
    if versions := all_operators().get((node.domain, node.op_type)):
        return f"{name} at opset {node.opset} (convert the model to {versions[0].since} or later)"
    return name


def _types(graph: Graph) -> Iterator[str]:
    """Texts that name each element type in the graph that might be refused."""
    yield from (info.type for info in (*graph.inputs, *graph.outputs))
    yield from (array.dtype.name for array in graph.constants.values())
    for node in graph.nodes:
        for key, value in node.attributes.items():
            if isinstance(value, np.ndarray):
                yield value.dtype.name
            elif key in _TYPE_ATTRIBUTES and isinstance(value, int):
                try:
                    dtype_of(value, FP16x16)
                except FixtensorError as refusal:
                    yield str(refusal)
