"""The values of a run under stable names, and the ones that a user chooses for a circuit."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import (
    DomainError,
    InvalidValueError,
    UnsupportedError,
    at_index,
    located,
)
from fixtensor.fixedpoint.hints import Hint, raw_part, shape_of
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.proofs.layouts import split_layout
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.running.trace import NodeTrace, Trace
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import AnyTensor, Tensor

HINT = "hint"  # the dtype of a hint, which is a plain integer of any size
_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,63}"

# Either sources by their names in the circuit, or a list of "NAME=SOURCE" and "SOURCE".
Selection: TypeAlias = Mapping[str, str] | Iterable[str]


@dataclass(frozen=True, eq=False)
class Signal:
    source: str
    dtype: str
    values: Array
    """Signed Python ints."""

    @property
    def magnitude(self) -> int:
        return largest_magnitude(self.values)


@dataclass(frozen=True)
class HintPart:
    """One array of a hint, which is made only if it becomes a signal."""

    hint: Hint
    name: str
    is_inner: bool = False

    @property
    def shape(self) -> Shape:
        return shape_of(self.hint)


def named_hints(node: NodeTrace) -> Iterator[tuple[str, HintPart]]:
    """`NODE.NAME.PART` for the inner hints. Then `NODE.remainder` and the like, which is
    `NODE.0.remainder` where several of the node's own hints have that part."""
    for name, hint in node.inner_hints.items():
        for part in hint.values:
            yield f"{node.name}.{name}.{part}", HintPart(hint, part, is_inner=True)
    counts = Counter(part for hint in node.hints for part in hint.values)
    for position, hint in enumerate(node.hints):
        for part in hint.values:
            place = node.name if counts[part] == 1 else f"{node.name}.{position}"
            yield f"{place}.{part}", HintPart(hint, part)


def named_values(trace: Trace) -> dict[str, Value]:
    """Every tensor and hint, in the order in which they are needed or made."""
    return chosen_values(trace.inputs, trace.nodes, trace.outputs, sources=None)


def chosen_values(
    inputs: Mapping[str, Value],
    nodes: Iterable[NodeTrace],
    outputs: Mapping[str, Value],
    sources: Collection[str] | None,
) -> dict[str, Value]:
    """Like `named_values`, but with None for the nodes' values that none of the `sources` reads.

    Where names clash, a tensor goes before a hint, and any other hint before an inner one. A
    constant is as its first reader takes it, and `NODE.NAME` for a node that takes another format.
    """
    values, inner, dtypes = dict(inputs), set[str](), dict[str, object]()
    read = {name for source in sources or () for name in (source, split_layout(source)[0])}

    def put(name: str, value: Value) -> None:
        values[name] = value if sources is None or name in read else None
        (inner.add if isinstance(value, HintPart) and value.is_inner else inner.discard)(name)

    for node in nodes:
        for name, value in node.inputs.items():
            dtype = getattr(value, "dtype", None)
            if name not in dtypes:
                dtypes[name] = dtype
                put(name, value)
            elif dtypes[name] != dtype:
                put(f"{node.name}.{name}", value)
        for name, part in named_hints(node):
            if name not in values or (name in inner and not part.is_inner):
                put(name, part)
        for name, value in node.outputs.items():
            put(name, value)
    return values | dict(outputs)


def stored_name(source: str, known: Collection[str]) -> str:
    """The value that a source reads, with any layout taken off."""
    name = source if source in known else split_layout(source)[0]
    if name not in known:
        listed = difflib.get_close_matches(name, list(known), 8, 0) if len(known) > 24 else known
        raise InvalidValueError(
            f"there is no tensor or hint {source!r}; there are {', '.join(map(repr, listed))}"
            + (f" and {len(known) - len(listed)} more" if len(listed) < len(known) else "")
        )
    return name


def signal_from(source: str, values: Mapping[str, Value]) -> Signal:
    name = stored_name(source, values)
    value = as_table(values[name])
    if isinstance(value, HintPart):
        dtype, integers = HINT, raw_part(value.hint, value.name)
    elif is_real_tensor(value):
        dtype, integers = element(value).name, integers_of(name, value)
    else:
        raise UnsupportedError(
            f"{name!r} is not a tensor of real numbers, so it cannot be a signal; "
            "choose others with --signal and --expect"
        )
    if name != source and (layout := split_layout(source)[1]):
        with located(repr(source)):
            integers = layout.applied(integers)
    return Signal(source, dtype, integers.astype(object))


def as_table(value: Value) -> Value:
    """A sequence of maps with the same keys, as ZipMap makes, becomes a row for each map."""
    is_maps = isinstance(value, list) and value and all(isinstance(row, dict) for row in value)
    if not is_maps or not value[0] or any(list(row) != list(value[0]) for row in value):
        return value
    return moves.stack([moves.stack(list(row.values())) for row in value])


def integers_of(name: str, tensor: AnyTensor) -> Array:
    if len(places := np.argwhere(element(tensor).is_nan(data(tensor)).array)):
        raise DomainError(
            f"{name!r} holds NaN{at_index(tuple(places[0].tolist()))}, which no circuit has; "
            "replace missing values first"
        )
    raw = tensor.raw
    return raw.astype(np.int8) if raw.dtype == bool else raw


def largest_magnitude(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def is_real_tensor(value: Value) -> bool:
    return isinstance(value, Tensor) and not element(value).name.startswith(("string", "complex"))


def chosen_sources(
    selection: Selection | None,
    default: Iterable[ValueInfo] = (),
    keywords: Collection[str] = (),
    name_pattern: str = _IDENTIFIER,
) -> dict[str, str]:
    """Sources by distinct identifiers. A given name is kept; any other is made from its source."""
    if selection is None:
        pairs: list[tuple[str | None, str]] = [(None, info.name) for info in default]
    elif isinstance(selection, Mapping):
        pairs = list(selection.items())
    else:
        pairs = list(map(_split, [selection] if isinstance(selection, str) else selection))
    given = [name for name, _ in pairs if name is not None]
    for name in given:
        if not re.fullmatch(name_pattern, name):
            raise InvalidValueError(
                f"{name!r} cannot name a signal; use up to 64 ASCII letters, digits and underscores"
            )
        if given.count(name) > 1:
            raise InvalidValueError(f"two signals are named {name!r}; rename one")
    taken = {word.lower() for word in (*given, *keywords)}
    return {name or new_identifier(source, taken): source for name, source in pairs}


def _split(text: str) -> tuple[str | None, str]:
    name, equals, source = text.partition("=")
    return (name, source) if equals else (None, text)


def new_identifier(text: str, taken: set[str]) -> str:
    """A name that is safe in code and as a file's, and differs from those taken in any case."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:48]
    stem = stem if stem[:1].isalpha() else f"t_{stem}".rstrip("_")
    name, count = stem, 0
    while name.lower() in taken:
        count += 1
        name = f"{stem}_{count}"
    taken.add(name.lower())
    return name
