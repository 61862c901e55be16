"""The arguments and options that several commands share."""

import csv
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from fixtensor.cli.output.terminal import complain
from fixtensor.cli.readers import TableStyle
from fixtensor.cli.readers.columns import spans_of
from fixtensor.cli.readers.numbers import MARKS
from fixtensor.fixedpoint.arithmetic import CHOICES, PRESETS, Arithmetic
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.formats import BUILT_IN, format_named
from fixtensor.fixedpoint.limits import Limits, limits
from fixtensor.fixedpoint.scalar import Fixed, class_of
from fixtensor.runtime.formats import AUTO, FormatChoice, Formats
from fixtensor.runtime.loading.folders import model_files
from fixtensor.runtime.loading.hub import local_path
from fixtensor.runtime.loading.wire import metadata_in
from fixtensor.runtime.own_settings import own_settings
from fixtensor.runtime.rewrites.fusion import Fuse
from fixtensor.runtime.rewrites.patterns import PATTERNS
from fixtensor.runtime.sessions import Session

Command = Callable[..., Any]

INPUT_HELP = """INPUT is a .npy, .npz, .pb, .json, .jsonl, .csv or .tsv file with one sample or
many, or - for standard input.
For a model with several inputs, give a .npz or .json file with their names, or NAME=FILE for each.
"""

MODEL_HELP = """MODEL is an ONNX file, a folder that has one, or hf://OWNER/NAME for a repository of
the Hugging Face Hub.
"""

# The parameters of `session_options` that decide bits.
SETTINGS = ("dtype", "arithmetic", "fuse", "fuse_only", *(f"choice_{name}" for name in CHOICES))

_CHOICE_HELP = {
    "conversion": "How inputs and weights are rounded.",
    "rounding": "How results are rounded.",
    "overflow": "What a result that does not fit does.",
    "products": "Whether each product is rounded before it is summed.",
    "gemm_bias": "Whether Gemm's bias enters before the rounding, at 2f bits, or after it.",
    "conv_bias": "The same for Conv.",
    "parameters": "Whether epsilon, alpha and the like are rounded to the format.",
    "inputs": "Whether inputs pass through the float type that the model declares.",
    "recipes": "Whose functions and composite operators are used.",
}


def used_options() -> dict[str, Any]:
    """The running command's parameters, but for those that are left at their defaults."""
    context, default = click.get_current_context(), click.core.ParameterSource.DEFAULT
    return {k: v for k, v in context.params.items() if context.get_parameter_source(k) != default}


def flag_of(parameter: str) -> str:
    return f"--{parameter.removeprefix('choice_').replace('_', '-')}"


