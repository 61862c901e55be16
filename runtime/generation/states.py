"""What a decoder carries from one run to the next: keys and values, and states of a fixed size."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import arithmetic
from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.batching.splitting import Feed, converted
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import AnyTensor, wrap

PAST = "past"
_HEADS_AXIS, _TOKENS_AXIS, _HEAD_SIZE_AXIS = 1, 2, 3  # of a cache that an operator holds


class State(NamedTuple):
    """One input that is fed from an output of the run before."""

    present: str
    """That output's name."""
    empty: Array
    """What it is before the first token."""
    token_axis: int | None
    """The axis that grows with each token, if one does."""
    is_encoders: bool
    """Whether the first run makes it for good, from an encoder's result."""


class Cache(NamedTuple):
    """The states of one sequence, after its first `length` tokens."""

    tensors: Mapping[str, AnyTensor] = {}
    length: int = 0

    def copy(self) -> "Cache":
        """Copy it, so that it keeps no larger array alive, and nothing writes to it."""
        return Cache({name: _copy(x) for name, x in self.tensors.items()}, self.length)

    def cut(self, states: Mapping[str, State], length: int) -> "Cache":
        """View it as it was after fewer tokens. Every state must be one that grows."""
        if length == self.length:
            return self
        ends = {name: along(state.token_axis, 0, length) for name, state in states.items()}
        return Cache({name: x[ends[name]] for name, x in self.tensors.items()}, length)

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(integers(x).array.nbytes for x in self.tensors.values())


def along(axis: int | None, start: int, stop: int) -> tuple[slice, ...]:
    """Index a span of tokens, or all of a state that has no axis for them."""
    return () if axis is None else (*[slice(None)] * axis, slice(start, stop))


def _copy(tensor: AnyTensor) -> AnyTensor:
    values = integers(tensor)
    return wrap(element(tensor), Integers(values.array.copy(), values.bits))


def present_of(past: str) -> str:
    return "present" + past.removeprefix(PAST).removeprefix("_key_values")


def states_of(session: Session, pasts: Sequence[ValueInfo], one_token: Feed) -> dict[str, State]:
    """Describe these inputs. `one_token` has the others, should it take a run to find a size."""
    graph = bound_graph_of(session)
    readers = {name: bound.node for bound in graph.nodes for name in bound.node.inputs}
    states, headless = {}, set[str]()
    for info in pasts:
        attributes = readers[info.name].attributes if info.name in readers else {}
        declared = list(info.shape or [])
        # A cache that holds both keys and values has its batch second.
        batch = int(len(declared) == 5 and declared[0] == 2)
        shape = [n if isinstance(n, int) else int(i == batch) for i, n in enumerate(declared)]
        open_axes = [i for i, n in enumerate(declared) if not isinstance(n, int) and i != batch]
        if "kv_num_heads" in attributes and len(shape) == 4:
            shape[_HEADS_AXIS] = attributes["kv_num_heads"]
            headless.update([info.name] * (_HEAD_SIZE_AXIS in open_axes))
            open_axes = [axis for axis in open_axes if axis == _TOKENS_AXIS]
            if open_axes and attributes.get("sliding_window_cache"):
                shape[open_axes.pop()] = max(attributes.get("local_window_size", 0), 0)
        if not shape or len(open_axes) > 1:
            raise UnsupportedError(
                f"the cache {info.name!r} is declared as {info.shape}, so its empty shape is "
                "unknown; export the model with only the batch and the past tokens left open"
            )
        axis, is_encoders = next(iter(open_axes), None), ".encoder." in info.name
        empty = np.zeros(shape, np.float32)
        states[info.name] = State(present_of(info.name), empty, axis, is_encoders)
    if headless:
        feed = {**one_token, **{name: state.empty for name, state in states.items()}}
        for name, size in _head_sizes(session, feed, headless).items():
            empty = np.zeros((*states[name].empty.shape[:-1], size), np.float32)
            states[name] = states[name]._replace(empty=empty)
    return states


def _head_sizes(session: Session, feed: Feed, names: set[str]) -> dict[str, int]:
    """Watch a run, in which the queries that meet each of these caches tell its last size."""
    sizes = {}

    def with_sizes(bound: BoundNode, inputs: Sequence[Value]) -> tuple[Value, ...]:
        inputs, attributes = list(inputs), bound.node.attributes
        for position, name in enumerate(bound.node.inputs):
            if name in names and "kv_num_heads" in attributes:
                is_packed = inputs[1] is None  # the queries come with their keys and values
                heads = attributes["num_heads"] + 2 * attributes["kv_num_heads"] * is_packed
                sizes[name], past = inputs[0].shape[-1] // heads, inputs[position]
                inputs[position] = moves.zeros(past, *past.shape[:-1], sizes[name])
        return bound.run(inputs)

    with arithmetic(session.arithmetic):
        bound_graph_of(session).run(converted(session, feed), with_sizes)
    return sizes
