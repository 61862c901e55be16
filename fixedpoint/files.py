"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fixtensor.fixedpoint.errors import FileError, FixtensorError


@contextmanager
def file_errors(action: str) -> Iterator[None]:
    """Report the system's errors as "cannot `action`: reason"."""
    try:
        yield
    except FixtensorError:
        raise
    except OSError as error:
        raise FileError(f"cannot {action}: {error.strerror or error}") from error


@contextmanager
def staged(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """A path at which to build a file or folder, which then takes the place of `destination`.

    After an error or an interrupt nothing is left of it, and `destination` is as it was.
    """
    with file_errors(f"write {destination}"):
        final = Path(os.path.realpath(destination))
        if final.exists() and not (final.is_file() or final.is_dir()):
            raise FileError(f"cannot write {destination}: it is not a plain file or folder")
        final.parent.mkdir(parents=True, exist_ok=True)
        # Beside the destination, since a rename is atomic only within one file system.
        stage = TemporaryDirectory(prefix=".fixtensor-", suffix=".partial", dir=final.parent)
        new, old = Path(stage.name, "new"), Path(stage.name, "old")

        def clear_up() -> None:
            if old.exists() and not final.exists():
                old.rename(final)
            stage.cleanup()

        try:
            yield new
            if final.exists() and final.is_dir() == new.is_dir():
                shutil.copymode(final, new)
            if final.is_dir() and new.is_dir():
                final.rename(old)
            new.replace(final)
        finally:
            _despite_interrupts(clear_up)


def _despite_interrupts(action: Callable[[], None]) -> None:
    """Start `action` again after each interrupt, and pass that on once it is done."""
    try:
        action()
    except KeyboardInterrupt:
        _despite_interrupts(action)
        raise
