"""The inputs and attributes of one node."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Weights:
    """An input that is a constant of the model, and is rounded to the format."""

    array: Any


class Parameter(Weights):
    """An input that is a constant of the model, and enters unrounded."""


class Case:
    """A node's inputs, attributes and number of outputs.

    An input is an array, a list of arrays for a sequence, `Weights`, a `Parameter`, or None if it
    is left out. An attribute that is None is left out; an array becomes a tensor attribute.
    """

    def __init__(self, *inputs, outputs=1, **attributes):
        self.inputs, self.outputs = inputs, outputs
        self.attributes = {name: value for name, value in attributes.items() if value is not None}

    def __repr__(self):
        return f"Case(*{self.inputs}, outputs={self.outputs}, **{self.attributes})"


def plain(value):
    return value.array if isinstance(value, Weights) else value


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def mapped(function, value):
    if isinstance(value, list):
        return [mapped(function, item) for item in value]
    return None if value is None else function(np.asarray(value))


def with_floats(case, change):
    def changed(value):
        is_parameter = isinstance(value, Parameter)
        arrays = mapped(
            lambda array: change(array, is_parameter) if array.dtype.kind == "f" else array,
            plain(value),
        )
        return type(value)(arrays) if isinstance(value, Weights) else arrays

    return Case(*map(changed, case.inputs), outputs=case.outputs, **case.attributes)


def held_attributes(case):
    """The attributes as a model holds them: floats are float32."""

    def held(value):
        if isinstance(value, list | tuple):
            return [held(item) for item in value]
        return float(np.float32(value)) if isinstance(value, float) else value

    return {name: held(value) for name, value in case.attributes.items()}
