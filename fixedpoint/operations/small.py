"""Operations on scalars and on small tensors, whose cost is that of Python's calls.

The code that tensors run is recorded once for finite operands, and becomes one formula with all its
checks inside. So nothing here knows how an operation rounds. Where a check fails or nothing
can be recorded, the result is None, and the caller runs that code itself: it has the rules for
infinity, and words the errors.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.formula import Input, linearize
from fixtensor.fixedpoint.formulas.python import OnInts, python_function
from fixtensor.fixedpoint.formulas.storage import capacity, storage_for
from fixtensor.fixedpoint.formulas.symbol import Symbol, lift
from fixtensor.fixedpoint.formulas.traced import TracedFormula, any_of
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import NotRecordableError, trace_formula
from fixtensor.fixedpoint.mantissas.conversion import from_exact
from fixtensor.fixedpoint.mantissas.fitting import rounded, unchanged
from fixtensor.fixedpoint.operations import elementwise
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import DType

# What a scalar's operation takes: mantissas, and numbers as their numerator and denominator. A
# whole exponent is a part of the operation, and stands here in their place.
Operands: TypeAlias = Literal["x", "x y", "x number", "number x", "number"] | int

_MOST_ELEMENTS = 256  # beyond, narrow registers save more than Python's calls cost
_WORD, _TERM_BITS = np.dtype(np.int64), 53  # so many such products add up within a word
_SUMS = {"add": operator.add, "sub": operator.sub}
_LONGEST_NUMBER = 1 << 1100  # the parts of every float are shorter


class _Made(dict[Any, Any]):
    """Makes each entry when it is first asked for."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def __missing__(self, key: tuple[Any, ...]) -> Any:
        return self.setdefault(key, self._make(*key))


class SmallOperations:
    """The operations of one format in one arithmetic."""

    def __init__(self, fmt: Format, arithmetic: Arithmetic) -> None:
        self._format, self._arithmetic, self._bits = fmt, arithmetic, fmt.magnitude_bits
        # A sum within this bound needs no check. It is not measured either, so the bound stops
        # where it would keep a later product from its word.
        self._unmeasured_bits = min(self._bits - 1, _TERM_BITS // 2)
        self.on_ints: dict[tuple[str, Operands], OnInts] = _Made(self._on_ints)
        self._on_arrays: dict[tuple[str, DType, DType], TracedFormula | None] = _Made(self._traced)

    def on_arrays(self, name: str, a: Any, b: Any) -> Integers | None:
        """One of `elementwise.binary`'s operations, or "matmul"."""
        # A model's constant has a memo, and may be held in another form.
        if not (type(a) is type(b) is Integers and a.memo is b.memo is None):
            return None
        x: Any
        y: Any
        x, y, are_finite = a._array, b._array, a.bits < self._bits > b.bits
        if not (are_finite and x.size <= _MOST_ELEMENTS >= y.size) or hints.are_wanted():
            return None
        if name in _SUMS and x.shape == y.shape != () and x.dtype.kind == y.dtype.kind == "i":
            bits = (a.bits if a.bits > b.bits else b.bits) + 1
            if bits <= self._unmeasured_bits:
                sums = _SUMS[name](x.astype(_WORD, copy=False), y.astype(_WORD, copy=False))
                return Integers(sums, bits)
        if (formula := self._on_arrays[name, x.dtype, y.dtype]) is None:
            return None
        if name != "matmul":
            outputs = formula.run((x, y))
        elif (
            0 < x.ndim < 3 > y.ndim > 0 and x.shape[-1] == len(y) and a.bits + b.bits <= _TERM_BITS
        ):
            outputs = formula.run((np.asarray(x.astype(_WORD).dot(y)),))
        else:
            return None
        return Integers(outputs[0][0], outputs[1][0]) if outputs else None

    def _traced(self, name: str, *storages: DType) -> TracedFormula | None:
        fmt, arithmetic = self._format, self._arithmetic

        def binary(a: Integers, b: Integers) -> Integers:
            return elementwise.binary(name, a, b, fmt, arithmetic)

        def rounded_sums(sums: Integers) -> Integers:
            return rounded(unchanged, (Exact(sums, fmt.one**2),), fmt, arithmetic)

        traced, limit = None, (1 << self._bits - 1) - 1
        if name != "matmul":
            traced = _as_one_formula(binary, [_stored(storage, limit) for storage in storages])
        elif arithmetic.products != "rounded" and all(x.kind == "i" for x in storages):
            traced = _as_one_formula(rounded_sums, [_stored(_WORD, _MOST_ELEMENTS << _TERM_BITS)])
        return traced and TracedFormula(*traced)

    def _on_ints(self, name: str, operands: Operands) -> OnInts:
        setting = self._format, self._arithmetic

        def binary(a: elementwise.Operand, b: elementwise.Operand) -> Integers:
            return elementwise.binary(name, a, b, *setting)

        x = _between(-self._format.largest, self._format.largest)
        number = _between(-_LONGEST_NUMBER, _LONGEST_NUMBER), _between(1, _LONGEST_NUMBER)
        compute: Callable[..., Integers]
        match operands:
            case "x":
                inputs, compute = [x], lambda a: elementwise.unary(name, a, *setting)
            case "x y":
                inputs, compute = [x, x], binary
            case "x number":
                inputs, compute = [x, *number], lambda a, n, d: binary(a, Exact(n, 1, d))
            case "number x":
                inputs, compute = [x, *number], lambda a, n, d: binary(Exact(n, 1, d), a)
            case "number":
                inputs, compute = [*number], lambda n, d: from_exact(Exact(n, 1, d), *setting)
            case exponent:
                inputs, compute = [x], lambda a: binary(a, Exact(Integers.of(exponent)))
        if (traced := _as_one_formula(compute, inputs, is_for_scalars=True)) is None:
            return lambda *_: None
        outputs, faults = traced
        return python_function(linearize(outputs, any_of(faults), {}), len(inputs))


small_operations = lru_cache(maxsize=256)(SmallOperations)


def _stored(storage: DType, limit: int) -> Input:
    low, high = capacity(storage)
    return Input(storage, max(low, -limit), min(high, limit))


def _between(low: int, high: int) -> Input:
    return Input(storage_for(high.bit_length()), low, high)


def _as_one_formula(
    compute: Callable[..., Integers], inputs: Sequence[Input], *, is_for_scalars: bool = False
) -> tuple[list[Symbol], list[Symbol]] | None:
    """Record elementwise code, and trace its steps. Return the result, and what it forbids."""
    recorder = Recorder(is_for_scalars=is_for_scalars)
    variables = [steps.Variable((), given.low, given.high) for given in inputs]
    try:
        with hints.recorded_in(None):
            program = recorder.program([compute(*map(recorder.input, variables))])
    except (NotRecordableError, FixtensorError):
        return None
    elementwise_steps = steps.Constant | steps.Elementwise | steps.Round | steps.Check
    if set(variables) != set(program.inputs) or not all(
        isinstance(step.operation, elementwise_steps) for step in program.steps
    ):
        return None

    def traced(*symbols: Symbol) -> list[Symbol]:
        values: dict[steps.Operand, Symbol] = dict(zip(variables, symbols, strict=True))
        for operation, operands, output in program.steps:
            value = meaning(operation)(*[values.get(x, x) for x in operands])
            values[output] = lift(value.item() if isinstance(value, Integers) else value)
        return [values[output] for output in program.outputs]

    return trace_formula(traced, tuple(given.symbol(i) for i, given in enumerate(inputs)))
