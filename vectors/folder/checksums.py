"""SHA256SUMS, as `sha256sum` writes it. It shows changes that no recomputation would."""

import hashlib
import os
import re
from pathlib import Path, PurePosixPath

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.files import file_errors
from fixtensor.vectors.case import MismatchError
from fixtensor.vectors.folder.manifest import CHECKSUMS


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sha256_without_crlf(path: Path) -> str:
    """Git may turn line ends into CRLF when it checks a folder out on Windows."""
    state = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(2**16):
            while piece.endswith(b"\r") and (more := file.read(1)):  # keep a line end together
                piece += more
            state.update(piece.replace(b"\r\n", b"\n"))
    return state.hexdigest()


def inside(folder: Path, name: str) -> Path:
    """The path of a file of the folder, whose name has only forward slashes."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or re.search(r"^\.?$|[\\:\x00-\x1f]", name):
        raise InvalidValueError(f"{name!r} is not the name of a file within the folder")
    return folder / relative


def file_names(folder: Path) -> list[str]:
    """All that the folder holds, but for SHA256SUMS. A link counts as a file."""
    with file_errors(f"read {folder}"):
        paths = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    return sorted({path.relative_to(folder).as_posix() for path in paths} - {CHECKSUMS})


def stored_text(path: Path) -> str:
    """With its line ends as they were before Git had a say."""
    with file_errors(f"read {path}"):
        return path.read_bytes().replace(b"\r\n", b"\n").decode(errors="replace")


def write_checksums(folder: Path) -> None:
    lines = [f"{sha256_of(folder / name)}  {name}\n" for name in file_names(folder)]
    (folder / CHECKSUMS).write_text("".join(lines), encoding="utf-8", newline="\n")


def check_checksums(folder: Path) -> None:
    """If there are checksums, every file must have one, and each must be right."""
    if not os.path.lexists(folder / CHECKSUMS):
        return
    listed = set[Path]()
    for line in filter(None, stored_text(folder / CHECKSUMS).split("\n")):
        if not (entry := re.fullmatch("([0-9a-f]{64}) [ *](.+)", line)):
            raise InvalidValueError(f"{folder / CHECKSUMS} is damaged; export the folder again")
        listed.add(path := inside(folder, entry[2]))
        with file_errors(f"read {path}"):
            if not path.is_file():
                raise InvalidValueError(f"{path} is missing; export the folder again")
            if entry[1] != sha256_of(path) and entry[1] != _sha256_without_crlf(path):
                raise MismatchError(
                    f"{path} has changed since it was exported; "
                    f"if that is meant, renew or delete {CHECKSUMS}"
                )
    for name in file_names(folder):
        if folder / name not in listed:
            raise MismatchError(
                f"{folder / name} has no checksum in {CHECKSUMS}; "
                "if it was not exported, move it out of the folder"
            )
