"""Pins a release: records what it offers and stores, for the tests here to hold later code to.

Install the release with its `dev` extra in an environment of its own, and with that one's Python,
in `tests/`, run

    FIXTENSOR_CPU=haswell python -m release.pin VERSION

Commit the new folder `release/VERSION`. It is never made again: an entry changes only where the
release's result was wrong, or with an upgrade step in the changelog. Add models, runs and samples
freely, but leave those that are pinned. Name the format in each, since a default may change.
"""

import contextlib
import json
import pickle
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import fixtensor as ft
from release import folders, pickles, receipts, runs, surface


def write_table(path, table):
    """JSON with an entry a line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_new_entries(path, table):
    """Leave out what another release has pinned alike, so that no test is run twice."""
    others = [json.loads(other.read_text()) for other in path.parents[1].glob(f"*/{path.name}")]
    known = [entry for other in others for entry in other.items()]
    if new := dict(entry for entry in table.items() if entry not in known):
        write_table(path, new)


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def pin(release):
    release.mkdir()
    write_table(release / "signals.json", folders.write_operators())
    write_new_entries(release / "exports.json", folders.write_commands(pickles.MODEL, pickles.FEED))
    write_table(release / "receipts.json", receipts.write_receipts())
    write_table(release / "tensors.json", receipts.write_tensors())

    uses = {}
    Path("pickles").mkdir()
    for name, (make, use) in pickles.SAMPLES.items():
        sample = make()
        Path("pickles", f"{name}.pickle").write_bytes(pickle.dumps(sample))
        uses[name] = use(sample)
    write_table(release / "pickles.json", uses)
    with tarfile.open(release / "files.tar.xz", "w:xz") as archive:
        archive.add(".", filter=anonymous)

    write_new_entries(release / "python.json", surface.documented_names())
    write_table(release / "command_line.json", surface.command_line())
    errors = {name: runs.builtin_kinds(runs.failure(name)) for name in runs.FAILURES}
    write_new_entries(release / "errors.json", errors)
    digests = {run: runs.digest(run) for run in runs.digest_runs()}
    write_new_entries(release / "digests.json", digests)


if __name__ == "__main__":
    (version,) = sys.argv[1:]
    print(f"pinning {Path(ft.__file__).parent} as {version}")
    warnings.simplefilter("ignore", ft.FixtensorWarning)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        pin(Path(__file__).with_name(version))
