"""Finds where two records of a run part: receipts, vector folders or JSON outputs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, located
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.hints import raw_part
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.trace import NodeTrace
from fixtensor.vectors.case import Case
from fixtensor.vectors.checking.mismatches import TWO_RECORDS, in_arrays, in_named
from fixtensor.vectors.checking.verification import check_cut
from fixtensor.vectors.folder.encoding import decode_named
from fixtensor.vectors.folder.manifest import NodeHashes
from fixtensor.vectors.folder.reader import VectorFolder, streamed_cases
from fixtensor.vectors.hashing.runs import HashedRuns, model_hashes
from fixtensor.vectors.receipts.receipt import Generated, Receipt, check_root, read_json

Source: TypeAlias = Receipt | str | os.PathLike[str]
Record: TypeAlias = Receipt | VectorFolder | dict[str, Value]


class Settings(NamedTuple):
    dtype: Format
    arithmetic: Arithmetic
    patterns: Sequence[str]


def diff(first: Source, second: Source) -> list[str]:
    """Say in what two runs differ, down to the first node. The list is empty if they agree.

    Args:
        first: A receipt or its file, a vector folder, or the JSON outputs of `fixtensor run`.
        second: Another of the same kind. A receipt may also meet the folder of one of its nodes.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts
        >>> feed = {"image": np.load("samples.npy")}
        >>> _, ours = receipts.run(Session("model.onnx"), feed)
        >>> _, theirs = receipts.run(Session("model.onnx", arithmetic="floor"), feed)
        >>> receipts.diff(ours, ours)
        []
        >>> receipts.diff(ours, theirs)
        ['the rounding differs: half_even and floor', "node 'conv' (Conv) is the first to ..."]
    """
    records = _opened(first), _opened(second)
    for record in records:
        if isinstance(record, Receipt):
            check_root(record)
    match records:
        case Receipt() as a, Receipt() as b:
            return list(in_receipts(a, b))
        case VectorFolder() as a, VectorFolder() as b:
            return list(_in_folders(a, b))
        case (Receipt() as a, VectorFolder() as b) | (VectorFolder() as b, Receipt() as a):
            return list(_at_cut(a, b))
        case dict() as a, dict() as b:
            return _first_in("output", a, b)
    raise InvalidValueError("compare two receipts, two vector folders or two JSON outputs")


def _opened(source: Source) -> Record:
    if isinstance(source, Receipt):
        return source
    if (path := Path(source)).is_dir():
        return VectorFolder(path)
    document = read_json(path)
    with located(str(path)):
        if isinstance(document, dict) and document.keys() == {"outputs", "digest"}:
            return decode_named(document, "outputs")
        return Receipt(document)


def _unequal(subject: str, a: object, b: object) -> Iterator[str]:
    if a != b:
        yield f"the {subject} differs: {a} and {b}"


def _first_in(role: str, a: Mapping[str, Value], b: Mapping[str, Value]) -> list[str]:
    return list(islice(in_named(role, a, b, TWO_RECORDS), 1))


def in_settings(a: Settings | Receipt, b: Settings | Receipt) -> Iterator[str]:
    yield from _unequal("format", a.dtype.name, b.dtype.name)
    for choice, value in asdict(a.arithmetic).items():
        yield from _unequal(choice.replace("_", " "), value, getattr(b.arithmetic, choice))
    yield from _unequal("fusing", sorted(a.patterns), sorted(b.patterns))


# Receipts


def in_receipts(a: Receipt, b: Receipt) -> Iterator[str]:
    """What differs among the things that the runs were given, and then the first result."""
    found = [
        *_unequal("model", a.model, b.model),
        *in_settings(a, b),
        *_unequal("batch size", a.batch_size or "all rows", b.batch_size or "all rows"),
        *_in_generations(a.generated, b.generated),
        *islice(_in_hashes("input", a.inputs, b.inputs), 1),
    ]
    results = chain(
        in_nodes(a.nodes, b.nodes),
        _in_hashes("output", a.outputs, b.outputs),
        _unequal("digest", a.digest, b.digest),
    )
    found += islice(results, 1)
    yield from found or _unequal("root", a.root, b.root)


def _in_hashes(role: str, a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[str]:
    return (f"the {role} {name!r} differs" for name in {**a, **b} if a.get(name) != b.get(name))


def _in_generations(a: Generated | None, b: Generated | None) -> Iterator[str]:
    if a and b:
        for setting, value in asdict(a.sampling).items():
            yield from _unequal(setting, value, getattr(b.sampling, setting))
        yield from islice(_in_tokens("the prompt's token", a.prompt, b.prompt), 1)
        yield from islice(_in_tokens("token", a.tokens, b.tokens), 1)
    elif a or b:
        yield "only one is of a generation"


def _in_tokens(role: str, a: Sequence[int], b: Sequence[int]) -> Iterator[str]:
    for position, (x, y) in enumerate(zip_longest(a, b, fillvalue="none")):
        if x != y:
            yield f"{role} {position} is the first to differ: {x} and {y}"


def in_nodes(a: Sequence[NodeHashes], b: Sequence[NodeHashes]) -> Iterator[str]:
    for x, y in zip_longest(a, b):
        if not (x and y and x.name == y.name):
            yield f"the graphs part: one goes on with {x or 'nothing'}, the other {y or 'nothing'}"
        elif (x.op_type, x.given) != (y.op_type, y.given):
            yield f"{x} is the first to differ: it is given other inputs, weights or attributes"
        elif x.result != y.result:
            yield f"{x} is the first to differ: it is given the same, and has another result"


def _at_cut(receipt: Receipt, folder: VectorFolder) -> Iterator[str]:
    if (cut := folder.manifest.node) is None:
        raise InvalidValueError(
            f"{folder.path} holds no single node; cut one out with `fixtensor vectors --node`"
        )
    check_cut(folder)  # or its manifest could claim any hashes
    stored = folder.manifest
    yield from in_settings(receipt, Settings(stored.dtype, stored.arithmetic, receipt.patterns))
    if claimed := [node for node in receipt.nodes if node.name == cut.name]:
        for node in claimed:
            if (node.op_type, node.given) != (cut.op_type, cut.given):
                yield f"in the receipt, {cut} is given other inputs, weights or attributes"
            elif node.result != cut.result:
                yield f"in the receipt, {cut} is given the same, and has another result"
    else:
        yield f"the receipt has no {cut}"


# Vector folders


def _in_folders(a: VectorFolder, b: VectorFolder) -> Iterator[str]:
    hashes = (model_hashes(folder.session).model for folder in (a, b))
    yield from _unequal("model", *hashes)
    yield from in_settings(_settings(a), _settings(b))
    for x, y in zip(streamed_cases(a), streamed_cases(b), strict=False):
        if found := list(_in_cases(x, y, a, b)):
            yield from (f"case {x.id!r}: {difference}" for difference in found)
            break
    yield from _unequal("number of cases", len(a), len(b))


def _settings(folder: VectorFolder) -> Settings:
    return Settings(folder.manifest.dtype, folder.manifest.arithmetic, folder.session.patterns)


def _in_cases(x: Case, y: Case, a: VectorFolder, b: VectorFolder) -> Iterator[str]:
    yield from _unequal("id", repr(x.id), repr(y.id))
    yield from _unequal("verdict", x.reject or "valid", y.reject or "valid")
    yield from _first_in("input", x.inputs, y.inputs)
    outputs = _first_in("output", x.outputs or {}, y.outputs or {})
    if x.trace is not None and y.trace is not None:
        yield from islice(_in_traces(x.trace, y.trace), 1)
    elif outputs:
        yield from islice(_in_recomputed(x, y, a, b), 1)
    yield from outputs


def _in_traces(a: Iterable[NodeTrace], b: Iterable[NodeTrace]) -> Iterator[str]:
    for x, y in zip(a, b, strict=False):
        if x.name != y.name:
            yield f"the traces part: one goes on with node {x.name!r}, the other node {y.name!r}"
        place = f"node {x.name!r} ({x.op_type}) is the first to differ:"
        yield from _first_in(f"{place} input", x.inputs, y.inputs)
        yield from _first_in(f"{place} output", x.outputs, y.outputs)
        ours, theirs = _hint_parts(x), _hint_parts(y)
        for name in filter(theirs.__contains__, ours):  # a trace may leave some out
            yield from in_arrays(f"{place} hint {name}", ours[name], theirs[name], TWO_RECORDS)


def _hint_parts(node: NodeTrace) -> dict[str, Array]:
    hints = {f"{number} ({hint.kind})": hint for number, hint in enumerate(node.hints)}
    hints |= {repr(name): hint for name, hint in node.inner_hints.items()}
    return {
        f"{key}, {part}": raw_part(hint, part)
        for key, hint in hints.items()
        for part in hint.values
    }


def _in_recomputed(x: Case, y: Case, a: VectorFolder, b: VectorFolder) -> Iterator[str]:
    """Folders without traces still hold all that their nodes' results follow from."""
    first, second = HashedRuns(a.session), HashedRuns(b.session)
    try:
        first.run(x.inputs)
        second.run(y.inputs)
    except FixtensorError as error:
        yield f"it cannot be recomputed: {error}"
        return
    yield from in_nodes(list(first.nodes().values()), list(second.nodes().values()))
    yield "recomputed, every node agrees, so a stored output is wrong; `verify` tells which"
