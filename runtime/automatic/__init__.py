"""Chooses formats from a model alone, as docs/formats.md says.

`sizes` goes forwards, to find the bulk of a network and how large values are. `needs` goes
backwards, to find the fraction bits that each value needs, and `widths` makes a format of both.
`input_guard` stops a run whose data those cannot carry.
"""

from fixtensor.runtime.automatic.needs import automatic_formats
from fixtensor.runtime.automatic.sizes import Survey

__all__ = ["Survey", "automatic_formats"]
