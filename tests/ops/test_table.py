import runpy

from support.shared import ROOT


def test_the_operator_table_and_the_recipes_are_current():
    for path, rewritten in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        written = path.read_text(encoding="utf-8")
        assert written == rewritten(written), "run `python docs/generate.py`"
