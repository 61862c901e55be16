"""Recomputes one case."""

from itertools import chain

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, located
from fixtensor.runtime.batching.splitting import converted
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.case import ERROR_REASONS, Case, MismatchError, reason_for
from fixtensor.vectors.checking import mismatches
from fixtensor.vectors.checking.forged import check_forged
from fixtensor.vectors.runs import lazy_trace, named_outputs


def check_case(session: Session, case: Case) -> None:
    """Raise a MismatchError unless the case deserves its verdict."""
    with located(f"case {case.id!r}"):
        if case.outputs is None and case.reject not in (*ERROR_REASONS, "range"):
            raise InvalidValueError("it has no outputs")
        taken = converted(session, case.inputs)  # which would take another format too
        mismatches.forbid(
            mismatches.in_named("input", case.inputs, {x: taken[x] for x in case.inputs})
        )
        try:
            outputs = named_outputs(session, case.inputs)
        except FixtensorError as error:
            if not isinstance(error, ArithmeticError):
                raise
            if case.reject != reason_for(error):
                raise MismatchError(f"it fails unexpectedly: {error}") from error
            if forged := sorted(case.inputs.keys() & (case.forged or {})):
                words = f"it overflows as it is, so it cannot forge the input {forged[0]!r}"
                raise MismatchError(words) from error
            return
        if case.reject in ERROR_REASONS:
            raise MismatchError(f"it should be rejected ({case.reject}), but it can be computed")
        if case.reject == "range":
            check_forged(session, case)
            return

        nodes = mismatches.paired_nodes(case.trace or (), lazy_trace(session, case.inputs))
        in_nodes = (
            difference
            for pair in nodes
            for compare in _COMPARISONS[case.reject]
            for difference in compare(*pair)
        )
        in_outputs = mismatches.in_named("output", case.outputs or {}, outputs)
        found = in_nodes if case.reject == "hint" else chain(in_nodes, in_outputs)
        if case.reject is None:
            mismatches.forbid(found)
        elif all(isinstance(difference, mismatches.Misnamed) for difference in found):
            raise MismatchError(f"it should be rejected, but every {case.reject} is right")


# What is compared in a trace, for each verdict.
_COMPARISONS = {
    None: (mismatches.in_node, mismatches.in_hints),
    "output": (mismatches.in_node,),
    "hint": (mismatches.in_hints,),
}
