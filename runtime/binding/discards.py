"""Lets a domain error wait, for as long as a later node may discard the element that has it.

A node also settles such an element if floats would hold infinity there, and its result is finite.
Only nodes whose results lead nowhere else are amended, and they do nothing more until one fails.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from fixtensor.fixedpoint.errors import DivisionByZeroError, DomainError
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.fixedpoint.integers.array import refusals
from fixtensor.fixedpoint.mantissas.infinities import nan_error
from fixtensor.fixedpoint.moves import zeros
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.numeric.logic import is_nan, where
from fixtensor.ops.registry import EXACT
from fixtensor.runtime.binding.bound_node import (
    BoundNode,
    Partial,
    Value,
    blamed,
    moved_inputs,
)
from fixtensor.tensor.dtypes import BOOL, INT64
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.floating import FloatElement, float_element
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

_DISCRETE = Floats.COMPARES, Floats.MEASURES
_IEEE = float_element(np.dtype(np.float64), False)

# For each element: the failure that it comes from, if any, and its position there; whether it holds
# what floats would, which is NaN, an infinity or a truth value; and whether that is in doubt. It is
# after the logarithm of a zero that rounding may have made, which in floats is far from infinite.
_CAUSE = np.dtype(
    [("failure", object), ("position", np.int64), ("is_known", bool), ("is_doubtful", bool)]
)
_SOUND = np.array((None, -1, True, False), _CAUSE)


@dataclass(frozen=True)
class _Failure:
    node: BoundNode
    shape: Shape
    error_at: Callable[[Shape], Exception]


def with_discards(nodes: Sequence[BoundNode], outputs: Collection[str]) -> list[BoundNode]:
    """The same nodes, of which those that may make or meet a `Partial` are ready for it."""
    read, refused = set[str](), set(outputs)
    handing_on = set[BoundNode]()
    for node in reversed(nodes):
        taken = _inputs_followed(node)
        if not read.isdisjoint(node.targets) and refused.isdisjoint(node.targets):
            handing_on.add(node)
        elif not _may_settle(node):
            taken = []
        if node.operator.floats is not Floats.MEASURES:
            for position, name in enumerate(node.node.inputs):
                (read if position in taken else refused).add(name)
    amended, partial, rounded = [], set[str](), set[str]()
    for node in nodes:
        is_given_rounded = bool(node.zero_advice or rounded.intersection(node.node.inputs))
        if is_given_rounded or (node.operator.result != EXACT and not node.operator.moves):
            rounded.update(() if node.operator.floats in _DISCRETE else node.targets)
        may_fail = node in handing_on and _may_fail(node)
        if may_fail or (partial.intersection(node.node.inputs) and _inputs_followed(node)):
            partial.update(node.targets if node in handing_on else ())
            propagator = ErrorPropagator(node, node in handing_on, is_given_rounded)
            node = replace(node, function=propagator)
        amended.append(node)
    return amended


def _may_fail(node: BoundNode) -> bool:
    """Whether it can leave out the elements that have no result, and compute the others."""
    return _is_elementwise(node) or node.operator.discards is Discards.ZERO_ROWS


def _may_settle(node: BoundNode) -> bool:
    """Whether it can have a result where an input has no value."""
    operator = node.operator
    return operator.discards not in (None, Discards.NOTHING) or operator.floats is Floats.COMPARES


def _is_elementwise(node: BoundNode) -> bool:
    operator = node.operator
    if operator.discards not in (None, Discards.INFINITE):
        return operator.discards is Discards.NOTHING
    return (operator.is_elementwise or operator.moves is Moves.CAST) and not node.parameters


def _inputs_followed(node: BoundNode) -> Sequence[int]:
    """The positions of the inputs whose elements can be followed into the results."""
    if node.operator.discards is Discards.ZERO_ROWS:
        return ()
    if node.operator.discards or _is_elementwise(node):
        return range(len(node.node.inputs))
    return range(len(moved_inputs(node.node)))


@dataclass(frozen=True)
class ErrorPropagator:
    """A node's function, which raises the error of an element that it keeps and cannot hand on."""

    node: BoundNode
    hands_on: bool
    is_given_rounded: bool

    @property
    def is_elementwise(self) -> bool:
        return _is_elementwise(self.node)

    @property
    def may_make_gaps(self) -> bool:
        """Whether an element that it has no result for may go on without a value."""
        return self.hands_on and _may_fail(self.node)

    def __call__(self, *inputs: Value, **keywords: Any) -> Any:
        if (follower := _follower.get()) is not None:
            return follower(self, inputs, **keywords)
        return self.run(inputs, **keywords)

    def run(self, inputs: Sequence[Value], **keywords: Any) -> Any:
        if Partial not in map(type, inputs):
            try:
                return self.node.function(*inputs, **keywords)
            except (DomainError, DivisionByZeroError):
                if not self.may_make_gaps:
                    raise
        with recorded_in(None):
            return tuple(self._joined(*result) for result in self.results(inputs))

    def results(self, inputs: Sequence[Value]) -> Iterator[tuple[AnyTensor, Array]]:
        """Yield each result, with the causes of its elements."""
        node, discards = self.node, self.node.operator.discards
        if _is_elementwise(node):
            yield _settled(node, inputs, *_computed(node, inputs, self.is_given_rounded))
        elif discards is Discards.INFINITE:
            yield _past_infinities(node, inputs), _SOUND
        elif discards is Discards.ZERO_ROWS:
            yield _around_zero_rows(node, inputs)
        elif discards is Discards.MISSING:
            _fail(_causes(inputs[0]))
        elif discards is Discards.REPLACED:
            (result,), causes = node.run(inputs), _causes(inputs[0])
            yield result, np.where(causes["is_known"] & np.isfinite(result.numpy()), _SOUND, causes)
        elif discards is Discards.UNCHOSEN:
            chooser = _causes(inputs[0])
            for result, causes in _moved(node, inputs, (1, 2)):
                yield result, np.where(chooser["is_known"], causes, chooser)
        else:
            yield from _moved(node, inputs, _inputs_followed(node))

    def _joined(self, result: AnyTensor, causes: Array) -> AnyTensor:
        if element(result) is BOOL and not self.hands_on:
            causes = np.where(_is_certain(causes), _SOUND, causes)
        if not _is_faulty(causes).any():
            return result
        if not self.hands_on:
            _fail(causes)
        result.raw  # noqa: B018 (no program holds a Partial, so this ends a recording)
        return Partial.of(result, causes)


