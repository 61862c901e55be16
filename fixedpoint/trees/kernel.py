"""The walk through decision trees as a kernel, and the check that it must pass."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.trees.walk import TreeTables, plain_walk

# This many rows descend one tree together. Their steps are independent and free of branches, so the
# processor overlaps them, and the tree stays in its nearest cache.
_BLOCK = 128
_NODE = ir.IntType(32)


def compiled_walk(
    call: Callable[..., None], trees: TreeTables, keys: Array, missing: int, totals: Array
) -> None:
    """Do what `plain_walk` does. There must be a row and a tree."""
    sizes = *keys.shape, totals.shape[1], len(trees.roots), len(trees.tests), missing
    keys, tables = np.ascontiguousarray(keys, np.int64), map(np.ascontiguousarray, trees)
    call(np.array(sizes, np.int64).tobytes(), None, keys, totals, *tables)


@dataclass(frozen=True)
class WalkSource(PlainSource):
    adds: bool

    @property
    def array_count(self) -> int:
        return 2 + len(TreeTables._fields)

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, self.array_count)
        _Emitter(code, self.adds).walk()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        trees, keys, missing = _sample()
        wanted = np.zeros((len(keys), trees.vote_columns.max() + 1), np.int64)
        plain_walk(trees, keys, missing, self.adds, wanted)
        for count in (len(keys), _BLOCK + 1, _BLOCK, *range(1, _BLOCK, 7)):
            found = np.zeros_like(wanted)
            compiled_walk(call, trees, keys[:count], missing, found)
            found[count:] += wanted[count:]  # the rows beyond must have been left alone
            if len(wrong := np.flatnonzero((found != wanted).any(axis=1))):
                row = wrong[0]
                return f"trees give {found[row]} and not {wanted[row]} for row {row} of {count}"
        return ""


class _Cells:
    """An array in the kernel, read and written as words. Cells of 32 bits are unsigned."""

    def __init__(self, code: Builder, start: Value, kind: Value = WORD) -> None:
        self._code, self._start, self._kind = code, start, kind

    def __getitem__(self, index: Value | int) -> Value:
        return self._code.zext(self._code.load(self._address(index), typ=self._kind), WORD)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self._code.store(self._code.trunc(value, self._kind), self._address(index))

    def row(self, index: Value, length: Value | int) -> "_Cells":
        return _Cells(self._code, self._address(self._code.mul(index, _word(length))), self._kind)

    def _address(self, index: Value | int) -> Value:
        return self._code.gep(self._start, [_word(index)], inbounds=True, source_etype=self._kind)


class _Emitter:
    def __init__(self, code: Builder, adds: bool) -> None:
        self._code, self._adds = code, adds
        sizes = code.function.args[0]
        self._rows, self._features, self._columns, self._trees, self._branches, self._missing = (
            _Cells(code, sizes)[index] for index in range(6)
        )
        keys, totals, roots, tests, links, *votes = code.arrays(2 + len(TreeTables._fields))
        self._keys, self._totals, self._tests = (_Cells(code, x) for x in (keys, totals, tests))
        self._roots, self._links = _Cells(code, roots, _NODE), _Cells(code, links, _NODE)
        self._vote_starts, self._vote_columns, self._vote_weights = (_Cells(code, x) for x in votes)
        # The node that each row of a block has reached, and a queue of those not yet at a leaf.
        self._reached = _Cells(code, code.alloca(_NODE, _BLOCK), _NODE)
        self._queue = _Cells(code, code.alloca(_NODE, _BLOCK), _NODE)
        self._queued = _Cells(code, code.alloca(WORD))

    def walk(self) -> None:
        code = self._code
        with code.loop(code.udiv(code.add(self._rows, WORD(_BLOCK - 1)), WORD(_BLOCK))) as block:
            first = code.mul(block, WORD(_BLOCK))
            size = code.extreme("<", code.sub(self._rows, first), WORD(_BLOCK))
            keys = self._keys.row(first, self._features)
            totals = self._totals.row(first, self._columns)
            with code.loop(self._trees) as tree:
                self._descend(self._roots[tree], keys, size)
                with code.loop(size) as row:
                    leaf = code.sub(self._reached[row], self._branches)
                    self._vote(leaf, totals.row(row, self._columns))
        code.ret_void()

    def _descend(self, root: Value, keys: _Cells, size: Value) -> None:
        code, reached, queue, queued = self._code, self._reached, self._queue, self._queued
        with code.loop(size) as row:
            reached[row], queue[row] = root, row
        queued[0] = code.mul(size, self._is_branch(root))
        with code.loop_while(lambda: code.icmp_signed(">", queued[0], WORD(0))):
            count, queued[0] = queued[0], WORD(0)
            with code.loop(count) as place:
                row = queue[place]
                reached[row] = child = self._child(reached[row], keys.row(row, self._features))
                queued[0] = code.add(queued[0], self._is_branch(child))
            # A loop of its own, since loads may have to wait for the addresses of earlier stores.
            with code.if_then(code.icmp_signed("<", queued[0], count)):
                self._drop_finished(count)

    def _drop_finished(self, count: Value) -> None:
        code, queue, kept = self._code, self._queue, self._code.variable(WORD(0))
        with code.loop(count) as place:
            queue[code.load(kept)] = row = queue[place]  # the next overwrites it, unless it counts
            code.store(code.add(code.load(kept), self._is_branch(self._reached[row])), kept)

    def _child(self, branch: Value, keys: _Cells) -> Value:
        code, test, links = self._code, self._tests.row(branch, 2), self._links.row(branch, 4)
        key = keys[links[0]]
        is_inside = code.and_(self._flag("<=", test[0], key), self._flag("<=", key, test[1]))
        is_missing = self._flag("==", key, self._missing)
        return links[code.or_(code.add(WORD(1), is_inside), code.mul(WORD(3), is_missing))]

    def _vote(self, leaf: Value, totals: _Cells) -> None:
        code, starts = self._code, self._vote_starts.row(leaf, 1)
        first, end = starts[0], starts[1]
        with code.if_then(code.icmp_signed("<", first, end)), code.loop(code.sub(end, first)) as n:
            vote = code.add(first, n)
            column, weight = self._vote_columns[vote], self._vote_weights[vote]
            if self._adds:
                totals[column] = code.add(totals[column], weight)
            else:
                totals[column] = code.extreme(">", totals[column], weight)

    def _is_branch(self, node: Value) -> Value:
        return self._flag("<", node, self._branches)

    def _flag(self, relation: str, a: Value, b: Value) -> Value:
        return self._code.zext(self._code.icmp_signed(relation, a, b), WORD)


def _word(value: Value | int) -> Value:
    return WORD(value) if isinstance(value, int) else value


def _sample() -> tuple[TreeTables, Array, int]:
    """Trees of uneven depth, some a lone leaf, whose keys are often missing or at a test's end."""
    rng, branches, leaves, features = np.random.default_rng(0), 60, 20, 5
    values = np.array([-(2**62), 1 - 2**62, -(2**32), -1, 0, 1, 2**31, 2**32, 2**62 - 1])
    children = np.arange(branches)[:, None] + rng.integers(1, leaves + 1, (branches, 3))
    links = np.column_stack([rng.integers(features, size=branches), children])
    starts = np.append(0, np.arange(leaves) % 4).cumsum()
    trees = TreeTables(
        roots=np.arange(0, branches + leaves, 7, dtype=np.uint32),
        tests=np.sort(rng.choice(values[1:], (branches, 2))),
        links=links.astype(np.uint32),
        vote_starts=starts,
        vote_columns=rng.integers(12, size=starts[-1]),
        vote_weights=rng.integers(-(2**56), 2**56, starts[-1]),
    )
    return trees, rng.choice(values, (2 * _BLOCK + 67, features)), int(values[0])
