"""A model that is being drawn, a node at a time."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np
from onnx import helper

from support.models import make_model, value_info

# Those at which a vector, a panel or a pair of terms is just full, and just not.
WIDTHS = [1, 2, 3, 4, 5, 8, 8, 12, 15, 16, 16, 17, 24, 33, 49]
_LARGEST_WEIGHT = 127  # which every format that is tried holds


class Value(NamedTuple):
    name: str
    shape: tuple
    """An open size has a name, and sizes of one name are equal."""


class UnfitError(Exception):
    """A layer does not suit the shape that it is given."""


def require(condition):
    if not condition:
        raise UnfitError


def is_open(size):
    return isinstance(size, str)


class Draft:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.choose = self.random.choice
        self.nodes, self.constants, self.outputs = [], {}, []
        self.inputs = {}
        """The shape and the type of each."""
        self.caches = {}
        """For each input that is appended to, the output that may come back in its place."""
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        require(x.shape)
        return self.random.randrange(len(x.shape))

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def derived_size(self):
        """Name an open size that follows from others, so that no feed can choose it."""
        return self.name("?")

    def node(self, op, *inputs, **attributes):
        """Inputs are values, names, or else lists or ints that become int64 constants."""
        names = [
            x if isinstance(x, str) else getattr(x, "name", None) or self.constant(np.int64(x))
            for x in inputs
        ]
        self.nodes.append(helper.make_node(op, names, [output := self.name("v")], **attributes))
        return output

    def constant(self, array):
        self.constants[name := self.name("c")] = array
        return name

    def real(self, value):
        return self.constant(np.float32(value))

    def weights(self, *shape, terms=1):
        """They about keep the magnitude of a sum of so many terms. Some have a few outliers."""
        values = self.rng.normal(0, self.choose([0.2, 1, 1, 3]) / math.sqrt(terms), shape)
        values = values * np.where(self.rng.random(shape) < self.choose([0, 0.03]), 30, 1)
        return self.real(np.clip(values, -_LARGEST_WEIGHT, _LARGEST_WEIGHT))

    def input(self, shape, dtype=np.float32):
        """It has the size 1 in place of a derived one."""
        shape = tuple(1 if is_open(size) and size[0] == "?" else size for size in shape)
        self.inputs[name := self.name("x")] = shape, dtype
        return Value(name, shape)

    def model(self):
        inputs = [value_info(name, kind(0), shape) for name, (shape, kind) in self.inputs.items()]
        outputs = list(dict.fromkeys([*self.outputs, *self.caches.values()]))
        return make_model(self.nodes, inputs, outputs, self.constants, opset=23)
