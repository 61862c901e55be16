"""Orion's constants and tables, as raw mantissas. constants.json names their source."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.formats import BUILT_IN, Format
from fixtensor.fixedpoint.formulas.formula import LookupTable


@dataclass(frozen=True)
class Segments:
    """A table for linear interpolation. Row i starts at about i * step."""

    step: int
    starts: LookupTable
    values: LookupTable
    rises: LookupTable

    @classmethod
    def of(cls, step: int, rows: list[list[int]]) -> "Segments":
        starts, values, _ = zip(*rows, strict=True)
        return cls(
            step,
            LookupTable(starts),
            LookupTable(values),
            LookupTable([end - y for _, y, end in rows]),
        )


@dataclass(frozen=True)
class Constants:
    log2_e: int
    ln_2: int
    log10_2: int
    exp2_poly: list[int]
    exp2_cap: int
    log2_poly: list[int]
    log2_cap: int
    pi: int
    half_pi: int
    two_pi: int
    sixth_pi: int
    inv_sqrt3: int
    atan_threshold: int
    sines: Segments
    arctangents: Segments
    erf_ends: LookupTable
    erf_values: LookupTable


def require_built_in(fmt: Format) -> None:
    if fmt.name not in BUILT_IN:
        raise UnsupportedError(
            f"Orion has no format {fmt.name}, and so no functions for it; use one of "
            f"{', '.join(BUILT_IN)}, or the choice recipes='standard'"
        )


@cache
def constants_of(fmt: Format) -> Constants:
    """A wide format has the constants of its narrow twin."""
    text = files(__package__).joinpath("constants.json").read_text(encoding="utf-8")
    raw = json.loads(text)[fmt.name.removesuffix("W")]
    stairs = raw.pop("erf_table")
    if fmt.name == "FP16x16W":  # up to 3.5 it returns the one of FP8x23
        stairs.append([7 * fmt.one // 2 - 1, BUILT_IN["FP8x23"].one])
    ends, values = zip(*stairs, [fmt.infinity, fmt.one], strict=True)
    sines = Segments.of(raw.pop("sin_step"), raw.pop("sin_table"))
    arctangents = Segments.of(raw.pop("atan_step"), raw.pop("atan_table"))
    return Constants(
        **raw,
        sines=sines,
        arctangents=arctangents,
        erf_ends=LookupTable(ends),
        erf_values=LookupTable(values),
    )