_follower: ContextVar[Callable[..., Any] | None] = ContextVar("follower", default=None)


@contextmanager
def followed_by(follower: Callable[..., Any]) -> Iterator[None]:
    """Have it run each `ErrorPropagator`, in a recording that covers elements with no value."""
    token = _follower.set(follower)
    try:
        yield
    finally:
        _follower.reset(token)


def valueless(tensor: AnyTensor, is_known: bool, is_doubtful: bool) -> Partial:
    """A sample of elements that have no value, and that no node has made."""
    cause = np.array((None, 0, is_known, is_doubtful), _CAUSE)
    return Partial.of(tensor, np.broadcast_to(cause, tensor.shape))


def undefined(tensor: Partial) -> Array:
    """Where it has no value."""
    return _is_faulty(tensor.causes)


def _causes(tensor: AnyTensor) -> Array:
    return tensor.causes if isinstance(tensor, Partial) else np.broadcast_to(_SOUND, tensor.shape)


def _caused_by(failure: _Failure) -> Array:
    causes = np.full(failure.shape, _SOUND)
    causes["failure"], causes["position"] = failure, np.arange(causes.size).reshape(causes.shape)
    return causes


def _is_faulty(causes: Array) -> Array:
    return np.asarray(causes["position"] >= 0)


def _is_certain(causes: Array) -> Array:
    return np.asarray(causes["is_known"] & ~causes["is_doubtful"])


