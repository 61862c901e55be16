"""Seeing which way a session's runs take."""

import contextlib
from dataclasses import dataclass, field

import pytest

from fixtensor.runtime.running.stages import Recording, Stage


@dataclass
class Activity:
    recordings: list = field(default_factory=list)
    compiled_runs: int = 0
    """Those of a stage that got through."""


@contextlib.contextmanager
def activity():
    seen, record, run = Activity(), Stage.record, Recording.run

    def record_noted(*arguments):
        seen.recordings.append(record(*arguments))
        return seen.recordings[-1]

    def run_noted(*arguments):
        seen.compiled_runs += (results := run(*arguments)) is not None
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stage, "record", record_noted)
        patch.setattr(Recording, "run", run_noted)
        yield seen
