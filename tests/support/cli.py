"""The command line, run within the test's process or in one of its own."""

import json
import os
import subprocess
import sys

from click.testing import CliRunner

from fixtensor.cli.main import main
from support.shared import ROOT

DIGITS, SAMPLES = (ROOT / "examples" / "digits" / name for name in ("model.onnx", "samples.npy"))
COMMAND = (sys.executable, "-m", "fixtensor")


def fixtensor(*args, status=0, input=None):
    """Check the exit status, and return click's result. An unforeseen exception is raised."""
    result = CliRunner().invoke(main, list(map(str, args)), input, catch_exceptions=False)
    assert "a bug in fixtensor" not in result.stderr, result.stderr
    assert status is None or result.exit_code == status, result.output
    return result


def run_json(*args):
    return json.loads(fixtensor("run", *args, "--json").stdout)


def in_subprocess(*args, env=None, **options):
    environment = {**os.environ, **(env or {})}
    command = [*COMMAND, *map(str, args)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)
