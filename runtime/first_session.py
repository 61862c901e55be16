"""What a pickle of version 0.1.0 calls in place of `Session`. See `old_paths`."""

from typing import Any

from fixtensor.runtime import sessions
from fixtensor.runtime.rewrites.patterns import FIRST_PATTERNS


def Session(*arguments: Any, fuse: bool = False) -> sessions.Session:
    """There `fuse=True` stood for fewer patterns than it does now."""
    return sessions.Session(*arguments, fuse=fuse and FIRST_PATTERNS)
