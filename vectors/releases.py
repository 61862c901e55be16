"""Which release of fixtensor wrote a file. That is a note for people, and decides no check."""

import importlib.metadata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from fixtensor.vectors.case import MismatchError

_CHANGELOG = "CHANGELOG.md lists the results that have been corrected"


@cache
def this_release() -> str:
    return importlib.metadata.version("fixtensor")


def _named(release: str | None) -> str:
    return f"fixtensor {release or 'before 0.2.0'}"  # no file named its release until then


@contextmanager
def written_by(release: str | None) -> Iterator[None]:
    """Have a mismatch with another release's file point to the changelog."""
    try:
        yield
    except MismatchError as error:
        if release != this_release():
            origin = f"{_named(release)} wrote it, and this is {this_release()}"
            error.args = (f"{error}; {origin}: {_CHANGELOG}",)
        raise


def with_releases(differences: list[str], first: str | None, second: str | None) -> list[str]:
    """The same, and the changelog if it may explain them."""
    if not differences or first == second:
        return differences
    return [*differences, f"{_named(first)} and {_named(second)} wrote them: {_CHANGELOG}"]
