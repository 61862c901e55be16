"""An older folder verifies if all that it holds is right, and otherwise points to the changelog."""

import json
import tarfile

import pytest

import fixtensor as ft
from release.corrected import ARCHIVE, RIGHT, WRONG
from support.shared import ROOT

GUIDE = "CHANGELOG.md"


@pytest.fixture(autouse=True)
def _among_the_folders(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def forge(folder, node):
    """Change one result in the trace, and drop the checksums."""
    case = json.loads((folder / "cases.jsonl").read_text())
    (value,) = case["trace"][node]["outputs"].values()
    value["raw"][0] = "12345"
    (folder / "cases.jsonl").write_text(json.dumps(case) + "\n")
    (folder / "SHA256SUMS").unlink()


def test_a_folder_that_no_correction_has_changed_verifies():
    assert ft.vectors.verify("right_tree") == 1


@pytest.mark.parametrize(
    ("name", "place"), [("right_mask", "parameter 'causal'"), ("right_size", "node 'Mul_3'")]
)
def test_right_outputs_excuse_no_other_value(name, place):
    assert len(list(ft.vectors.VectorFolder(name))) == 1
    with pytest.raises(ft.vectors.MismatchError, match=f"{place}.*{GUIDE}"):
        ft.vectors.verify(name)


@pytest.mark.parametrize("name", WRONG)
def test_a_corrected_output_points_to_the_note(name):
    with pytest.raises(ft.vectors.MismatchError, match=GUIDE):
        ft.vectors.verify(name)
    assert (ROOT / GUIDE).exists()


def test_a_new_folder_is_held_to_every_value(tmp_path):
    model, case = RIGHT["right_mask"]
    ft.vectors.export(ft.Session(model, ft.FP16x16), [case], "new", trace=True)
    forge(tmp_path / "new", node=0)
    with pytest.raises(ft.vectors.MismatchError, match="node 'Add_0'") as raised:
        ft.vectors.verify("new")
    assert GUIDE not in str(raised.value)
