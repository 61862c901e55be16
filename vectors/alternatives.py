"""Other ways in which a circuit may have computed a case, each a usual mistake."""

import copy
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import CHOICES, PRESETS, Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.fusion.storage import Shape
from fixtensor.runtime.plan import Plan, Value
from fixtensor.runtime.session import Session, model_of, plan_of
from fixtensor.runtime.trace import Trace, traced_run
from fixtensor.tensor.tensor import AnyTensor, Tensor

# Each alternative is a run of the whole model, so a large model gets only its first ones.
_MOST_NODES = _MOST_TENSORS = 32
_HIGHEST_RANK = 4

# Its description, a tensor that it alters on purpose, and a call that runs it.
Alternative: TypeAlias = tuple[str, str | None, Callable[[], Trace]]


def other_choices(session: Session, true: Trace) -> Iterator[Alternative]:
    for words, arithmetic in _with_one_change(session.arithmetic):
        yield words, None, functools.partial(_run_in, arithmetic, session, true)


def other_presets(session: Session, true: Trace) -> Iterator[Alternative]:
    for name, arithmetic in PRESETS.items():
        if arithmetic != session.arithmetic:
            yield f"arithmetic={name}", None, functools.partial(_run_in, arithmetic, session, true)


def other_choices_in_one_node(session: Session, true: Trace) -> Iterator[Alternative]:
    rounding = [node.name for node in true.nodes if node.hints]
    for name in rounding[:_MOST_NODES]:
        for words, arithmetic in _with_one_change(session.arithmetic):
            plan = _with_node_in(arithmetic, name, plan_of(session))
            run = functools.partial(_run_plan, plan, true.inputs, session.arithmetic)
            yield f"{words} in node {name!r} alone", None, run


def other_layouts(session: Session, true: Trace) -> Iterator[Alternative]:
    """The circuit takes an input's or a weight's elements to lie in another order of axes."""
    tensors = {**true.inputs, **plan_of(session).constants}
    movable = [(k, v) for k, v in tensors.items() if isinstance(v, Tensor) and any(orders(v.shape))]
    for name, tensor in movable[:_MOST_TENSORS]:
        for axes in orders(tensor.shape):
            plan, inputs = copy.copy(plan_of(session)), dict(true.inputs)
            if name in inputs:
                inputs[name] = _misread(tensor, axes)
            else:
                plan.constants = {**plan.constants, name: _misread(tensor, axes)}
            run = functools.partial(_run_plan, plan, inputs, session.arithmetic)
            yield f"{name!r} read as if {layout_words(tensor.shape, axes)}", name, run


def orders(shape: Shape) -> Iterator[Shape]:
    """The permutations of axes that put the elements in new orders."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(long_axes) <= _HIGHEST_RANK:
        for moved in itertools.islice(itertools.permutations(long_axes), 1, None):
            places = dict(zip(long_axes, moved, strict=True))
            yield tuple(places.get(axis, axis) for axis in range(len(shape)))


def layout_words(shape: Shape, axes: Shape) -> str:
    return f"transposed by axes {list(axes)} to shape {[shape[axis] for axis in axes]}"


def _misread(tensor: AnyTensor, axes: Shape) -> AnyTensor:
    assumed = tensor.reshape([tensor.shape[axis] for axis in axes])
    return assumed.transpose(np.argsort(axes).tolist())


def _with_one_change(arithmetic: Arithmetic) -> Iterator[tuple[str, Arithmetic]]:
    for choice, options in CHOICES.items():
        for option in options:
            if option != getattr(arithmetic, choice):
                yield f"{choice}={option}", arithmetic.amended(**{choice: option})


def _run_in(arithmetic: Arithmetic, session: Session, true: Trace) -> Trace:
    with warnings.catch_warnings(action="ignore"):
        other = Session(model_of(session), session.dtype, arithmetic, fuse=session.fuse)
        return other.trace(true.inputs)


def _run_plan(plan: Plan, inputs: Mapping[str, Value], arithmetic: Arithmetic) -> Trace:
    with using(arithmetic), warnings.catch_warnings(action="ignore"):
        return traced_run(plan, inputs)


def _with_node_in(arithmetic: Arithmetic, name: str, plan: Plan) -> Plan:
    (step,) = (step for step in plan.steps if step.node.name == name)

    def function(*inputs: Any, **attributes: Any) -> Any:
        with using(arithmetic):
            return step.operator.function(*inputs, **attributes)

    altered = replace(step, operator=replace(step.operator, function=function))
    plan = copy.copy(plan)
    plan.steps = [altered if other is step else other for other in plan.steps]
    return plan
