"""An operator's part in index arithmetic: floats that come from shapes and constants alone."""

import enum


class Floats(enum.Enum):
    """One that only moves elements needs none of these."""

    MEASURES = enum.auto()
    """Its result depends on no more than its input's shape."""
    COMPUTES = enum.auto()
    """Given IEEE floats, it returns ONNX's result in their type."""
    FILLS = enum.auto()
    """As COMPUTES, in the type of its attribute `value`."""
    COUNTS = enum.auto()
    """As COMPUTES, and its inputs decide its result's length."""
    COMPARES = enum.auto()
    """It makes truth values of floats."""
    SCALES = enum.auto()
    """Its parameters decide its result's shape."""
