"""Other ways in which a circuit may have computed a case, each a usual mistake."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import CHOICES, PRESETS, Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.runtime.planning.planned_node import Observer, PlannedNode, Value
from fixtensor.runtime.session import Session
from fixtensor.runtime.trace import NodeTrace
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.folder.parameters import quantised_parameters

_HIGHEST_RANK = 4

_Alteration: TypeAlias = Callable[[Observer, PlannedNode, Sequence[Value]], tuple[Value, ...]]


def _unaltered(observer: Observer, step: PlannedNode, inputs: Sequence[Value]) -> tuple[Value, ...]:
    return observer(step, inputs)


@dataclass(frozen=True)
class Alternative:
    words: str
    arithmetic: Arithmetic
    """What the model is loaded and run in."""
    alter: _Alteration = _unaltered
    """Runs each step through an observer, with any change."""


def other_choices(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    return itertools.starmap(Alternative, _with_one_change(session.arithmetic))


def other_presets(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    for name, arithmetic in PRESETS.items():
        if arithmetic != session.arithmetic:
            yield Alternative(f"arithmetic={name}", arithmetic)


def other_choices_in_one_node(
    session: Session, suspects: Sequence[NodeTrace]
) -> Iterator[Alternative]:
    for node in (node.name for node in suspects if node.hints):
        for words, arithmetic in _with_one_change(session.arithmetic):
            alter = functools.partial(_in_arithmetic, arithmetic, node)
            yield Alternative(f"{words} in node {node!r} alone", session.arithmetic, alter)


def other_layouts(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    """The circuit takes an input's or a weight's elements to lie in another order of axes."""
    given = {*(info.name for info in session.get_inputs()), *quantised_parameters(session)}
    read = {name: value for node in suspects for name, value in node.inputs.items()}
    for name, tensor in read.items():
        for axes in orders(tensor.shape) if name in given and isinstance(tensor, Tensor) else ():
            words = f"{name!r} read as if {layout_words(tensor.shape, axes)}"
            alter = functools.partial(_with_value, name, _misread(tensor, axes))
            yield Alternative(words, session.arithmetic, alter)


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


def _in_arithmetic(
    arithmetic: Arithmetic,
    node: str,
    observer: Observer,
    step: PlannedNode,
    inputs: Sequence[Value],
) -> tuple[Value, ...]:
    if step.node.name != node:
        return observer(step, inputs)
    with using(arithmetic):
        return observer(replace(step, function=step.operator.bound(arithmetic)), inputs)


def _with_value(
    name: str, value: Value, observer: Observer, step: PlannedNode, inputs: Sequence[Value]
) -> tuple[Value, ...]:
    named = zip(step.node.inputs, inputs, strict=True)
    return observer(step, [value if key == name else given for key, given in named])
