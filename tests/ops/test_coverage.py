import runpy

from fixtensor.ops.registry import all_operators
from support import operators
from support.shared import ROOT


def test_every_registered_operator_has_a_row():
    # The tables are read here, since pytest may not have collected their files.
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        if "table(" in (source := path.read_text()) and "support.operators" in source:
            runpy.run_path(str(path))
    missing = [
        f"{definition.name} (opset {definition.since})"
        for definitions in all_operators().values()
        for definition in definitions
        if definition not in operators.rows_of.keys() | operators.tested_apart
    ]
    assert not missing, f"add rows for {', '.join(missing)}; see tests/support/operators"
