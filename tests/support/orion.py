"""Results of running Orion on the Cairo VM: all of them from ../shared, or the sample kept here."""

import json
from functools import cache
from pathlib import Path

import pytest

import fixtensor as ft
from support.shared import SHARED, needs_shared

SAMPLE = Path(__file__).with_name("orion-sample")

sources = pytest.mark.parametrize(
    "source",
    [
        pytest.param(SAMPLE, id="sample"),
        pytest.param(SHARED / "orion", id="all", marks=needs_shared),
    ],
)


@cache
def groups(path):
    """Each function's (dtype, cases), by its name."""
    found = {}
    for line in path.read_text().splitlines():
        group = json.loads(line)
        found.setdefault(group["function"], []).append(
            (getattr(ft, group["format"]), group["cases"])
        )
    return found


def signed(number):
    magnitude, is_negative = number
    return -magnitude if is_negative else magnitude


def has_negative_zero(numbers):
    return any(is_negative and not magnitude for magnitude, is_negative in numbers)


def outcome(function, *arguments):
    """What the call returns under `orion`, or "panic"."""
    try:
        with ft.arithmetic("orion"):
            return function(*arguments)
    except ft.FixtensorError as error:
        if isinstance(error, ArithmeticError) and "Orion would panic" in str(error):
            return "panic"
        raise
