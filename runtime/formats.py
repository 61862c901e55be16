"""The formats of a model's nodes and inputs, and the file that holds them."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeAlias

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, located
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.fixedpoint.formats import format_named, join
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, class_of, format_of
from fixtensor.runtime.graph import Graph, Node

AUTO = "auto"
_FREE_CHOICES = {
    x: getattr(Arithmetic(), x) for x in ("conversion", "rounding", "overflow", "inputs")
}
WEIGHT_BITS = range(2, 33)
_MOST_NAMED = 3


@public("fixtensor")
@dataclass(frozen=True)
class Formats:
    """Says in which format each node and input is held. With an arithmetic, it decides every bit.

    A format may be given by its name. A node within a subgraph goes by `outer/attribute/inner`.

    Args:
        base: The format of whatever is not named.
        nodes: The format of each named node's results.
        inputs: The format of each named input.
        exact_factors: Whether a constant that multiplies or divides enters unrounded.
        weight_bits: For a sum of products, such as a MatMul, the bits to which each output channel
            of its constant weights is rounded, with the sign.
        as_floats: Nodes and inputs that also round as their declared float type does.
        fuse: The patterns that are fused, on which the nodes' names depend.
        finite_masks: Inputs in which the lowest float is -2^36, and not minus infinity.

    >>> import fixtensor as ft
    >>> formats = ft.Formats("FP16x16", nodes={"classify": "f8w16"})
    >>> print(ft.Session("model.onnx", formats).formats)
    FP16x16, but 1 in f8w16
    """

    base: type[Fixed]
    nodes: Mapping[str, type[Fixed]] = field(default_factory=dict)
    inputs: Mapping[str, type[Fixed]] = field(default_factory=dict)
    exact_factors: bool = False
    weight_bits: Mapping[str, int] = field(default_factory=dict)
    as_floats: tuple[str, ...] = ()
    fuse: tuple[str, ...] = ()
    finite_masks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        base = fixed_named(self.base)
        plain: dict[str, Any] = {"base": base, "weight_bits": _named(self, "weight_bits")}
        for kind in ("nodes", "inputs"):
            plain[kind] = {name: fixed_named(x) for name, x in _named(self, kind).items()}
        for kind in ("as_floats", "fuse", "finite_masks"):
            plain[kind] = _names(self, kind)
        if type(self.exact_factors) is not bool:
            raise InvalidTypeError(f"exact_factors is true or false, not {self.exact_factors!r}")
        for name, bits in plain["weight_bits"].items():
            if type(bits) is not int or bits not in WEIGHT_BITS:
                raise InvalidValueError(
                    f"the weights of {name!r} cannot have {bits!r} bits; choose a whole number "
                    f"from {WEIGHT_BITS[0]} to {WEIGHT_BITS[-1]}"
                )
        vars(self).update(plain)

    def __hash__(self) -> int:
        return hash((self.base, len(self.nodes), len(self.inputs), self.fuse))

    def __str__(self) -> str:
        """One line."""
        others = Counter(x for x in (*self.inputs.values(), *self.nodes.values()) if x != self.base)
        named = [f"{count} in {x.__name__}" for x, count in others.most_common(_MOST_NAMED)]
        if rest := others.total() - sum(count for _, count in others.most_common(_MOST_NAMED)):
            named.append(f"{rest} in others")
        parts = [self.base.__name__ + (f", but {', '.join(named)}" if named else "")]
        if widths := sorted(set(self.weight_bits.values())):
            parts.append(f"weights of {' or '.join(map(str, widths))} bits")
        if self.fuse:
            parts.append(f"fused {', '.join(self.fuse)}")
        return "; ".join(parts)

    @property
    def is_uniform(self) -> bool:
        """Whether it says no more than `base` and `fuse` do, as when a session is given a format.

        >>> import fixtensor as ft
        >>> ft.Session("model.onnx", ft.FP32x32).formats.is_uniform
        True
        """
        return self == Formats(self.base, fuse=self.fuse)

    def to_dict(self) -> dict[str, Any]:
        """What a file of formats holds. `Formats(**that)` is the way back.

        >>> import fixtensor as ft
        >>> ft.Formats(ft.FP16x16, inputs={"x": ft.FP32x32}).to_dict()
        {'base': 'FP16x16', 'inputs': {'x': 'FP32x32'}}
        """
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        plain: dict[str, Any] = json.loads(json.dumps(given, default=lambda x: x.__name__))
        return {key: value for key, value in plain.items() if value}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, which `Formats.load` and `--dtype` take.

        Args:
            path: Its name should end in .json.

        >>> import fixtensor as ft
        >>> ft.Formats(ft.FP16x16, inputs={"x": ft.FP32x32}).save("formats.json")
        """
        with staged(path) as new:
            new.write_text(json.dumps(self.to_dict(), indent=1) + "\n", "utf-8", newline="\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Formats:
        """Read a JSON file whose keys are this class's arguments.

        Args:
            path: A file as `save` writes it.

        >>> import fixtensor as ft
        >>> ft.Formats("FP32x32").save("formats.json")
        >>> ft.Formats.load("formats.json").base
        FP32x32
        """
        with file_errors(f"read {path}"):
            content = Path(path).read_bytes()
        with located(os.fspath(path)):
            try:
                document = json.loads(content)
            except (ValueError, RecursionError) as error:
                raise InvalidValueError(f"a file of formats must be JSON: {error}") from None
            return formats_from(document)


def formats_from(document: Any) -> Formats:
    known = [each.name for each in fields(Formats)]
    if not isinstance(document, dict) or "base" not in document or document.keys() - known:
        raise InvalidValueError(
            f"formats are an object with the key base, and any of {', '.join(known[1:])}"
        )
    return Formats(**document)


FormatChoice: TypeAlias = type[Fixed] | str | os.PathLike[str] | Formats


def named_formats(dtype: FormatChoice, arithmetic: Arithmetic) -> Formats | None:
    """Return None where they are to be chosen from the model."""
    # These choices follow another tool, which has one format and rounds every constant to it.
    is_borrowed = replace(arithmetic, **_FREE_CHOICES).preset not in ("nearest", "fast")
    if is_borrowed and arithmetic.products == "narrow":
        raise InvalidValueError(
            "narrow products need exact parameters, biases before the rounding and the standard "
            "recipes; take the arithmetic fast, or exact products"
        )
    if isinstance(dtype, str) and dtype.lower() == AUTO:
        return Formats(FP16x16) if is_borrowed else None
    if isinstance(dtype, os.PathLike) or (isinstance(dtype, str) and dtype.endswith(".json")):
        dtype = Formats.load(dtype)
    if not isinstance(dtype, Formats):
        return Formats(fixed_named(dtype))
    if is_borrowed and (dtype.exact_factors or dtype.weight_bits):
        raise InvalidValueError(
            "exact_factors and weight_bits need exact products and parameters, biases before the "
            "rounding and the standard recipes; take the arithmetic nearest or floor"
        )
    return dtype


def fixed_named(dtype: type[Fixed] | str) -> type[Fixed]:
    return class_of(format_named(dtype) if isinstance(dtype, str) else format_of(dtype))


def _named(formats: Formats, kind: str) -> dict[str, Any]:
    given = getattr(formats, kind)
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InvalidTypeError(f"give {kind} as a mapping from names")
    return dict(given)


def _names(formats: Formats, kind: str) -> tuple[str, ...]:
    given = getattr(formats, kind)
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise InvalidTypeError(f"give {kind} as a list of names")
    return tuple(given)


def input_format(formats: Formats, name: str) -> type[Fixed]:
    return formats.inputs.get(name, formats.base)


def node_format(formats: Formats, node: Node) -> type[Fixed]:
    return formats.nodes.get(node.name, formats.base)


def working_format(own: type[Fixed], others: Collection[type[Fixed]]) -> type[Fixed]:
    """The format in which a node computes, so that its inputs lose nothing."""
    return class_of(join([format_of(fixed) for fixed in (own, *others)]))


def subgraph_prefix(node: Node, attribute: str) -> str:
    return f"{node.name}/{attribute}/"


def within(formats: Formats, node: Node, attribute: str) -> Formats:
    """Those of a subgraph, whose base is the format of its node."""
    prefix = subgraph_prefix(node, attribute)

    def inner(named: Mapping[str, Any]) -> dict[str, Any]:
        return {x.removeprefix(prefix): value for x, value in named.items() if x.startswith(prefix)}

    return replace(
        formats,
        base=node_format(formats, node),
        nodes=inner(formats.nodes),
        inputs={},
        finite_masks=(),
        weight_bits=inner(formats.weight_bits),
        as_floats=tuple(inner(dict.fromkeys(formats.as_floats))),
    )


def for_part(formats: Formats, part: Graph, inputs: Mapping[str, type[Fixed]]) -> Formats:
    """Those of a graph that was cut out of the model, whose inputs have these formats there."""
    names = set(_node_names(part))
    return replace(
        formats,
        nodes={name: x for name, x in formats.nodes.items() if name in names},
        inputs={name: x for name, x in inputs.items() if x is not formats.base},
        weight_bits={name: x for name, x in formats.weight_bits.items() if name in names},
        as_floats=tuple(name for name in formats.as_floats if name in names),
        finite_masks=(),
    )


def check_names(formats: Formats, graph: Graph) -> None:
    inputs = [info.name for info in graph.inputs]
    for name in {*formats.inputs, *formats.finite_masks}.difference(inputs):
        raise InvalidValueError(f"the formats name an input {name!r}, but the model has {inputs}")
    named = {*formats.nodes, *formats.weight_bits, *set(formats.as_floats).difference(inputs)}
    if unknown := named and named.difference(_node_names(graph)):
        raise InvalidValueError(
            f"the formats name a node {min(unknown)!r}, which the model lacks or has fused into "
            "another; `fixtensor inspect --all` lists the nodes"
        )


def _node_names(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield node.name
        for attribute, subgraph in node.subgraphs.items():
            yield from (subgraph_prefix(node, attribute) + x for x in _node_names(subgraph))
