"""Puts into words how two receipts, or their parts, differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice, zip_longest

from fixtensor.receipts.generated import Generated
from fixtensor.receipts.receipt import Receipt, statement
from fixtensor.receipts.settings import Settings
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.generation.requests import Transcript
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.hashing.values import canonical
from fixtensor.vectors.checking.mismatches import TWO_RECORDS, in_named

_SAME_GIVEN = "is given the same, and has another result"
_SAME_OPERANDS = (
    "has the same inputs and weights, and another result; a receipt of version 1 does not say "
    "which float types a node has, so only the model can settle that"
)
_NO_NODES = (
    "to find the first node that differs, have each side write its node hashes with "
    "`fixtensor verify RECEIPT --model MODEL --save-nodes FILE`, and `diff` those files"
)


def unequal(subject: str, a: object, b: object) -> Iterator[str]:
    if a != b:
        yield f"the {subject} differs: {a} and {b}"


def first_in(role: str, a: Mapping[str, Value], b: Mapping[str, Value]) -> list[str]:
    return list(islice(in_named(role, a, b, TWO_RECORDS), 1))


def in_settings(a: Settings | Receipt, b: Settings | Receipt) -> Iterator[str]:
    yield from _in_formats(a.formats, b.formats)
    for choice, value in asdict(a.arithmetic).items():
        yield from unequal(choice.replace("_", " "), value, getattr(b.arithmetic, choice))
    yield from unequal("fusing", sorted(a.patterns), sorted(b.patterns))


def _in_formats(a: Formats, b: Formats) -> Iterator[str]:
    """The first difference of each kind, or all of both where only one has several formats."""
    if a == b:
        return
    if a.is_uniform != b.is_uniform:
        unfused = (replace(each, fuse=()) for each in (a, b))
        sides = (
            f"{each} throughout" if each.is_uniform else f"several ({each})" for each in unfused
        )
        yield f"the formats differ: {' and '.join(sides)}"
        return
    x, y = a.to_dict(), b.to_dict()
    yield from unequal("format" if a.is_uniform else "base format", x["base"], y["base"])
    yield from unequal("setting exact_factors", a.exact_factors, b.exact_factors)
    kinds: list[tuple[str, Mapping[str, object], Mapping[str, object], object]] = [
        ("format of input", x.get("inputs", {}), y.get("inputs", {}), "the base"),
        ("format of node", x.get("nodes", {}), y.get("nodes", {}), "the base"),
        ("setting weight_bits of node", a.weight_bits, b.weight_bits, "none"),
        ("setting as_floats of node", _marked(a.as_floats), _marked(b.as_floats), False),
        ("setting finite_masks of input", _marked(a.finite_masks), _marked(b.finite_masks), False),
    ]
    for subject, ours, theirs, usual in kinds:
        found = (
            unequal(f"{subject} {name!r}", ours.get(name, usual), theirs.get(name, usual))
            for name in {**ours, **theirs}
        )
        yield from islice(chain.from_iterable(found), 1)


def _marked(names: Sequence[str]) -> dict[str, bool]:
    return dict.fromkeys(names, True)


def in_receipts(a: Receipt, b: Receipt) -> list[str]:
    """What differs among the things that the runs were given, and then the first result."""
    # A generation has inputs and outputs only beside its nodes: those of the run that gave them.
    have_runs = all(each.nodes is not None or not each.generated for each in (a, b))
    found = [
        *unequal("model", a.model, b.model),
        *in_settings(a, b),
        *unequal("batch size", a.batch_size or "all rows", b.batch_size or "all rows"),
        *_in_generations(a.generated, b.generated),
        *islice(_in_hashes("input", a.inputs, b.inputs), int(have_runs)),
    ]
    if have_runs:
        results = chain(
            in_nodes_of(a, b),
            _in_hashes("output", a.outputs, b.outputs),
            unequal("digest", a.digest, b.digest),
        )
        found += islice(results, 1)
    return found or list(islice(_in_documents(a, b), 1))


def advice_on_nodes(a: Receipt, b: Receipt) -> list[str]:
    """Say how to go on, if the results differ and a receipt cannot tell where they part."""
    ours, theirs = (x.generated.tokens if x.generated else x.digest for x in (a, b))
    return [_NO_NODES] if ours != theirs and None in (a.nodes, b.nodes) else []


def _in_documents(a: Receipt, b: Receipt) -> Iterator[str]:
    """Whatever else the roots bind, such as an order, or a member that we do not know."""
    x, y = statement(a, b), statement(b, a)
    for key in x | y:
        if canonical(x.get(key)) != canonical(y.get(key)):
            yield f"the member {key!r} differs"


def _in_hashes(role: str, a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[str]:
    return (f"the {role} {name!r} differs" for name in {**a, **b} if a.get(name) != b.get(name))


def _in_generations(a: Generated | None, b: Generated | None) -> Iterator[str]:
    if a and b:
        for setting, value in asdict(a.sampling).items():
            yield from unequal(setting, value, getattr(b.sampling, setting))
        if a.transcript and b.transcript:
            yield from _in_transcripts(a.transcript, b.transcript)
        yield from islice(_in_tokens("the prompt's token", a.prompt, b.prompt), 1)
        yield from islice(_in_tokens("the decoder's token", a.decoder_prompt, b.decoder_prompt), 1)
        yield from islice(_in_hashes("input", a.inputs, b.inputs), 1)
        yield from islice(_in_tokens("token", a.tokens, b.tokens), 1)
        if a.ending and b.ending:
            for name, value in a.ending._asdict().items():
                yield from unequal(f"member {name!r}", value, getattr(b.ending, name))
    elif a or b:
        yield "only one is of a generation"


def _in_transcripts(a: Transcript, b: Transcript) -> Iterator[str]:
    for name, value in vars(a).items():
        if value != getattr(b, name):
            yield f"the transcripts differ in their {name}"


def _in_tokens(role: str, a: Sequence[int], b: Sequence[int]) -> Iterator[str]:
    for position, (x, y) in enumerate(zip_longest(a, b, fillvalue="none")):
        if x != y:
            yield f"{role} {position} is the first to differ: {x} and {y}"


def in_nodes_of(a: Receipt, b: Receipt) -> Iterator[str]:
    if a.nodes is None or b.nodes is None:
        return iter(())
    if min(a.version, b.version) > 1:
        return in_nodes(a.nodes, b.nodes)
    ours, theirs = ([node.in_version_1() for node in nodes] for nodes in (a.nodes, b.nodes))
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
        return "is given other inputs, weights, attributes, float types or formats"
    if a.result != b.result:
        return _SAME_GIVEN if binds_types else _SAME_OPERANDS
    return None
