"""SHA256SUMS, as `sha256sum` writes it. It shows changes that no recomputation would."""

import hashlib
import re
from pathlib import Path, PurePosixPath

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.files import file_errors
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


def write_checksums(folder: Path) -> None:
    names = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    with (folder / CHECKSUMS).open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{sha256_of(folder / name)}  {name}\n" for name in names)


def check_checksums(folder: Path) -> None:
    if not (folder / CHECKSUMS).is_file():
        return
    with file_errors(f"read {folder / CHECKSUMS}"):
        lines = (folder / CHECKSUMS).read_text("utf-8", errors="replace").split("\n")
    for line in filter(None, lines):
        if not (entry := re.fullmatch("([0-9a-f]{64}) [ *](.+)", line)):
            raise InvalidValueError(f"{folder / CHECKSUMS} is damaged; export the folder again")
        path = inside(folder, entry[2])
        with file_errors(f"read {path}"):
            if not path.is_file():
                raise InvalidValueError(f"{path} is missing; export the folder again")
            if entry[1] != sha256_of(path) and entry[1] != _sha256_without_crlf(path):
                raise MismatchError(
                    f"{path} has changed since it was exported; "
                    f"if that is meant, remove its line from {CHECKSUMS}"
                )
