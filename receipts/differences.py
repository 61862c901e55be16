"""Puts into words how two receipts, or their parts, differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.receipts.receipt import Generated, Receipt, statement
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.hashing.values import canonical
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.checking.mismatches import TWO_RECORDS, in_named

_SAME_GIVEN = "is given the same, and has another result"
_SAME_OPERANDS = (
    "has the same inputs and weights, and another result; a receipt of version 1 does not say "
    "which float types a node has, so only the model can settle that"
)


class Settings(NamedTuple):
    dtype: Format
    arithmetic: Arithmetic
    patterns: Sequence[str]

    @classmethod
    def of(cls, session: Session) -> "Settings":
        return cls(format_of(session.dtype), session.arithmetic, session.patterns)


def unequal(subject: str, a: object, b: object) -> Iterator[str]:
    if a != b:
        yield f"the {subject} differs: {a} and {b}"


def first_in(role: str, a: Mapping[str, Value], b: Mapping[str, Value]) -> list[str]:
    return list(islice(in_named(role, a, b, TWO_RECORDS), 1))


def in_settings(a: Settings | Receipt, b: Settings | Receipt) -> Iterator[str]:
    yield from unequal("format", a.dtype.name, b.dtype.name)
    for choice, value in asdict(a.arithmetic).items():
        yield from unequal(choice.replace("_", " "), value, getattr(b.arithmetic, choice))
    yield from unequal("fusing", sorted(a.patterns), sorted(b.patterns))


def in_receipts(a: Receipt, b: Receipt) -> list[str]:
    """What differs among the things that the runs were given, and then the first result."""
    found = [
        *unequal("model", a.model, b.model),
        *in_settings(a, b),
        *unequal("batch size", a.batch_size or "all rows", b.batch_size or "all rows"),
        *_in_generations(a.generated, b.generated),
        *islice(_in_hashes("input", a.inputs, b.inputs), 1),
    ]
    results = chain(
        in_nodes_of(a, b),
        _in_hashes("output", a.outputs, b.outputs),
        unequal("digest", a.digest, b.digest),
    )
    found += islice(results, 1)
    return found or list(islice(_in_documents(a, b), 1))


def _in_documents(a: Receipt, b: Receipt) -> Iterator[str]:
    """Whatever else the roots bind, such as an order, or a member that we do not know."""
    x, y = (statement(each, min(a.version, b.version)) for each in (a, b))
    for key in x:
        if canonical(x[key]) != canonical(y[key]):
            yield f"the member {key!r} differs"


def _in_hashes(role: str, a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[str]:
    return (f"the {role} {name!r} differs" for name in {**a, **b} if a.get(name) != b.get(name))


def _in_generations(a: Generated | None, b: Generated | None) -> Iterator[str]:
    if a and b:
        for setting, value in asdict(a.sampling).items():
            yield from unequal(setting, value, getattr(b.sampling, setting))
        yield from islice(_in_tokens("the prompt's token", a.prompt, b.prompt), 1)
        yield from islice(_in_tokens("token", a.tokens, b.tokens), 1)
    elif a or b:
        yield "only one is of a generation"


def _in_tokens(role: str, a: Sequence[int], b: Sequence[int]) -> Iterator[str]:
    for position, (x, y) in enumerate(zip_longest(a, b, fillvalue="none")):
        if x != y:
            yield f"{role} {position} is the first to differ: {x} and {y}"


def in_nodes_of(a: Receipt, b: Receipt) -> Iterator[str]:
    if min(a.version, b.version) > 1:
        return in_nodes(a.nodes, b.nodes)
    ours, theirs = ([node.in_version_1() for node in each.nodes] for each in (a, b))
    return in_nodes(ours, theirs, binds_types=a.model == b.model)


def in_nodes(
    a: Sequence[NodeHashes], b: Sequence[NodeHashes], binds_types: bool = True
) -> Iterator[str]:
    for x, y in zip_longest(a, b):
        if not (x and y and x.name == y.name):
            yield f"the graphs part: one goes on with {x or 'nothing'}, the other {y or 'nothing'}"
        elif difference := in_hashes_of_node(x, y, binds_types):
            yield f"{x} is the first to differ: it {difference}"


def in_hashes_of_node(a: NodeHashes, b: NodeHashes, binds_types: bool) -> str | None:
    if (a.op_type, a.given, a.operands) != (b.op_type, b.given, b.operands):
        return "is given other inputs, weights, attributes or float types"
    if a.result != b.result:
        return _SAME_GIVEN if binds_types else _SAME_OPERANDS
    return None
