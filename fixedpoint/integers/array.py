"""Arrays of unbounded integers, and `formula`, which runs a function on them in one pass."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias, TypeVar, cast, final

import numpy as np

from fixtensor.fixedpoint.arithmetic import arithmetic_hidden
from fixtensor.fixedpoint.errors import DomainError, FixtensorError
from fixtensor.fixedpoint.formulas.formula import Input
from fixtensor.fixedpoint.formulas.storage import (
    magnitude_bits,
    storage_for,
    to_objects,
    to_storage,
)
from fixtensor.fixedpoint.formulas.symbol import Symbol
from fixtensor.fixedpoint.formulas.traced import TracedFormula
from fixtensor.fixedpoint.shapes import Array, DType, Shape
from fixtensor.fixedpoint.sizes.guards import Size
from fixtensor.fixedpoint.views import Broadcast, Pad, View
from fixtensor.fixedpoint.window import Window

# What a formula computes with: an int, an Integers, or the Symbol that stands for one while the
# formula is traced. All three have Python's integer operators.
Ints: TypeAlias = Any

Function = TypeVar("Function", bound=Callable[..., Any])


class Composite:
    """A value that `formula` can take apart, and build again from its parts."""

    __slots__ = ()

    def parts(self) -> tuple[Any, ...]:
        raise NotImplementedError


class Recording(Protocol):
    """What takes over an operation that meets a symbolic array or an open size."""

    is_for_proofs: bool
    is_for_runs: bool

    def formula(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any: ...
    def moved(self, values: Integers, view: View) -> Integers: ...
    def indexed(self, values: Integers, index: Any) -> Integers: ...
    def joined(self, parts: Sequence[Integers], axis: int) -> Integers: ...
    def gathered(self, values: Integers, indices: Integers, axis: int) -> Integers: ...
    def positions(self, length: int) -> Integers: ...
    def reduced(self, how: Any, values: Integers, over: Shape | Window) -> Integers: ...
    def contracted(
        self,
        a: Integers,
        b: Integers,
        shape: Shape,
        window: Window | None = None,
        groups: int = 1,
        int32_terms: int = 0,
    ) -> Integers: ...
    def checked(
        self, values: Integers, low: int, high: int, error: type[FixtensorError]
    ) -> Integers: ...


def recorder_of(sizes: Iterable[Any]) -> Recording | None:
    """Find the recording of an open size among some sizes, or among the parts of an index."""
    for size in sizes:
        if type(size) is slice:
            size = size.start if type(size.start) is Size else size.stop
        if type(size) is Size:
            return cast(Recording, size.scope.owner)
    return None


class NotRecordableError(Exception):
    """Code has asked a symbolic tensor for what only its values could tell."""

    def __init__(self, recorder: Recording) -> None:
        self.recorder = recorder


def formula(function: Function) -> Function:
    """Make an elementwise formula run as one pass over its broadcast arguments.

    The result is that of calling the formula plainly. Arguments are positional: Integers, tuples
    and Composites of them, and hashable constants, each new value of which is traced anew.
    """

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        arrays: list[Array] = []
        try:
            signature = _describe(args, arrays)
        except NotRecordableError as met:  # found this way, it costs real arrays nothing
            return met.recorder.formula(function, args)
        if not arrays:
            return function(*args)
        trace, template = _traced(function, signature)
        if (outputs := trace.run(arrays)) is None:
            return function(*args)  # step by step, to reach the error with real values
        if template is _ONE_ARRAY:
            return Integers(outputs[0][0], outputs[1][0])
        if template == _TWO_ARRAYS:
            return tuple(map(Integers, *outputs))
        return _build(template, map(Integers, *outputs))

    return cast(Function, run)


def _operator(function: Callable[..., Any]) -> Callable[..., Integers]:
    run = formula(function)

    def method(*operands: Any) -> Any:
        return run(*operands) if isinstance(operands[-1], Integers | int) else NotImplemented

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[..., Integers]:
    return _operator(lambda right, left: function(left, right))


@final
class Evicted(NamedTuple):
    """Stands for an array that was dropped to save memory, and can be computed again."""

    shape: Shape
    dtype: DType
    rebuild: Callable[[], Array]


class Integers:
    """An immutable array of integers of any size, with magnitudes below 2^bits.

    `memo` is a dict on constants such as weights, for work that need be done only once.
    """

    __slots__ = ("_array", "bits", "memo")
    __array_ufunc__ = None
    recorder: Recording | None = None  # only symbolic ones have it

    def __init__(self, array: Array, bits: int) -> None:
        self._array: Array | Evicted = array
        self.bits = bits
        self.memo: dict[Hashable, Any] | None = None

    @classmethod
    def of(cls, values: Any) -> Integers:
        """Take an int, nested lists of ints, or an integer array of our own, which is not copied.

        An array from outside must come through `as_array` first.
        """
        if isinstance(values, np.ndarray) and values.dtype.kind in "biu":
            return cls.measured(values)
        objects = np.asarray(values, dtype=object)
        bits = magnitude_bits(objects)
        return cls(to_storage(objects, storage_for(bits)), bits)

    @classmethod
    def measured(cls, array: Array) -> Integers:
        """Take an array in any of our storages."""
        return cls(array, magnitude_bits(array))

    @property
    def array(self) -> Array:
        """The integers in their storage. An evicted array is rebuilt, and then kept."""
        if type(array := self._array) is Evicted:
            array = self._array = array.rebuild()
        return array

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def storage(self) -> DType:
        return self._array.dtype

    @property
    def largest(self) -> int:
        """A bound on the magnitudes."""
        return (1 << self.bits) - 1

    @property
    def interval(self) -> tuple[int, int]:
        return 0 if self.storage.kind in "bu" else -self.largest, self.largest

    @property
    def may_be_tuned(self) -> bool:
        """Whether any steps to a result will do. Hints and proofs follow a recipe's own."""
        return self.recorder is None or self.recorder.is_for_runs

    def objects(self) -> Array:
        return to_objects(self.array)

    def item(self, index: Shape = ()) -> int:
        """The element that broadcasting would put at `index`."""
        own = zip(index[len(index) - self.array.ndim :], self.shape, strict=True)
        position = tuple(i if size > 1 else 0 for i, size in own)
        return int(to_objects(np.asarray(self.array[position])).item())

    def stored_as(self, storage: DType) -> Array:
        """Give the integers in a storage that is known to hold them; not always a copy."""
        if self.array.dtype.kind != "V" and storage.kind != "V":
            return self.array.astype(storage, copy=False)
        return self.array if self.array.dtype == storage else stored(self, storage).array

    def packed(self) -> Array:
        """The array that a pickle stores, and `measured` reads: int32, int64 or 64-bit limbs."""
        return self.whole().stored_as(storage_for(self.bits))

    def moved(self, view: View) -> Integers:
        if type(view) is Broadcast and (recorder := recorder_of(view.shape)):
            return recorder.moved(self, view)
        if type(view) is Pad and (recorder := recorder_of(chain(*view.widths))):
            return recorder.moved(self, view)
        return Integers(view(self.array), self.bits)

    def __getitem__(self, index: Any) -> Integers:
        if recorder := recorder_of(index if type(index) is tuple else (index,)):
            return recorder.indexed(self, index)
        return self._picked(index)

    def _picked(self, index: Any) -> Integers:
        return Integers(np.asarray(self.array[index]), self.bits)

    def whole(self) -> Integers:
        """The same integers for one use: a constant that is held in another form stays so."""
        array = self._array
        return Integers(array.rebuild() if isinstance(array, Evicted) else array, self.bits)

    def evict(self, rebuild: Callable[[], Array]) -> None:
        """Drop the array, whose values `rebuild` gives again from another form of them."""
        storage = self.storage
        self._array = Evicted(self.shape, storage, lambda: rebuild().astype(storage))

    def taken(self, picks: Array, axis: int) -> Integers:
        return Integers(np.asarray(self.array.take(picks, axis)), self.bits)

    def __bool__(self) -> NoReturn:
        raise TypeError("an array has no truth value; use where()")

    def __reduce__(self) -> tuple[Any, ...]:
        return Integers, (self.array, self.bits)

    def __repr__(self) -> str:
        return f"Integers.of({self.objects().tolist()})"

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __xor__ = __rxor__ = _operator(operator.xor)
    __sub__, __rsub__ = _operator(operator.sub), _reflected(operator.sub)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _operator(operator.mod), _reflected(operator.mod)
    __divmod__, __rdivmod__ = _operator(divmod), _reflected(divmod)
    __lshift__, __rlshift__ = _operator(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _operator(operator.rshift), _reflected(operator.rshift)
    __neg__, __abs__ = _operator(operator.neg), _operator(operator.abs)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__ = _operator(operator.eq)  # type: ignore[assignment]
    __ne__ = _operator(operator.ne)  # type: ignore[assignment]
    bit_length = _operator(Symbol.bit_length)


@formula
def stored(value: Ints, storage: DType) -> Ints:
    """Choose how a formula's output is stored. The storage must hold the values."""
    return Symbol("store", (value,), value.low, value.high, storage)


def common_arrays(operands: Sequence[Integers]) -> tuple[list[Array], int]:
    """Bring operands to one storage, and return their arrays and common bound."""
    bits = max(operand.bits for operand in operands)
    storages = {operand.array.dtype for operand in operands}
    storage = storages.pop() if len(storages) == 1 else storage_for(bits)
    return [operand.stored_as(storage) for operand in operands], bits


def first_true(condition: Ints) -> Shape | None:
    """The index of the first non-zero element, if there is one."""
    if isinstance(condition, int):
        return () if condition else None
    truths = condition.array if condition.array.dtype == bool else (condition != 0).array
    if not truths.any():
        return None
    return tuple(int(i) for i in np.unravel_index(truths.argmax(), truths.shape))


_faults: ContextVar[list[Symbol]] = ContextVar("faults")

Refusal: TypeAlias = tuple[Array, Callable[[Shape], Exception]]
_refused: ContextVar[list[Refusal] | None] = ContextVar("refused", default=None)


def forbid(condition: Ints, error_at: Callable[[Shape], Exception]) -> None:
    """Raise `error_at(index)` for the first element where the condition holds.

    This works inside a formula too; `error_at` is only ever called with real arrays in scope.
    """
    if isinstance(condition, Symbol):
        _faults.get().append(condition if condition.is_truth else condition != 0)
    elif isinstance(condition, Integers) and condition.recorder:
        condition.recorder.checked(condition, 0, 0, DomainError)
    elif (index := first_true(condition)) is not None:
        if (refused := _refused.get()) is not None:
            holds = np.array(True) if isinstance(condition, int) else (condition != 0).array
            refused.append((holds, error_at))
        raise error_at(index)


@contextmanager
def refusals() -> Iterator[list[Refusal]]:
    """Collect what `forbid` raises within: every element at fault, and how to word its error."""
    refused: list[Refusal] = []
    token = _refused.set(refused)
    try:
        yield refused
    finally:
        _refused.reset(token)


def trace_formula(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, list[Symbol]]:
    """A formula's result on symbols, and the conditions that it forbids."""
    faults: list[Symbol] = []
    token = _faults.set(faults)
    try:
        with arithmetic_hidden():
            return function(*args), faults
    finally:
        _faults.reset(token)


def arrays_in(value: Any) -> Iterator[Integers]:
    """Yield the arrays within nested tuples and Composites."""
    if isinstance(value, Integers):
        yield value
    elif isinstance(value, tuple | Composite):
        for part in value if isinstance(value, tuple) else value.parts():
            yield from arrays_in(part)


def with_leaves(value: Any, replace: Callable[[Any], Any], kind: type = Integers) -> Any:
    """Rebuild nested tuples and Composites, with everything of one kind replaced."""
    if isinstance(value, kind):
        return replace(value)
    if type(value) is tuple:
        return tuple(with_leaves(part, replace, kind) for part in value)
    if isinstance(value, Composite):
        return type(value)(*with_leaves(value.parts(), replace, kind))
    return value


_ONE_ARRAY = (Integers,)
_TWO_ARRAYS = tuple, _ONE_ARRAY, _ONE_ARRAY


def _describe(values: tuple[Any, ...], leaves: list[Array], container: type = tuple) -> Any:
    """A hashable outline of some values, whose arrays are appended to `leaves`."""
    outline: list[Any] = [container]
    for value in values:
        kind = type(value)
        if kind is Integers or (kind is not int and isinstance(value, Integers)):
            leaves.append(value.array)
            value = Integers, value.array.dtype, value.bits
        elif kind is tuple:
            value = _describe(value, leaves)
        elif kind is not int and isinstance(value, Composite):
            value = _describe(value.parts(), leaves, kind)
        outline.append(value)
    return tuple(outline)


def _describe_result(value: Any, symbols: list[Symbol]) -> Any:
    if isinstance(value, Symbol):
        symbols.append(value)
        return _ONE_ARRAY
    if type(value) is tuple or isinstance(value, Composite):
        parts = value.parts() if isinstance(value, Composite) else value
        return type(value), *[_describe_result(part, symbols) for part in parts]
    return value


def _build(outline: Any, leaves: Iterator[Any]) -> Any:
    if type(outline) is not tuple:
        return outline
    if outline[0] is Integers:
        return next(leaves)
    parts = [_build(part, leaves) for part in outline[1:]]
    return tuple(parts) if outline[0] is tuple else outline[0](*parts)


def _array_outlines(outline: Any) -> Iterator[tuple[DType, int]]:
    if type(outline) is tuple and outline[0] is Integers:
        yield outline[1:]
    elif type(outline) is tuple:
        for part in outline[1:]:
            yield from _array_outlines(part)


@functools.lru_cache(maxsize=4096)
def _traced(function: Callable[..., Any], signature: Any) -> tuple[TracedFormula, Any]:
    def input_symbol(position: int, storage: DType, bits: int) -> Symbol:
        high = (1 << bits) - 1
        return Input(storage, 0 if storage.kind in "bu" else -high, high).symbol(position)

    inputs = (input_symbol(i, *outline) for i, outline in enumerate(_array_outlines(signature)))
    result, faults = trace_formula(function, _build(signature, inputs))
    outputs: list[Symbol] = []
    template = _describe_result(result, outputs)
    return TracedFormula(outputs, faults), template
