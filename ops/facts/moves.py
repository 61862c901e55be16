"""Which of its inputs an operator's outputs are merely elements of."""

import enum


class Moves(enum.Enum):
    FIRST = enum.auto()
    ALL = enum.auto()
    CAST = enum.auto()
    """The first, as the type `to` or else the second input's. Between floats nothing changes."""
    UNLESS_TRAINING = enum.auto()
    """The first, for a tool that only infers. fixtensor runs it as it does any other."""
