import runpy

import pytest

from fixtensor.ops.registry import EXACT, all_operators
from support import operators
from support.shared import ROOT


@pytest.fixture(scope="module")
def rows_of():
    # The tables are read here, since pytest may not have collected their files.
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        if "table(" in (source := path.read_text()) and "support.operators" in source:
            runpy.run_path(str(path))
    return {
        definition: operators.rows_of.get(definition, [])
        for definitions in all_operators().values()
        for definition in definitions
        if definition not in operators.tested_apart
    }


def lacking(rows_of, suffices):
    return ", ".join(
        f"{definition.name} (opset {definition.since})"
        for definition, rows in rows_of.items()
        if not any(suffices(definition, row) for row in rows)
    )


def test_every_registered_operator_is_compared_with_floats(rows_of):
    missing = lacking(rows_of, lambda _, row: row.units is not None)
    assert not missing, f"add rows with units= for {missing}; see tests/support/operators"


def test_every_registered_operator_is_compared_bit_for_bit(rows_of):
    def pins_bits(definition, row):
        return row.bits or (definition.result == EXACT and row.is_exact_in_floats)

    missing = lacking(rows_of, pins_bits)
    assert not missing, f"add rows with bits= for {missing}; see tests/support/operators"
