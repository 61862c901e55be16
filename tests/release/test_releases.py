"""Programs written against a release keep working, and what they stored still opens and verifies.

`pin.py` made the expected values, with each release itself. These tests use only public names.
"""

import copyreg
import json
import pickle
import tarfile
from pathlib import Path

import pytest
from numpy.exceptions import AxisError

import fixtensor as ft
from release import pickles, runs, surface
from support.cli import fixtensor
from support.shared import needs_shared

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/python.json"))


def table(release, name):
    """Empty for what the release did not have yet."""
    path = release / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def entries(name):
    return [
        pytest.param(
            release,
            key,
            value,
            id=f"{release.name} {key}",
            marks=[needs_shared] if key.startswith("shared/") else [],
        )
        for release in RELEASES
        for key, value in table(release, name).items()
    ]


def stored_folders():
    for release in RELEASES:
        with tarfile.open(release / "files.tar.xz") as archive:
            paths = map(Path, archive.getnames())
        for name in (path.parent.name for path in paths if path.name == "manifest.json"):
            yield pytest.param(release, name, id=f"{release.name} {name}")


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("releases")
    for release in RELEASES:
        with tarfile.open(release / "files.tar.xz") as archive:
            archive.extractall(root / release.name, filter="data")
    return root


@pytest.fixture(autouse=True)
def _among_the_files(release, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked / release.name)


def breaks(old, new, compare):
    gone = [f"{name} is gone" for name in old if name not in new]
    kept = (name for name in old if name in new)
    return gone + [f"{name}: {why}" for name in kept for why in compare(old[name], new[name])]


@each_release
def test_python_programs_keep_working(release):
    assert breaks(table(release, "python"), surface.python_names(), surface.broken_calls) == []


@each_release
def test_scripts_keep_working(release):
    old, new = table(release, "command_line"), surface.command_line()
    old = {surface.RENAMED.get(key, key): facts for key, facts in old.items()}
    assert breaks(old, new, surface.broken_usage) == []
    commands = {key.split()[0] for key in old}
    added = [key for key in new if key not in old and key.split()[0] in commands]
    assert [key for key in added if new[key]["required"]] == []


@pytest.mark.parametrize(("release", "name", "expected"), entries("pickles"))
def test_pickles_load_and_work(release, name, expected, monkeypatch):
    # Importing Dask registers a reducer that loses the fields of NumPy's own error.
    monkeypatch.delitem(copyreg.dispatch_table, AxisError, raising=False)
    _, use = pickles.SAMPLES[name]
    stored = Path("pickles", f"{name}.pickle").read_bytes()
    assert use(pickle.loads(stored)) == expected
    assert use(pickle.loads(pickle.dumps(pickle.loads(stored)))) == expected


@pytest.mark.parametrize(("release", "name"), list(stored_folders()))
def test_folders_verify(release, name):
    cases = Path(name, "cases.jsonl").read_text().splitlines()
    assert ft.vectors.verify(name) == len(cases) > 0


@pytest.mark.parametrize(("release", "name", "needs"), entries("receipts"))
def test_receipts_verify_and_agree_with_their_nodes(release, name, needs):
    given = ["--input", needs["input"]] if needs["input"] else []
    fixtensor("verify", name, "--model", needs["model"], *given)
    assert ft.receipts.Receipt.load(name).root == json.loads(Path(name).read_text())["root"]
    for folder in needs["nodes"]:
        assert ft.receipts.diff(name, folder) == []


@pytest.mark.parametrize(("release", "name", "expected"), entries("tensors"))
def test_saved_tensors_load(release, name, expected):
    assert pickles.shaped(ft.load(name)) == expected


def assert_same_target_files(stored, written):
    """But for a suite's forgeries, which come last, and which a release may choose anew."""
    forged = [x.id for x in ft.vectors.VectorFolder(stored) if x.reject in ("output", "hint")]
    files = [path for path in Path(stored).glob("*/**/*") if path.is_file()]
    files = [path for path in files if path.parent.name.removeprefix("case_") not in forged]
    assert files
    for path in files:
        old, new = path.read_text(), (written / path.relative_to(stored)).read_text()
        if forged and path.name == "signals.json":
            old, new = (text.partition(f'"{forged[0]}":')[0] for text in (old, new))
        assert new == old, path


@pytest.mark.parametrize(("release", "name", "options"), entries("signals"))
def test_hints_keep_their_names_as_signals(release, name, options, tmp_path):
    stored = ft.vectors.VectorFolder(name)
    ft.vectors.export(stored.session, [case.inputs for case in stored], tmp_path / name, **options)
    assert_same_target_files(name, tmp_path / name)


@pytest.mark.parametrize(("release", "name", "arguments"), entries("exports"))
def test_commands_write_the_same_target_files(release, name, arguments, tmp_path):
    fixtensor("vectors", *arguments.split(), "-o", tmp_path / name)
    assert_same_target_files(name, tmp_path / name)


@pytest.mark.parametrize(("release", "run", "expected"), entries("digests"))
def test_models_give_the_same_bits(release, run, expected):
    assert runs.digest(run) == expected


@pytest.mark.parametrize(("release", "name", "expected"), entries("errors"))
def test_errors_are_caught_by_the_same_builtins(release, name, expected):
    assert set(expected.split(", ")) <= set(runs.builtin_kinds(runs.failure(name)).split(", "))
