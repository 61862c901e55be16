"""Pins a release: records what it offers and stores, for the tests here to hold later code to.

Install the release with its `dev` extra in an environment of its own, and with that one's Python,
in `tests/`, run

    FIXTENSOR_CPU=haswell python -m release.pin VERSION

Commit the new folder `release/VERSION`. It is never made again: an entry changes only where the
release's result was wrong. Add models, runs and samples freely, but leave those that are pinned.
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
from release import folders, pickles, runs, surface


def write_table(path, table):
    """JSON with an entry a line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def pin(release):
    (release / "pickles").mkdir(parents=True)
    write_table(release / "signals.json", folders.write_operators())
    write_table(release / "exports.json", folders.write_commands(pickles.MODEL, pickles.FEED))
    with tarfile.open(release / "vectors.tar.xz", "w:xz") as archive:
        archive.add(".", filter=anonymous)

    uses = {}
    for name, (make, use) in pickles.SAMPLES.items():
        sample = make()
        (release / "pickles" / f"{name}.pickle").write_bytes(pickle.dumps(sample))
        uses[name] = use(sample)
    write_table(release / "pickles.json", uses)

    write_table(release / "python.json", surface.python_names())
    write_table(release / "command_line.json", surface.command_line())
    errors = {name: runs.described(runs.failure(name)) for name in runs.FAILURES}
    write_table(release / "errors.json", errors)
    write_table(release / "digests.json", {run: runs.digest(run) for run in runs.digest_runs()})


if __name__ == "__main__":
    (version,) = sys.argv[1:]
    print(f"pinning {Path(ft.__file__).parent} as {version}")
    warnings.simplefilter("ignore", ft.FixtensorWarning)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        pin(Path(__file__).with_name(version))
