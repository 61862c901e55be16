"""Finds where two vector folders part."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.hints import raw_part
from fixtensor.fixedpoint.shapes import Array
from fixtensor.receipts.differences import first_in, in_nodes, in_settings, unequal
from fixtensor.receipts.settings import Settings
from fixtensor.runtime.hashing.runs import HashedRuns, model_hashes
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.vectors.case import Case
from fixtensor.vectors.checking.mismatches import TWO_RECORDS, in_arrays, in_values
from fixtensor.vectors.folder.checksums import file_names, stored_text
from fixtensor.vectors.folder.parameters import Key
from fixtensor.vectors.folder.reader import VectorFolder, parameter_lines, streamed_cases
from fixtensor.vectors.targets.target_files import WIDTHS
from fixtensor.vectors.targets.widths import read_widths


def in_folders(a: VectorFolder, b: VectorFolder) -> list[str]:
    """Two exports of one run agree even if only one has a trace, a field or a target."""
    hashes = (model_hashes(folder.session).model for folder in (a, b))
    found = [
        *unequal("model", *hashes),
        *in_settings(Settings.of(a.session), Settings.of(b.session)),
    ]
    # Both are read to their ends, where each is held to the count in its manifest.
    for x, y in zip_longest(streamed_cases(a), streamed_cases(b)):
        if x and y and (in_case := list(_in_cases(x, y, a, b))):
            found += (f"case {x.id!r}: {difference}" for difference in in_case)
            break
    found += unequal("number of cases", len(a), len(b))
    rest = chain(_in_parameters(a, b), _in_manifests(a, b), _in_circuit_files(a, b))
    return found or list(islice(rest, 1))


def _in_cases(x: Case, y: Case, a: VectorFolder, b: VectorFolder) -> Iterator[str]:
    yield from unequal("id", repr(x.id), repr(y.id))
    yield from unequal("verdict", x.reject or "valid", y.reject or "valid")
    yield from first_in("input", x.inputs, y.inputs)
    outputs = first_in("output", x.outputs or {}, y.outputs or {})
    if x.trace is not None and y.trace is not None:
        yield from islice(_in_traces(x.trace, y.trace), 1)
    elif outputs:
        yield from islice(_in_recomputed(x, y, a, b), 1)
    yield from outputs
    ours, theirs = x.forged or {}, y.forged or {}
    for source in {**ours, **theirs}:
        if source in ours and source in theirs:
            yield from in_arrays(
                f"the forged {source!r}", ours[source], theirs[source], TWO_RECORDS
            )
        else:
            yield f"only one forges {source!r}"


def _in_traces(a: Iterable[NodeTrace], b: Iterable[NodeTrace]) -> Iterator[str]:
    for x, y in zip_longest(a, b):
        if not (x and y and _named(x) == _named(y)):
            yield f"the traces part: one goes on with {_named(x)}, the other {_named(y)}"
            return
        place = f"{_named(x)} is the first to differ:"
        yield from first_in(f"{place} input", x.inputs, y.inputs)
        yield from first_in(f"{place} output", x.outputs, y.outputs)
        ours, theirs = _hint_parts(x), _hint_parts(y)
        # One may leave out what the other has. If each has a part of its own, they conflict.
        if (first := ours.keys() - theirs.keys()) and (second := theirs.keys() - ours.keys()):
            yield f"{place} one has hint {min(first)}, the other {min(second)}"
        for name in filter(theirs.__contains__, ours):
            yield from in_arrays(f"{place} hint {name}", ours[name], theirs[name], TWO_RECORDS)


def _named(node: NodeTrace | None) -> str:
    return f"node {node.name!r} ({node.op_type})" if node else "nothing"


def _hint_parts(node: NodeTrace) -> dict[str, Array]:
    """Each kind is counted apart, so that one which is left out shifts no other."""
    hints = {f"{name!r} ({hint.kind})": hint for name, hint in node.inner_hints.items()}
    counts, seen = Counter(hint.kind for hint in node.hints), Counter[str]()
    for hint in node.hints:
        among = f" of {counts[hint.kind]}" if counts[hint.kind] > 1 else ""
        hints[f"{seen[hint.kind]}{among} ({hint.kind})"] = hint
        seen[hint.kind] += 1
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


def _in_parameters(a: VectorFolder, b: VectorFolder) -> Iterator[str]:
    yield from first_in("parameter", a.parameters, b.parameters)
    if a.manifest.has_parameters and b.manifest.has_parameters:
        ours, theirs = (
            {x.key: x for x in parameter_lines(folder) if x.key != Key(x.key.name)}
            for folder in (a, b)
        )
        for key in ours | theirs:
            x, y = ours.get(key), theirs.get(key)
            if not (x and y) or x.arrays != y.arrays or any(in_values("", x.value, y.value)):
                yield f"the {'unrounded ' * key.is_exact}{key} differs"


def _in_manifests(a: VectorFolder, b: VectorFolder) -> Iterator[str]:
    x, y = a.manifest, b.manifest
    if x.field and y.field:
        yield from unequal("field's prime", x.field.prime, y.field.prime)
        yield from unequal("field", repr(x.field.name), repr(y.field.name))
    if None not in (x.ranges, y.ranges) and x.ranges != y.ranges:
        yield "the ranges differ"
    if x.node and y.node:
        nodes = [x.node, y.node]
        if not (x.node.operands and y.node.operands):
            nodes = [node.in_version_1() for node in nodes]
        yield from in_nodes(nodes[:1], nodes[1:])


def _in_circuit_files(a: VectorFolder, b: VectorFolder) -> Iterator[str]:
    ours, theirs = (set(file_names(folder.path)) for folder in (a, b))
    shared = ours & theirs
    if WIDTHS in shared and read_widths(a.path / WIDTHS) != read_widths(b.path / WIDTHS):
        yield f"{WIDTHS} differs"
    targets = _subfolders(ours) & _subfolders(theirs)
    for name in sorted(name for name in ours | theirs if _subfolders([name]) & targets):
        if name not in shared:
            yield f"{name} {TWO_RECORDS.only_first if name in ours else TWO_RECORDS.only_second}"
        elif stored_text(a.path / name) != stored_text(b.path / name):
            yield f"{name} differs"


def _subfolders(names: Iterable[str]) -> set[str]:
    return {name.partition("/")[0] for name in names if "/" in name}