def _fail(causes: Array) -> NoReturn:
    failure, position, *_ = causes.flat[_is_faulty(causes).argmax()]
    index = tuple(map(int, np.unravel_index(position, failure.shape)))
    raise blamed(failure.error_at(index), failure.node)


def _moved(
    node: BoundNode, inputs: Sequence[Value], moved: Sequence[int]
) -> Iterator[tuple[AnyTensor, Array]]:
    """The operator moves each element's position too, and that finds its cause."""
    pool = np.concatenate([_causes(inputs[i]).ravel() for i in moved])
    numbered, start = list(inputs), 0
    for i in moved:
        numbered[i] = wrap(INT64, np.arange(start, start + inputs[i].size)).reshape(inputs[i].shape)
        start += inputs[i].size
    for result, positions in zip(node.run(inputs), node.run(numbered), strict=True):
        yield result, pool[positions.raw.ravel()].reshape(result.shape)


def _computed(
    node: BoundNode, inputs: Sequence[Value], is_given_rounded: bool
) -> tuple[AnyTensor, Array]:
    """Run an elementwise node without the elements that have no result, as it finds them."""
    tensors = [x for x in inputs if x is not None]
    tensors = tensors[:1] if node.operator.moves is Moves.CAST else tensors
    shape = broadcast_shape(*(x.shape for x in tensors))
    causes, is_known = np.broadcast_to(_SOUND, shape), np.ones(shape, bool)
    is_doubtful, is_outside_domain = np.zeros(shape, bool), np.zeros(shape, bool)
    for own in (x.causes for x in reversed(tensors) if isinstance(x, Partial)):
        causes, is_known = np.where(_is_faulty(own), own, causes), is_known & own["is_known"]
        is_doubtful |= own["is_doubtful"]
    is_missing = np.zeros(shape, bool)  # a NaN that came in, at a function that refuses it
    while True:
        with refusals() as refused:
            try:
                result = _run_around(node, inputs, _is_faulty(causes) | is_missing)
                break
            except (DomainError, DivisionByZeroError) as error:
                if not refused:
                    raise
                is_quotient = isinstance(error, DivisionByZeroError)
        condition, error_at = refused[-1]
        is_new = np.broadcast_to(condition, shape) & ~_is_faulty(causes) & ~is_missing
        if not is_new.any():
            _fail(causes)
        if error_at is nan_error and node.operator.moves is not Moves.CAST:
            is_missing |= is_new
        else:
            causes = np.where(is_new, _caused_by(_Failure(node, shape, error_at)), causes)
            is_outside_domain |= is_new & (not is_quotient)
    is_faulty, causes = _is_faulty(causes), causes.copy()
    floats, is_right = _in_floats(node, inputs, is_faulty, result)
    causes["is_known"] = ~is_faulty | (is_known & is_right)
    if floats is not None:
        is_doubtful |= is_outside_domain & np.isinf(floats) & is_given_rounded
        result = where(Tensor(is_faulty | is_missing), Tensor(floats, element(result)), result)
    causes["is_doubtful"] = is_doubtful
    return result, causes


def _settled(
    node: BoundNode, inputs: Sequence[Value], result: AnyTensor, causes: Array
) -> tuple[AnyTensor, Array]:
    """Give an elementwise node's own result where its inputs are certain and floats' is finite."""
    is_open = _is_faulty(causes)
    for x in (x for x in inputs if isinstance(x, Partial)):
        is_open = is_open & _is_certain(x.causes)
    if node.operator.discards is Discards.INFINITE and _is_real(result):
        wide = [_as_floats(x, is_open) if _is_real(x) else x for x in inputs]
        is_open = is_open & np.isfinite(_result(node, wide).numpy())
        for x in filter(_is_real, inputs):  # in floats, NaN to the power 0 is 1
            is_open = is_open & ~is_nan(x).raw
    elif node.operator.moves is not Moves.CAST or element(inputs[0]) is not BOOL:
        return result, causes
    if not is_open.any():
        return result, causes
    settled = _run_around(node, inputs, ~is_open)
    return where(Tensor(is_open), settled, result), np.where(is_open, _SOUND, causes)


