import runpy

from support.shared import ROOT


def test_the_operator_table_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run `python docs/generate.py`"
