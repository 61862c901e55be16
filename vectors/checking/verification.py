"""Recomputes a folder from what is in it."""

import os
from collections.abc import Callable

from fixtensor.engine.checked_build import checked_build
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.hashing.runs import HashedRuns
from fixtensor.vectors.case import ERROR_REASONS, MismatchError
from fixtensor.vectors.checking.batches import checked_cases
from fixtensor.vectors.checking.circuit_files import check_circuit_files
from fixtensor.vectors.checking.mismatches import forbid
from fixtensor.vectors.checking.parameters import in_parameters
from fixtensor.vectors.folder.checksums import check_checksums, file_names
from fixtensor.vectors.folder.manifest import MANIFEST
from fixtensor.vectors.folder.reader import VectorFolder, streamed_cases
from fixtensor.vectors.releases import written_by


def verify(
    folder: str | os.PathLike[str],
    *,
    progress: Callable[[int], object] | None = None,
    fast: bool = False,
) -> int:
    """Recompute all that a folder holds, and return the number of cases.

    The first difference raises a `MismatchError`.

    Args:
        folder: What `export` wrote.
        progress: A function that is told of each further case done.
        fast: Whether to trust the code that is tuned for this machine. By default none of it is,
            since it may have written the folder.

    >>> import fixtensor as ft
    >>> _ = ft.vectors.export(*ft.vectors.lookup_table("Tanh", 0, 0.001), "table")
    >>> ft.vectors.verify("table")
    1
    """
    check_folder(stored := VectorFolder(folder), progress, fast)
    return len(stored)


def check_folder(
    stored: VectorFolder, progress: Callable[[int], object] | None = None, fast: bool = False
) -> NodeHashes | None:
    """Verify a folder that was just opened. Return the hashes of its node, if it is a node's."""
    with checked_build(not fast):
        _check_patterns(stored)
        with written_by(stored.manifest.release):
            forbid(in_parameters(stored))
            for _ in checked_cases(stored.session, streamed_cases(stored)):
                if progress:
                    progress(1)
            node = _check_node(stored)
            recomputed = stored.manifest.files | check_circuit_files(stored)
    check_checksums(stored.path)
    for name in file_names(stored.path):
        if name not in recomputed:
            raise MismatchError(
                f"{stored.path / name} does not follow from the model and its cases; "
                "move it out of the folder"
            )
    return node


def _check_patterns(stored: VectorFolder) -> None:
    fused, settings = stored.session.patterns, stored.manifest
    for name in settings.patterns if settings.lists_patterns else ():
        if name not in fused:
            raise MismatchError(f"{MANIFEST} lists the pattern {name!r}, which is not fused")


def _check_node(stored: VectorFolder) -> NodeHashes | None:
    """A node that was cut out of a model must have the hashes that tie it to a receipt."""
    if (claimed := stored.manifest.node) is None:
        return None
    runs = HashedRuns(stored.session)
    for case in streamed_cases(stored):
        if case.reject not in ERROR_REASONS:
            runs.run(case.inputs)
    found = runs.nodes().get(claimed.name)
    if found is None or claimed not in (found, found.in_version_1()):
        raise MismatchError(f"{claimed} does not have the hashes in {MANIFEST}")
    return found