def _past_infinities(node: BoundNode, inputs: Sequence[Value]) -> AnyTensor:
    """Run a node that is not elementwise, if its inputs lack no value but infinity."""
    partials = [x for x in inputs if isinstance(x, Partial)]
    for x in partials:
        is_infinite = _is_certain(x.causes) & np.isinf(x.numpy())
        if _is_faulty(causes := np.where(is_infinite, _SOUND, x.causes)).any():
            _fail(causes)
    with suppress(DomainError):
        if np.isfinite((result := _result(node, inputs)).numpy()).all():
            return result
    _fail(partials[0].causes)


def _around_zero_rows(node: BoundNode, inputs: Sequence[Value]) -> tuple[AnyTensor, Array]:
    """Run a node that has just failed again, with ones in the rows that it divides by zero."""
    with refusals() as refused, suppress(DivisionByZeroError):
        _result(node, inputs)
    is_zero, error_at = refused[-1]
    result = _result(node, [where(Tensor(is_zero), 1, inputs[0]), *inputs[1:]])
    causes = np.where(is_zero, _caused_by(_Failure(node, is_zero.shape, error_at)), _SOUND)
    return where(Tensor(is_zero), np.nan, result), np.broadcast_to(causes, result.shape)


def _run_around(node: BoundNode, inputs: Sequence[Value], is_left_out: Array) -> AnyTensor:
    """The results that are left out repeat another, so that they cannot fail on their own."""
    if not is_left_out.any():
        return _result(node, inputs)
    left_out, shape = Tensor(is_left_out), is_left_out.shape
    if node.operator.discards is Discards.NOTHING:
        x = inputs[0]
        return _result(node, [where(left_out, np.nan if _is_real(x) else 0, x)])

    def others(x: Value) -> Value:
        if x is None or (x.size == 1 and not isinstance(x, Partial) and x is not inputs[0]):
            return x
        whole = where(left_out, x, x).reshape(-1)
        if is_left_out.all():  # it runs on nothing, to find the type of its results
            return whole[:0]
        return where(left_out, whole[int(is_left_out.argmin())], x)

    varying = 1 if node.operator.moves is Moves.CAST else len(inputs)
    result = _result(node, [*map(others, inputs[:varying]), *inputs[varying:]])
    return zeros(result, *shape) if is_left_out.all() else result


def _result(node: BoundNode, inputs: Sequence[Value]) -> AnyTensor:
    result: AnyTensor = node.run(inputs)[0]
    return result


def _is_real(tensor: Value) -> bool:
    return tensor is not None and isinstance(element(tensor), FixedElement | FloatElement)


def _in_floats(
    node: BoundNode, inputs: Sequence[Value], is_faulty: Array, result: AnyTensor
) -> tuple[Array | None, Array]:
    """What the faulty elements of a result are to hold, and where that is what floats would."""
    operator, x = node.operator, inputs[0]
    is_cast = operator.moves is Moves.CAST
    if not _is_real(result) and element(result) is not BOOL:
        return None, np.array(False)
    if is_cast and not _is_real(result):
        return x.astype(BOOL).numpy(), np.array(True)
    if is_cast:
        floats = np.where(is_faulty, x.numpy().astype(np.float64), np.nan)
    elif operator.floats in (Floats.COMPUTES, Floats.COMPARES) or element(result) is BOOL:
        wide = [_as_floats(each, is_faulty) if _is_real(each) else each for each in inputs]
        floats = _result(node, wide).numpy()
    else:
        return np.array(np.nan), is_nan(x).raw & (operator.discards is Discards.NOTHING)
    if element(result) is BOOL:
        return floats, np.array(True)
    return np.where(np.isfinite(floats), np.nan, floats), ~np.isfinite(floats)


def _as_floats(tensor: AnyTensor, is_wanted: Array) -> AnyTensor:
    """NaN stands where no result is wanted, since it costs a function nothing."""
    floats = tensor.numpy()
    return Tensor(floats if tensor.size == 1 else np.where(is_wanted, floats, np.nan), _IEEE)
