"""Other ways in which a circuit may have computed a case, each a usual mistake."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import CHOICES, PRESETS, Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, fixed_format, format_of
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.support.weights import Weights, whole_numbers
from fixtensor.runtime.binding.bound_node import BoundNode, Observer, Value
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.operands import integers
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.diagnosis.scales import Scale
from fixtensor.vectors.folder.parameters import rounded_parameters

_HIGHEST_RANK = 4

_Alteration: TypeAlias = Callable[[Observer, BoundNode, Sequence[Value]], tuple[Value, ...]]


def _unaltered(observer: Observer, bound: BoundNode, inputs: Sequence[Value]) -> tuple[Value, ...]:
    return observer(bound, inputs)


@dataclass(frozen=True)
class Alternative:
    words: str
    arithmetic: Arithmetic
    """What the model is loaded and run in."""
    alter: _Alteration = _unaltered
    """Runs each node through an observer, with any change."""
    dtype: type[Fixed] | None = None
    """The one format, if it takes the place of ours."""


def other_choices(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    return itertools.starmap(Alternative, _with_one_change(session.arithmetic))


def other_presets(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    for name, arithmetic in PRESETS.items():
        if arithmetic != session.arithmetic:
            yield Alternative(f"arithmetic={name}", arithmetic)


def other_formats(
    scales: Iterable[Scale | None], session: Session, suspects: Sequence[NodeTrace]
) -> Iterator[Alternative]:
    """The binary scales that the witness seems to have, with as many whole bits as ours.

    Where we have several formats, the circuit may have one throughout, whatever its scale seems.
    """
    whole_bits, is_uniform = format_of(session.dtype).whole_bits, session.formats.is_uniform
    seen = sorted({x.exponent for x in scales if x and x.base == 2 and x.exponent < WIDEST})
    dtypes = [fixed_format(bits, min(max(bits + whole_bits, 2), WIDEST)) for bits in seen]
    usual: list[type[Fixed]] = [] if is_uniform else [FP16x16, session.dtype]
    remark = "" if is_uniform else " throughout" + ", with the same fusing" * bool(session.patterns)
    for dtype in dict.fromkeys(usual + dtypes):
        yield Alternative(f"dtype={dtype.__name__}{remark}", session.arithmetic, dtype=dtype)


def other_choices_in_one_node(
    session: Session, suspects: Sequence[NodeTrace]
) -> Iterator[Alternative]:
    for node in (node.name for node in suspects if node.hints):
        for words, arithmetic in _with_one_change(session.arithmetic):
            alter = functools.partial(_in_arithmetic, arithmetic, node)
            yield Alternative(f"{words} in node {node!r} alone", session.arithmetic, alter)


def other_layouts(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    """The circuit takes an input's or a weight's elements to lie in another order."""
    weights = {key.name for key in rounded_parameters(session)}
    given = {*(info.name for info in session.get_inputs()), *weights}
    read = {name: x for node in suspects for name, x in node.inputs.items() if name in given}
    tensors = {name: x for name, x in read.items() if isinstance(x, Tensor)}
    for name, tensor in tensors.items():
        for axes in orders(tensor.shape):
            words = f"{name!r} read as if {layout_words(tensor.shape, axes)}"
            alter = functools.partial(_rearranged, [name], functools.partial(_misread, axes))
            yield Alternative(words, session.arithmetic, alter)
    # ONNX's convolution slides its kernel as it stands, and that of mathematics reversed.
    kernels = {name: x for name, x in tensors.items() if math.prod(x.shape[2:]) > 1}
    groups = alone_and_together([name for name in kernels if name in weights])
    for names in groups + [[name] for name in kernels if name not in weights]:
        words = f"{quoted(names)} flipped along the spatial axes"
        yield Alternative(
            words, session.arithmetic, functools.partial(_rearranged, names, _flipped)
        )


def other_flattenings(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    """The circuit holds an image's channels at the other end when it makes a row of it."""
    moving = {bound.node.name for bound in bound_graph_of(session).nodes if bound.operator.moves}
    for node in (node for node in suspects if node.name in moving):
        image, row = (next(iter(side.values()), None) for side in (node.inputs, node.outputs))
        if not (isinstance(image, Tensor) and isinstance(row, Tensor) and image.size == row.size):
            continue
        ends = {"last": (1, -1)} | ({"first": (-1, 1)} if image.ndim > 3 else {})
        for end, move in ends.items() if image.ndim > 2 >= row.ndim else ():
            words = f"node {node.name!r} flattened with the channels {end}"
            alter = functools.partial(_with_moved_axis, node.name, *move)
            yield Alternative(words, session.arithmetic, alter)


def alone_and_together(names: list[str]) -> list[list[str]]:
    return [names] * (len(names) > 1) + [[name] for name in names]


def quoted(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))


def orders(shape: Shape) -> Iterator[Shape]:
    """The permutations of axes that put the elements in new orders."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(long_axes) <= _HIGHEST_RANK:
        for moved in itertools.islice(itertools.permutations(long_axes), 1, None):
            places = dict(zip(long_axes, moved, strict=True))
            yield tuple(places.get(axis, axis) for axis in range(len(shape)))


def layout_words(shape: Shape, axes: Shape) -> str:
    return f"transposed by axes {list(axes)} to shape {[shape[axis] for axis in axes]}"


def _flipped(kernel: AnyTensor) -> AnyTensor:
    return kernel[:, :, *[np.s_[::-1]] * (kernel.ndim - 2)]


def _misread(axes: Shape, tensor: AnyTensor) -> AnyTensor:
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
    bound: BoundNode,
    inputs: Sequence[Value],
) -> tuple[Value, ...]:
    if bound.node.name != node:
        return observer(bound, inputs)
    with using(arithmetic):
        return observer(bound.in_arithmetic(arithmetic), inputs)


def _rearranged(
    names: Collection[str],
    move: Callable[[AnyTensor], AnyTensor],
    observer: Observer,
    bound: BoundNode,
    inputs: Sequence[Value],
) -> tuple[Value, ...]:
    def moved(value: Value) -> Value:
        if not isinstance(value, Weights):
            return move(value) if isinstance(value, Tensor) else value
        # Only the mantissas move: each output channel keeps its divisor.
        return Weights(integers(move(whole_numbers(value))), value.denominator, value.divisor)

    named = zip(bound.node.inputs, inputs, strict=True)
    return observer(bound, [moved(given) if name in names else given for name, given in named])


def _with_moved_axis(
    node: str,
    source: int,
    target: int,
    observer: Observer,
    bound: BoundNode,
    inputs: Sequence[Value],
) -> tuple[Value, ...]:
    if bound.node.name == node:
        image, *others = inputs
        inputs = [moves.move_axis(image, source, target).reshape(image.shape), *others]
    return observer(bound, inputs)
