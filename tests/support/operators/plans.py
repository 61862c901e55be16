"""Comparing a case's compiled plan with its operator on the interpreter, as its sizes change."""

import numpy as np

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from support.operators.nodes import one_node_model
from support.operators.programs import outcome, with_constant_integers
from support.plans import activity

_MOST_RESIZED = 3  # of the feeds that the operator accepts


def open_axis_count(case):
    """Count the axes that a plan can leave open; -1 if an input is empty, and takes no kernel."""
    sizes = [size for x in case.inputs if isinstance(x, np.ndarray) for size in x.shape]
    return -1 if 0 in sizes else sum(size > 1 for size in sizes)


def check_plan(row, case, dtype, rounding):
    """Whether it ran as a plan: as it is, or else with its sizes and indices as constants."""
    with ft.arithmetic(rounding=rounding):
        return _check(row, case, dtype) or _check(row, with_constant_integers(case), dtype)


def _check(row, case, dtype):
    model, feeds = one_node_model(row, case)
    for info in model.graph.input:
        for axis in info.type.tensor_type.shape.dim:
            axis.Clear()
    try:
        session, reference = (ft.Session(model, dtype) for _ in range(2))
    except ft.FixtensorError:
        return False

    def is_accepted(feeds):
        with forced_engine("interpreted"):
            wanted = outcome(lambda: dict(enumerate(reference.run(None, feeds))))
        with forced_engine("compiled"):
            found = outcome(lambda: dict(enumerate(session.run(None, feeds))))
        assert found == wanted, f"{case} in {dtype.__name__}, {session.arithmetic}, with {feeds}"
        return not isinstance(wanted, str)

    with activity() as seen:
        if not is_accepted(feeds):
            return False
        is_accepted(feeds)  # now that there is a recording to find
    if not seen.compiled_runs or any(recording.opaque for recording in seen.recordings):
        return False
    accepted = 0
    for other in _resized(feeds):
        if (accepted := accepted + is_accepted(other)) == _MOST_RESIZED:
            break
    return True


def _resized(feeds):
    """Yield feeds of the same elements at other sizes, which the operator may refuse.

    Axes that must agree have one size, so those change together: all such, or else those that have
    one position, counted from the front or from the back.
    """
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    groups = {}
    for name, x in arrays.items():
        for axis, size in enumerate(x.shape):
            for position in (None, axis, axis - x.ndim) if size > 1 else ():
                groups.setdefault((size, position), []).append((name, axis))
    rng = np.random.default_rng(0)
    for number, group in enumerate(dict.fromkeys(map(tuple, groups.values()))):
        changed = dict(feeds)
        is_lone = len(dict(group)) == len(group)  # in its array, which may then grow long
        for name, axis in group:
            size = arrays[name].shape[axis]
            other = (size + 1, size + (33 if is_lone else 2), 2 + (size == 2))[number % 3]
            changed[name] = changed[name].take(rng.integers(size, size=other), axis)
        yield changed
