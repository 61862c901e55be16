"""Joins decomposed patterns into single operators, whose intermediates are as wide as they need."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fixtensor.fixedpoint.scalar import FP16x16
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.registry import FUSED_DOMAIN, find_operator
from fixtensor.ops.support.arguments import dtype_of
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.rewrites.matcher import Constant, Match, Matcher, Op, Pattern

_GELU_OPSET = 20


def fuse_patterns(graph: Graph, outer: Mapping[str, Array] | None = None) -> Graph:
    """Each fused node has the name and the output of the last node that it replaces."""
    constants = graph.visible_constants(outer or {})
    fusions = list(_fusions(graph, constants))
    replaced = {name for _, match in fusions for name in match.nodes}
    fused = {node.name: node for node, _ in fusions}
    kept = [node for node in graph.nodes if node.name in fused or node.name not in replaced]
    nodes = tuple(fused.get(node.name) or _fused_within(node, constants) for node in kept)
    result = replace(graph, nodes=nodes)
    absorbed = set(graph.reads).difference(result.reads).intersection(graph.constants)
    return replace(
        result,
        nodes=tuple(node for node in result.nodes if absorbed.isdisjoint(node.outputs)),
        constants={name: array for name, array in graph.constants.items() if name not in absorbed},
    )


def fusing_advice(graph: Graph, constants: Mapping[str, Array]) -> dict[str, str]:
    """What to tell a user whose run fails at a node that fusing would replace, by its name."""
    return {
        name: f"this node is part of a decomposed {node.op_type}, which fuse=True or --fuse "
        "computes as one operator with wide intermediates"
        for node, match in _fusions(graph, constants)
        for name in match.nodes
    }


def _fused_within(node: Node, constants: Mapping[str, Array]) -> Node:
    subgraphs = {key: fuse_patterns(graph, constants) for key, graph in node.subgraphs.items()}
    return replace(node, attributes={**node.attributes, **subgraphs}) if subgraphs else node


def _fusions(graph: Graph, constants: Mapping[str, Array]) -> Iterator[tuple[Node, Match]]:
    matcher, taken = Matcher(graph, constants), set[str]()
    for last in reversed(graph.nodes):  # so that a pattern is met at its longest
        if last.op_type not in ("Add", "Mul", "Div") or last.name in taken:
            continue
        candidates = (
            (rewrite(last, match, matcher), match)
            for pattern, rewrite in _RULES
            for match in matcher.matches(pattern, last.outputs[0])
        )
        for node, match in candidates:
            if node is not None:
                taken.update(match.nodes)
                yield node, match
                break


def _becomes(last: Node, op_type: str, inputs: Sequence[str], **attributes: Any) -> Node:
    domain, opset = (
        (FUSED_DOMAIN, 1) if find_operator(FUSED_DOMAIN, op_type, 1) else ("", _GELU_OPSET)
    )
    return Node(last.name, op_type, domain, opset, tuple(inputs), last.outputs, attributes)


def _product(a: Pattern, b: Pattern, c: Pattern) -> Pattern:
    return [Op("Mul", x, Op("Mul", y, z)) for x, y, z in ((a, b, c), (b, a, c), (c, a, b))]


# LayerNorm

_CENTRED = Op("Sub", "x", Op("ReduceMean", "x"))
_VARIANCE = Op("ReduceMean", [Op("Pow", _CENTRED, 2), Op("Mul", _CENTRED, _CENTRED)])
_STANDARDIZED = Op("Div", _CENTRED, Op("Sqrt", Op("Add", _VARIANCE, Constant("epsilon"))))
_SCALED: Pattern = [Op("Mul", _STANDARDIZED, Constant("scale")), _STANDARDIZED]
_LAYER_NORM: Pattern = [Op("Add", _SCALED, Constant("bias")), _SCALED]


def _as_layer_norm(last: Node, match: Match, matcher: Matcher) -> Node | None:
    means = [node for node in match.nodes.values() if node.op_type == "ReduceMean"]
    axes, *others = {_kept_axes(mean, matcher) for mean in means}
    epsilon = matcher.scalar(match.values["epsilon"])
    if not axes or others or epsilon is None:
        return None
    inputs = [match.values.get(label, "") for label in ("x", "scale", "bias")]
    return _becomes(last, "LayerNormalization", inputs, axes=axes, epsilon=epsilon)


def _kept_axes(mean: Node, matcher: Matcher) -> tuple[int, ...]:
    """The axes that a mean is taken over, if they are known at load and stay in its shape."""
    axes = mean.attributes.get("axes", ())
    if len(mean.inputs) > 1:
        axes = np.ravel(matcher.constants.get(mean.inputs[1], ())).tolist()
    return tuple(axes) if mean.attributes.get("keepdims", 1) else ()


# GELU

_ERF = Op("Erf", [Op("Div", "x", math.sqrt(2)), Op("Mul", "x", math.sqrt(0.5))])
_CUBE = [Op("Pow", "x", 3), Op("Mul", "x", Op("Mul", "x", "x"))]
_CUBIC = Op("Add", "x", Op("Mul", 0.044715, _CUBE))
_TANH = Op("Tanh", Op("Mul", math.sqrt(2 / math.pi), _CUBIC))
_GELU = _product("x", 0.5, Op("Add", 1, [_ERF, _TANH]))


def _as_gelu(last: Node, match: Match, matcher: Matcher) -> Node:
    has_tanh = any(node.op_type == "Tanh" for node in match.nodes.values())
    return _becomes(last, "Gelu", [match.values["x"]], approximate="tanh" if has_tanh else "none")


# The rescaling of an integer product

_RESCALING = Op("Mul", Op("Cast", "sums"), [Op("Mul", "scale", "other_scale"), "scale"])


def _as_rescaling(last: Node, match: Match, matcher: Matcher) -> Node | None:
    source = matcher.producers.get(match.values["sums"])
    if source is None or source.op_type not in ("MatMulInteger", "ConvInteger"):
        return None
    cast = next(node for node in match.nodes.values() if node.op_type == "Cast")
    if dtype_of(cast.attributes["to"], FP16x16) is not FP16x16:
        return None
    return _becomes(last, "Rescale", list(match.values.values()))


_RULES: tuple[tuple[Pattern, Callable[[Node, Match, Matcher], Node | None]], ...] = (
    (_LAYER_NORM, _as_layer_norm),
    (_GELU, _as_gelu),
    (_RESCALING, _as_rescaling),
)
