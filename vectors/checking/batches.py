"""Recomputes plain cases of one row as a batch, where that provably changes no bit.

A batch can only confirm its cases. Where it does not, each runs alone, which words the error.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import arithmetic
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.runtime.analysis.independence import row_width
from fixtensor.runtime.batching.splitting import BATCH_ELEMENTS
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import Tensor
from fixtensor.vectors.case import Case
from fixtensor.vectors.checking.cases import check_case

_FEWEST_CASES, _MOST_CASES = 32, 1000


def checked_cases(session: Session, cases: Iterable[Case]) -> Iterator[Case]:
    """Yield each case that deserves its verdict, and raise at the first that does not."""
    for first, *others in _alike(cases):
        check_case(session, first)  # so the proof that rows are independent is put to a test, too
        yield first
        are_confirmed = len(others) >= _FEWEST_CASES and _are_right_together(session, first, others)
        for case in others:
            if not are_confirmed:
                check_case(session, case)
            yield case


def _alike(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Group neighbours of one kind. A damaged line is reported after the cases before it."""
    group: list[Case] = []
    kind, room = None, 0
    try:
        for case in cases:
            if (own := _kind_of(case)) != kind and group:
                yield group
                group = []
            if not group:
                kind, room = own, 1 if own is None else _room_for(case)
            group.append(case)
            if len(group) >= room:
                yield group
                group = []
    except FixtensorError:
        yield from filter(None, [group])
        raise
    yield from filter(None, [group])


def _kind_of(case: Case) -> Hashable:
    """The names, types and shapes of a valid case that is nothing but single rows; else None."""
    if case.reject or case.trace is not None or not case.inputs or not case.outputs:
        return None
    named = *case.inputs.items(), *case.outputs.items()
    if not all(isinstance(x, Tensor) and x.shape[:1] == (1,) for _, x in named):
        return None
    return len(case.inputs), *[(name, element(x), x.shape) for name, x in named]


def _room_for(case: Case) -> int:
    size: int = sum(x.size for x in (*case.inputs.values(), *(case.outputs or {}).values()))
    return min(BATCH_ELEMENTS // max(size, 1), _MOST_CASES)


def _are_right_together(session: Session, first: Case, cases: Sequence[Case]) -> bool:
    try:
        with arithmetic(session.arithmetic):
            width = row_width(bound_graph_of(session), first.inputs, first.inputs)
        if width is None:
            return False
        rows = max(BATCH_ELEMENTS // max(width, 1), 1)
        for part in (cases[start : start + rows] for start in range(0, len(cases), rows)):
            inputs, outputs = (
                _joined([x.inputs for x in part]),
                _joined([x.outputs or {} for x in part]),
            )
            check_case(session, Case(inputs, outputs))
    except FixtensorError:
        return False
    return True


def _joined(rows: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
    return {name: moves.concatenated([row[name] for row in rows]) for name in rows[0]}