class _ModelType(click.Path):
    """A file or a folder. One that is named hf://OWNER/NAME is fetched."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        ctx.meta[MODEL_AS_GIVEN] = str(value)
        return super().convert(local_path(value), param, ctx)


MODEL, MODEL_AS_GIVEN = _ModelType(path_type=Path), "fixtensor.model"


class FormatType(click.ParamType):  # type: ignore[type-arg]
    name = "format"

    def convert(self, value: Any, param: Any, ctx: Any) -> type[Fixed]:
        try:
            return class_of(format_named(value)) if isinstance(value, str) else value
        except FixtensorError as error:
            self.fail(str(error), param, ctx)


class FormatChoiceType(FormatType):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value.lower() == AUTO:
            return AUTO
        return (
            Formats.load(value) if value.endswith(".json") else super().convert(value, param, ctx)
        )


dtype_option = click.option(
    "--dtype",
    type=FormatChoiceType(),
    default=AUTO,
    show_default=True,
    help=f"{AUTO}, for formats that are chosen from the model; one of {', '.join(BUILT_IN)}; "
    "f12w30 for 12 fraction bits in a 30-bit magnitude; or a .json file of formats.",
)


def fuse_options(command: Command) -> Command:
    """Add --fuse and --fuse-only. The command gets one `fuse`."""

    @click.option(
        "--fuse/--no-fuse",
        default=None,
        help="Run decomposed LayerNorm, GELU and the like as one operator, as auto does.",
    )
    @click.option(
        "--fuse-only",
        metavar="PATTERN,...",
        help=f"Fuse just these, out of {', '.join(PATTERNS)}.",
    )
    @functools.wraps(command)
    def with_fuse(*args: Any, fuse: bool | None, fuse_only: str | None, **given: Any) -> Any:
        return command(*args, fuse=fuse if fuse_only is None else fuse_only, **given)

    return with_fuse


def _own_arithmetic(model: Path | None) -> Arithmetic | None:
    """That of a recorded function."""
    files = model_files(model) if model else []
    settings = own_settings(metadata_in(files[-1])) if files and files[-1].is_file() else None
    return settings.arithmetic if settings else None


def arithmetic_options(command: Command) -> Command:
    """Add --arithmetic and an option for each choice. The command gets one `arithmetic`."""

    @functools.wraps(command)
    def with_arithmetic(*args: Any, arithmetic: str, **given: Any) -> Any:
        choices = {name: given.pop(f"choice_{name}") for name in CHOICES}
        own = None if "arithmetic" in used_options() else _own_arithmetic(given.get("model"))
        amended = (own or PRESETS[arithmetic]).amended(**{k: v for k, v in choices.items() if v})
        return command(*args, arithmetic=amended, **given)

    for name, options in reversed(CHOICES.items()):
        flag, kind = flag_of(name), click.Choice(options)
        click.option(flag, f"choice_{name}", type=kind, help=_CHOICE_HELP.get(name))(
            with_arithmetic
        )
    return click.option(
        "--arithmetic",
        type=click.Choice(list(PRESETS)),
        default="nearest",
        show_default="nearest, or a recorded function's own",
        help="A preset for the choices that follow, each of which can also be set alone.",
    )(with_arithmetic)


def _apply_limits(ctx: click.Context, param: click.Parameter, settings: tuple[str, ...]) -> None:
    for setting in settings:
        name, _, number = setting.partition("=")
        try:
            ctx.with_resource(limits(**{name: int(number)}))
        except ValueError:
            known = ", ".join(vars(Limits()))
            raise click.BadParameter(
                f"write NAME=N, with a positive N for one of {known}"
            ) from None


limit_option = click.option(
    "--limit",
    multiple=True,
    metavar="NAME=N",
    callback=_apply_limits,
    expose_value=False,
    help=f"Change one of {', '.join(f'{name}={n}' for name, n in vars(Limits()).items())}.",
)


def session_options(command: Command) -> Command:
    """The command gets `dtype`, `arithmetic` and `fuse`, and runs within the limits."""
    return dtype_option(arithmetic_options(fuse_options(limit_option(command))))


def opened(model: Path, dtype: FormatChoice, arithmetic: Arithmetic, fuse: Fuse | None) -> Session:
    """Load a model with the settings of `session_options`, and say what `auto` has chosen."""
    session = Session(model, dtype, arithmetic, fuse=fuse)
    announce_choice(dtype, session)
    return session


def announce_choice(dtype: FormatChoice, session: Session) -> None:
    if dtype == AUTO:
        complain(AUTO, str(session.formats))


def ezkl_option(command: Command) -> Command:
    """Add --ezkl-settings, which sets the `dtype` and `arithmetic` of `session_options`."""

    @click.option(
        "--ezkl-settings",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="Give the bits of the ezkl circuit with this settings.json, or say why not.",
    )
    @functools.wraps(command)
    def with_settings(*args: Any, ezkl_settings: Path | None, **given: Any) -> Any:
        if ezkl_settings is None:
            return command(*args, **given)
        from fixtensor.vectors import ezkl_session

        if given["model"] is None:
            raise click.UsageError("--ezkl-settings goes with the MODEL that it was made for")
        used = used_options()
        for name in SETTINGS:
            if name in used and (name, used[name]) != ("arithmetic", "ezkl"):
                raise click.UsageError(f"--ezkl-settings decides {flag_of(name)}; leave that out")
        session = ezkl_session(given["model"], ezkl_settings)
        return command(*args, **given | {"dtype": session.dtype, "arithmetic": session.arithmetic})

    return with_settings


def _checked_encoding(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise click.BadParameter(f"{name!r} is no text encoding; try utf-8 or cp1252") from None
    return name


def encoding_option(subject: str) -> Callable[[Command], Command]:
    return click.option(
        "--encoding",
        metavar="NAME",
        callback=_checked_encoding,
        help=f"The encoding of {subject}, such as cp1251, in place of the detected one.",
    )


def table_options(command: Command) -> Command:
    """Add the options that describe a table. The command gets one `style`, for `read_inputs`."""

    @click.option(
        "--columns",
        metavar="LIST",
        help="The columns to read, in order: names, or numbers and spans from 1, as in age,3,5-9.",
    )
    @encoding_option("a table or JSON file")
    @click.option(
        "--decimal",
        type=click.Choice(MARKS),
        help="A table's decimal mark, where the table itself leaves that open.",
    )
    @click.option(
        "--header/--no-header", default=None, help="Likewise, whether it has a header row."
    )
    @click.option(
        "--empty-rows",
        type=click.Choice(["keep", "skip"]),
        help="Whether a table's empty row is a sample of missing values.",
    )
    @click.option(
        "--skip-rows", metavar="LIST", help="The rows of a table to leave out, as in 1-3,50."
    )
    @functools.wraps(command)
    def with_style(*args: Any, columns: str | None, **given: Any) -> Any:
        names = [name.strip() for name in next(csv.reader([columns or ""], skipinitialspace=True))]
        decimal, header, encoding = map(given.pop, ("decimal", "header", "encoding"))
        rows = given.pop("empty_rows"), spans_of(given.pop("skip_rows") or "")
        style = TableStyle(decimal, header, names, encoding, *rows)
        return command(*args, style=style, **given)

    return with_style


batch_size_option = click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="ROWS",
    help="Run this many rows at a time. By default rows are split only where no bit can change.",
)

receipt_option = click.option(
    "--receipt",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a receipt, with which others can check the run.",
)

sign_option = click.option(
    "--sign",
    metavar="KEY",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Sign the receipt with the Ed25519 private key in this file.",
)

tokenizer_option = click.option(
    "--tokenizer",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A tokenizer.json, in place of the one beside the model.",
)

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the batches on the Dask cluster at this address."
)


def executor_for(
    scheduler: str | None, session: Session
) -> AbstractContextManager[Executor | None]:
    if scheduler is None:
        return nullcontext()
    from fixtensor.runtime.batching.cluster import cluster_executor  # imports Dask

    return cluster_executor(scheduler, session)


def signing_key(path: Path | None, *written: Path | None) -> Any:
    """Read the key of --sign, so that a bad one is found before any work is done."""
    if path is None:
        return None
    from fixtensor.receipts import signatures  # this brings in all of `vectors`

    for output in written:
        check_not_an_input(output, path, [])
    return signatures.signing_key(path)


def check_not_an_input(output: Path | None, model: Path | None, files: Sequence[str]) -> None:
    inputs = [Path(name) for file in files for name in (file, file.partition("=")[2])]
    inputs += model_files(model) if model else []
    if output and output.exists() and any(x.exists() and output.samefile(x) for x in inputs):
        raise click.UsageError(f"{output} is also an input; write to another file")
