"""Runs a function on placeholders, and notes each operator that it calls."""

from __future__ import annotations

import inspect
import itertools
import linecache
import os
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import onnx

from fixtensor import ops
from fixtensor.fixedpoint.arithmetic import Arithmetic, current_arithmetic
from fixtensor.fixedpoint.errors import (
    FixtensorWarning,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from fixtensor.fixedpoint.files import staged
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.operations.complex_elementwise import Parts
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.numpy_domain.exactly import encoded
from fixtensor.ops.registry import Operator, definition_of
from fixtensor.runtime.functions.calls import (
    Call,
    name_of,
    placeholder_of,
    tensors_in,
    with_tensors,
)
from fixtensor.runtime.functions.methods import METHODS
from fixtensor.runtime.functions.writing import model_of_calls
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.recording import Placeholder, ValuesNeeded, in_progress
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

# The values of their inputs decide their results' shapes, as do those of these parameters.
_SHAPED_BY_DATA = (ops.compress, ops.non_max_suppression, ops.non_zero, ops.range, ops.unique)
_SIZES = ("depth", "scales")


def record(
    function: Callable[..., Any],
    examples: AnyTensor | Sequence[AnyTensor] | Mapping[str, AnyTensor],
    path: str | os.PathLike[str] | None = None,
    *,
    outputs: Sequence[str] | None = None,
) -> onnx.ModelProto:
    """Make a model of a function on tensors, which gives the function's bits with no options.

    The function is called once. It may not branch on values that depend on its inputs.

    Args:
        function: It returns a tensor, or a tuple or dict of them. All else that it uses, the
            current arithmetic too, becomes a part of the model.
        examples: A tensor for each argument, by position or by name. They give the inputs' shapes
            and formats, and the arguments' names are those of the inputs.
        path: The ONNX file to write, if one is wanted.
        outputs: The outputs' names. By default those of a dict or a named tuple, or else `output`,
            or `output_0` and so on.

    >>> import fixtensor as ft
    >>> model = ft.record(lambda x: (x * 0.1).tanh(), ft.ones(2, ft.FP8x23), "squash.onnx")
    >>> ft.Session("squash.onnx").run(None, {"x": [1, 2]})
    [Tensor([0.099668, 0.1973754], FP8x23)]
    """
    named = _named_examples(function, examples)
    recording, arithmetic = _Recording(named), current_arithmetic()
    token = in_progress.set(recording)
    try:
        given = recording.inputs
        is_named = isinstance(examples, Mapping)
        returned = function(**given) if is_named else function(*given.values())
        results = _named_results(returned, outputs, named)
        results = {name: recording.output(x) for name, x in results.items()}
        expected = with_tensors(recording.example, results)
        in_progress.set(None)
        model = model_of_calls(recording.calls, given, results, arithmetic)
    except (ValuesNeeded, UnsupportedError) as met:
        raise _located(met).with_traceback(met.__traceback__) from None
    finally:
        in_progress.reset(token)
        recording.is_over = True
    _check(model, named, expected)
    if path is not None:
        with staged(path) as new:
            new.write_bytes(model.SerializeToString(deterministic=True))
    return model


class _Recording:
    def __init__(self, examples: Mapping[str, AnyTensor]) -> None:
        self.is_over, self.calls = False, list[Call]()
        self._values: dict[str, tuple[AnyTensor, AnyTensor]] = {}  # a stand-in, and its example
        self.inputs = {name: self._stand_in(name, x) for name, x in examples.items()}

    def _stand_in(self, name: str, example: AnyTensor) -> AnyTensor:
        def placeholder(values: Any) -> Placeholder:
            if not isinstance(values, Integers):
                raise UnsupportedError("a recorded function takes and computes numbers, not text")
            return Placeholder(self, name, values)

        held = data(example)
        held = held.map(placeholder) if isinstance(held, Parts) else placeholder(held)
        self._values[name] = wrap(element(example), held), example
        return self._values[name][0]

    def example(self, tensor: AnyTensor) -> AnyTensor:
        if (placeholder := placeholder_of(tensor)) is None:
            return tensor
        if placeholder.recording is not self:
            raise UnsupportedError("this tensor belongs to another function that is being recorded")
        stand_in, example = self._values[placeholder.name]
        if data(tensor) is not data(stand_in) or element(tensor) is not element(stand_in):
            raise ValuesNeeded(self)
        return example

    def output(self, tensor: AnyTensor) -> AnyTensor:
        """A value for an output alone, whatever else the tensor is."""
        copy: AnyTensor = self._called(definition_of(ops.identity), (tensor,), {}, False)
        return copy

    def method(
        self, method: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        def apply(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
            return self._called(definition_of(function), args, keywords, is_method=True)

        examples, example_keywords = with_tensors(self.example, (args, keywords))
        if not any(map(name_of, tensors_in([args, keywords]))):  # it lies in something else
            raise ValuesNeeded(self)
        if (expected := method(*examples, **example_keywords)) is NotImplemented:
            return expected
        result = METHODS[method.__name__](apply, expected, *args, **keywords)
        assert expected.identical(self.example(result)), f"{method.__name__} is recorded wrongly"
        return result

    def operator(self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if operator.floats is Floats.MEASURES or not any(
            map(name_of, tensors_in([args, keywords]))
        ):
            return operator.bound(current_arithmetic())(*args, **keywords)
        return self._called(operator, args, keywords, is_method=False)

    def _called(
        self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any], is_method: bool
    ) -> Any:
        """A tensor's methods have the standard recipes of operators in every arithmetic."""
        arithmetic = current_arithmetic()
        function = operator.bound(Arithmetic() if is_method else arithmetic)
        encoded([args, [*keywords.values()]], lambda _: 0, False)  # refuses now, at the user's line
        examples, example_keywords = with_tensors(self.example, (args, keywords))
        found = function(*examples, **example_keywords)
        _check_shapes_are_fixed(operator, args, keywords)
        results = found if isinstance(found, tuple) else (found,)
        if not all(isinstance(result, Tensor) for result in results):
            raise UnsupportedError(f"{operator.name} gives no plain tensors; use Python's lists")
        names = (
            f"{operator.name.lower()}_{number}" for number in itertools.count(len(self._values))
        )
        unused = (name for name in names if name not in self._values)
        results = tuple(map(self._stand_in, unused, results))
        is_standard = function is not operator.bound(arithmetic)
        args, keywords = with_tensors(
            lambda x: x, (args, keywords)
        )  # the function may change its arrays
        self.calls.append(Call(operator, args, keywords, arithmetic, is_standard, results))
        return results if isinstance(found, tuple) else results[0]


def _check_shapes_are_fixed(operator: Operator, args: Any, keywords: Any) -> None:
    for name, value in operator.signature.bind(*args, **keywords).arguments.items():
        is_size = Sequence[int] in get_args(operator.signature.parameters[name].annotation)
        if (is_size or name in _SIZES or operator.function in _SHAPED_BY_DATA) and name_of(value):
            raise UnsupportedError(
                f"the inputs' values would decide the shape of this {operator.name}; use np.where"
            )


def _named_examples(function: Callable[..., Any], examples: Any) -> dict[str, AnyTensor]:
    examples = [examples] if not isinstance(examples, Mapping | list | tuple) else examples
    signature, named = inspect.signature(function), dict[str, Any]()
    try:
        is_named = isinstance(examples, Mapping)
        bound = signature.bind(**examples) if is_named else signature.bind(*examples)
    except TypeError as error:
        raise InvalidTypeError(f"the examples do not fit the function: {error}") from None
    for name, value in () if is_named else bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{name}_{position}": item for position, item in enumerate(value)}
        else:
            named[name] = value
    for name, example in (named := dict(examples) if is_named else named).items():
        if not isinstance(example, Tensor):
            raise InvalidTypeError(
                f"the example for {name!r} is no Tensor; make it one, or fix that argument with "
                "functools.partial"
            )
    return named


def _named_results(
    returned: Any, names: Sequence[str] | None, inputs: Mapping[str, AnyTensor]
) -> dict[str, AnyTensor]:
    if isinstance(returned, Mapping):
        own, results = list(returned), list(returned.values())
    elif isinstance(returned, tuple | list):
        numbered = [f"output_{position}" for position in range(len(returned))]
        own, results = getattr(returned, "_fields", numbered), list(returned)
    else:
        own, results = ["output"], [returned]
    if not results or not all(isinstance(result, Tensor) for result in results):
        raise InvalidTypeError("the function must return a tensor, or a tuple or dict of tensors")
    names = own if names is None else [names] if isinstance(names, str) else names
    distinct = {name for name in names if name and isinstance(name, str)} - inputs.keys()
    if not len(distinct) == len(names) == len(results):
        raise InvalidValueError(
            f"the {len(results)} outputs need a name each, which no input or other output has, "
            f"not {list(names)}; give them as outputs="
        )
    return dict(zip(names, results, strict=True))


def _located(met: BaseException) -> UnsupportedError:
    """Say which of the user's lines a recording cannot follow, and why."""
    frames = list(traceback.walk_tb(met.__traceback__))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    theirs = [i for i, package in enumerate(packages) if package not in ("fixtensor", "numpy")]
    if not theirs:
        return UnsupportedError(f"cannot record the function: {str(met) or 'it reads values'}")
    (frame, line), reason = frames[theirs[-1]], str(met)
    if isinstance(met, ValuesNeeded):
        within = {frame.f_code.co_name for frame, _ in frames[theirs[-1] + 1 :]}
        if within & {"__bool__", "all", "any"}:
            reason = "it branches on values that depend on the inputs; choose with np.where"
        elif "__array__" in within:
            reason = "it hands NumPy values that depend on the inputs; use the tensor's methods"
        else:
            reason = "it reads values that depend on the inputs; keep them in tensors"
    file = frame.f_code.co_filename
    source = linecache.getline(file, line, frame.f_globals).strip()
    return UnsupportedError(
        f"{file}, line {line}, in {frame.f_code.co_name}: cannot record "
        f"{f'`{source}`' if source else 'this'}: {reason}"
    )


@in_default_float_mode
def _check(
    model: onnx.ModelProto, examples: Mapping[str, AnyTensor], expected: Mapping[str, AnyTensor]
) -> None:
    with warnings.catch_warnings(action="ignore", category=FixtensorWarning):
        results = Session(model).run(None, examples)
    for (name, wanted), found in zip(expected.items(), results, strict=True):
        if not wanted.identical(found):
            raise UnsupportedError(
                f"on the examples, the model's {name!r} is not the function's; please report this"
            )
