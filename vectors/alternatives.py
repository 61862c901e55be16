"""Other ways in which a circuit may have computed a case, each a usual mistake."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import CHOICES, PRESETS, Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.fusion.storage import Shape
from fixtensor.runtime.plan import Observer, Plan, Step, Value
from fixtensor.runtime.session import Session, model_of, plan_of
from fixtensor.runtime.trace import Trace, traced_run
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.parameters import quantised_parameters

# Each alternative is a run of the whole model, so a large model gets only its first ones.
_MOST_NODES = _MOST_TENSORS = 32
_HIGHEST_RANK = 4

# Its description, a tensor that it alters on purpose, and a call that runs it.
Alternative: TypeAlias = tuple[str, str | None, Callable[[], Trace]]
_Alteration: TypeAlias = Callable[[Observer, Step, Sequence[Value]], tuple[Value, ...]]


def other_choices(session: Session, true: Trace) -> Iterator[Alternative]:
    for words, arithmetic in _with_one_change(session.arithmetic):
        yield words, None, functools.partial(_run_in, arithmetic, session, true)


def other_presets(session: Session, true: Trace) -> Iterator[Alternative]:
    for name, arithmetic in PRESETS.items():
        if arithmetic != session.arithmetic:
            yield f"arithmetic={name}", None, functools.partial(_run_in, arithmetic, session, true)


def other_choices_in_one_node(session: Session, true: Trace) -> Iterator[Alternative]:
    for node in [node.name for node in true.nodes if node.hints][:_MOST_NODES]:
        for words, arithmetic in _with_one_change(session.arithmetic):
            alter = functools.partial(_in_arithmetic, arithmetic, node)
            run = functools.partial(_run_altered, alter, session, true)
            yield f"{words} in node {node!r} alone", None, run


def other_layouts(session: Session, true: Trace) -> Iterator[Alternative]:
    """The circuit takes an input's or a weight's elements to lie in another order of axes."""
    tensors = {**true.inputs, **quantised_parameters(session)}
    movable = [(k, v) for k, v in tensors.items() if isinstance(v, Tensor) and any(orders(v.shape))]
    for name, tensor in movable[:_MOST_TENSORS]:
        for axes in orders(tensor.shape):
            alter = functools.partial(_with_value, name, _misread(tensor, axes))
            run = functools.partial(_run_altered, alter, session, true)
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


class _AlteredPlan(Plan):
    """Another plan, with an alteration between it and any observer."""

    def __init__(self, plan: Plan, alter: _Alteration) -> None:
        self._plan, self._alter = plan, alter

    def run(self, inputs: Mapping[str, Value], observer: Observer = Step.run) -> dict[str, Value]:
        return self._plan.run(inputs, functools.partial(self._alter, observer))


def _run_altered(alter: _Alteration, session: Session, true: Trace) -> Trace:
    with using(session.arithmetic), warnings.catch_warnings(action="ignore"):
        return traced_run(_AlteredPlan(plan_of(session), alter), true.inputs)


def _in_arithmetic(
    arithmetic: Arithmetic, node: str, observer: Observer, step: Step, inputs: Sequence[Value]
) -> tuple[Value, ...]:
    with using(arithmetic if step.node.name == node else None):
        return observer(step, inputs)


def _with_value(
    name: str, value: Value, observer: Observer, step: Step, inputs: Sequence[Value]
) -> tuple[Value, ...]:
    named = zip(step.node.inputs, inputs, strict=True)
    return observer(step, [value if key == name else given for key, given in named])
