"""The `fixtensor` command: finds its subcommands, and turns every failure into one line."""

import importlib
import io
import os
import sys
import warnings
from typing import Any

import click

from fixtensor.cli.interrupts import termination_as_interrupt
from fixtensor.cli.output.terminal import complain
from fixtensor.fixedpoint.errors import FixtensorError, FixtensorWarning
from fixtensor.fixedpoint.float_modes import in_default_float_mode

# Each is the object `command` of the module with its name, imported only when it is needed.
COMMANDS = (
    "run",
    "generate",
    "serve",
    "inspect",
    "vectors",
    "verify",
    "diff",
    "bounds",
    "circuit",
    "commit",
    "setup",
    "prove",
    "ops",
    "selftest",
)

MISMATCH, BAD_INPUT, INTERRUPTED = 1, 2, 130


def _verdict(error: BaseException) -> tuple[int, str]:
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED, "interrupted"
    if isinstance(error, FixtensorError):
        is_result = isinstance(error, ArithmeticError | AssertionError)
        return MISMATCH if is_result else BAD_INPUT, str(error)
    if isinstance(error, MemoryError):
        return BAD_INPUT, "out of memory; lower --batch-size"
    if isinstance(error, OSError):
        return BAD_INPUT, str(error)
    return BAD_INPUT, f"a bug in fixtensor: {error!r}; FIXTENSOR_TRACEBACK=1 shows where"


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, click would expand `$`, `%`, `~` and `*` in every argument, a prompt too.
        return super().main(*args, **{"windows_expand_args": False, **options})

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(
            f"fixtensor.cli.commands.{cmd_name}"
        ).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_commands(ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text(
            "Exit status: 0 done, 1 a mismatch or an arithmetic error, 2 bad usage or input."
        )

    @in_default_float_mode
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may be in any script
            sys.stdout.reconfigure(errors="backslashreplace")
        with termination_as_interrupt(), warnings.catch_warnings():
            warnings.simplefilter("default", FixtensorWarning)
            warnings.showwarning = lambda message, *_, **__: complain("Warning", str(message))
            try:
                return super().invoke(ctx)
            except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
                raise  # click has an answer to each of these
            except (Exception, KeyboardInterrupt) as error:
                if os.environ.get("FIXTENSOR_TRACEBACK"):
                    raise
                status, message = _verdict(error)
                complain("Error", message)
                ctx.exit(status)


@click.group("fixtensor", _Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fixtensor", message="%(package)s %(version)s")
def main() -> None:
    """Run ONNX models in fixed point, with the same bits on every machine, and write test vectors
    for circuits.

    \b
      fixtensor run model.onnx samples.npy
      fixtensor vectors model.onnx samples.npy -o vectors
      fixtensor verify vectors
    """
