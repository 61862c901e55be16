"""Finds circom and snarkjs on the PATH, and runs them."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from fixtensor.fixedpoint.errors import FileError, UnsupportedError
from fixtensor.fixedpoint.files import file_errors

_LINES_SHOWN = 6


class Outcome(NamedTuple):
    succeeded: bool
    printed: str


class Tool(NamedTuple):
    commands: tuple[str, ...]
    package: str

    def located(self) -> str:
        for path in filter(None, map(shutil.which, self.commands)):
            return os.path.abspath(path)  # noqa: PTH100 (a link's target may go by its own name)
        raise UnsupportedError(
            f"there is no {' or '.join(self.commands)} on the PATH; install Node 20 or newer, and "
            f"run `npm install --global {self.package}`"
        )

    def attempt(self, folder: Path, *arguments: object, typed: str = "") -> Outcome:
        """Run it in a folder. What is `typed` goes to its input, where no other user can see it."""
        command = [self.located(), *map(str, arguments)]
        with file_errors(f"run {command[0]}"):
            done = subprocess.run(
                command,
                cwd=folder,
                input=typed.encode(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        printed = re.sub(r"\x1b\[[\d;]*m", "", done.stdout.decode(errors="replace"))
        return Outcome(done.returncode == 0, printed)

    def make(self, result: Path, *arguments: object, typed: str = "") -> None:
        """Run it in the folder of a file that it is to write."""
        outcome = self.attempt(result.parent, *arguments, typed=typed)
        if not (outcome.succeeded and result.exists()):
            raise self.failure(f"make {result.name}", outcome)

    def failure(self, action: str, outcome: Outcome) -> FileError:
        lines = (line.strip() for line in outcome.printed.splitlines())
        told = [line for line in lines if line and not line.startswith("at ")][-_LINES_SHOWN:]
        return FileError(f"{self.commands[0]} could not {action}: {' '.join(told)}")


CIRCOM = Tool(("circom", "circom2"), "circom2@0.2.23")
SNARKJS = Tool(("snarkjs",), "snarkjs@0.7.6")
