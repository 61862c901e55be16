"""Turns expressions into one Python function of the sizes, which takes microseconds."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, NamedTuple

from fixtensor.fixedpoint.sizes.expressions import FUNCTIONS, Atom, Expression

Relation = Literal["==", "!=", ">="]


class Guard(NamedTuple):
    """A condition on the sizes: how an expression compares with zero."""

    expression: Expression
    relation: Relation


def size_name(position: int) -> str:
    """Name the variable that stands for one of a run's sizes."""
    return f"s[{position}]"


def evaluator(results: Any, guards: Iterable[Guard] = ()) -> Callable[[tuple[int, ...]], Any]:
    """Compile nested tuples of extents. The function returns None where a guard fails.

    Guards are tested in order, since one may keep a later divisor from being zero. The code is
    made of numbers and our own names alone.
    """
    lines: list[str] = []
    names: dict[Hashable, str] = {}

    def named(key: Hashable, code: str) -> str:
        names[key] = f"v{len(names)}"
        lines.append(f"{names[key]} = {code}")
        return names[key]

    def atom_code(atom: Atom) -> str:
        if atom in names:
            return names[atom]
        call = f"{atom.function}({', '.join(map(code_for, atom.arguments))})"
        return named(atom, call if atom.function else atom.text)

    def code_for(x: Any) -> str:
        if isinstance(x, tuple):
            return f"({''.join(code_for(part) + ',' for part in x)})"
        if isinstance(x, Expression):
            return names.get(x) or named(x, x.spelled(atom_code))
        return str(int(x))

    for expression, relation in guards:
        lines.append(f"if not {code_for(expression)} {relation} 0: return None")
    lines.append(f"return {code_for(results)}")
    return _compiled("\n ".join(["def evaluate(s):", *lines]))


@functools.lru_cache(maxsize=64)  # the layers of a network share a few
def _compiled(source: str) -> Callable[[tuple[int, ...]], Any]:
    scope: dict[str, Any] = FUNCTIONS | {"min": min, "max": max}
    exec(source, scope)
    evaluate: Callable[[tuple[int, ...]], Any] = scope["evaluate"]
    return evaluate
