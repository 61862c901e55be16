"""What an operator does with an element that an earlier one had no result for."""

import enum


class Discards(enum.Enum):
    """One that is elementwise, or only moves elements, hands it on and needs none of these."""

    UNCHOSEN = enum.auto()
    """Its first input chooses between the other two."""
    REPLACED = enum.auto()
    """It may put a number in the place of NaN or infinity."""
    INFINITE = enum.auto()
    """It may have a finite result for an infinite argument."""
    NOTHING = enum.auto()
    """It is elementwise, with settings for each feature, and turns NaN into NaN."""
    ZERO_ROWS = enum.auto()
    """It takes no such element, but makes them: of a row of zeros, which floats turn into NaN."""
    MISSING = enum.auto()
    """It has a rule for a NaN that came into the model, and for no other."""
