"""Telling a refusal of bad input from a bug of ours that a catch-all dressed as one."""

from contextlib import contextmanager

import fixtensor as ft


@contextmanager
def allowing_refusals():
    """Suppress a FixtensorError, unless it or one that led to it was unforeseen."""
    try:
        yield
    except ft.FixtensorError as error:
        link = error
        while link is not None:
            if getattr(link, "_is_unforeseen", False):
                raise AssertionError(f"no check foresaw this: {link}") from error
            link = link.__cause__ or link.__context__
