"""`fixtensor vectors`."""

import json
from collections.abc import Sized
from pathlib import Path
from typing import Any

import click

from fixtensor.cli import options
from fixtensor.cli.output.terminal import printable, progress_bar
from fixtensor.cli.readers import TableStyle, read_inputs
from fixtensor.cli.readers.boxes import named_shape, range_options
from fixtensor.cli.readers.receipted import read_receipted_inputs
from fixtensor.fixedpoint.errors import counted
from fixtensor.proofs.fields import FIELDS
from fixtensor.receipts.checking import loaded
from fixtensor.receipts.cutting import cut_node
from fixtensor.receipts.issuing import receipt_batches
from fixtensor.receipts.receipt import Receipt
from fixtensor.receipts.recomputing import batches_for
from fixtensor.runtime.batching.splitting import Batches
from fixtensor.runtime.sessions import Session
from fixtensor.vectors import export, lookup_table, operator_suite
from fixtensor.vectors.exporting import count_cases
from fixtensor.vectors.targets.target_files import SIGNALS, WIDTHS
from fixtensor.vectors.targets.tools import target_names

_TABLE_OPTIONS = ("columns", "encoding", "decimal", "header", "empty_rows", "skip_rows")
# Options that mean something only beside another, or only without it.
_NEEDS = {
    "attribute": "op",
    "shape": "op",
    "seed": "op",
    "random": "op",
    "table": "op",
    "step": "table",
    "receipt": "node",
}
_EXCLUDES = {
    "op": ("fuse", "fuse_only", "batch_size", "scheduler", "node", *_TABLE_OPTIONS),
    "node": ("scheduler",),
    "receipt": (*options.SETTINGS, "ezkl_settings", "batch_size"),
    "table": ("shape", "seed", "random"),
    "trace": ("scheduler",),
}


@click.command("vectors", epilog=options.INPUT_HELP)
@click.argument("model", type=options.MODEL, required=False)
@click.argument("files", metavar="[INPUT]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    required=True,
    help="The folder to create.",
)
@click.option("--trace", is_flag=True, help="Add every node's inputs, outputs and hints.")
@click.option("--node", metavar="NAME", help="Cut this node out, as a model of its own.")
@click.option(
    "--receipt",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Cut it from this receipt's run: in its settings, and on its tokens if it has any.",
)
@click.option(
    "--weights-as-text/--no-weights-as-text",
    default=None,
    help="Write the weights to parameters.jsonl too. By default only up to about a million.",
)
@click.option("--force", is_flag=True, help="Replace an earlier vector folder, and all within it.")
@click.option(
    "--target",
    type=click.Choice(["json", *target_names()]),
    default="json",
    help="Add the files that this tool reads.",
)
@click.option(
    "--field",
    metavar="FIELD",
    help=f"Refuse what would wrap in {', '.join(FIELDS)} or an odd prime. By default the target's.",
)
@range_options
@click.option(
    "--signal",
    metavar="[NAME=]SOURCE",
    multiple=True,
    help="An input of the circuit: a tensor, or a hint such as NODE.remainder, perhaps followed by "
    ".T, .NHWC, .T0231 or another order of axes. Repeat it for each. Default: the model's inputs.",
)
@click.option(
    "--expect",
    metavar="[NAME=]SOURCE",
    multiple=True,
    help='The same for its outputs; "" for none.',
)
@click.option("--signed", is_flag=True, help="Write -17, not its residue: for Noir's i64.")
@click.option("--op", metavar="NAME", help="In place of a model, a suite for this ONNX operator.")
@click.option("--attribute", metavar="NAME=VALUE", multiple=True, help="An attribute for --op.")
@click.option(
    "--shape",
    metavar="INPUT=N,N,...",
    multiple=True,
    help="Another shape for the suite's input a, b or c.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="The suite's seed.")
@click.option(
    "--random",
    type=click.IntRange(min=0),
    default=12,
    show_default=True,
    metavar="N",
    help="How many random cases the suite has.",
)
@click.option(
    "--table", nargs=2, metavar="LOW HIGH", help="In place of a suite, the function's lookup table."
)
@click.option(
    "--step", type=click.IntRange(min=1), default=1, metavar="N", help="Units between table rows."
)
@options.session_options
@options.ezkl_option
@options.table_options
@options.batch_size_option
@options.scheduler_option
def command(model: Path | None, files: tuple[str, ...], folder: Path, **given: Any) -> None:
    """Write a folder of test vectors: a case for each sample, or a suite for one operator.

    \b
      fixtensor vectors model.onnx samples.npy -o DIR --target circom
      fixtensor vectors --op Softmax -o DIR
      fixtensor vectors --op Tanh --table -4 4 --dtype f8w16 -o DIR
    """
    if (model is None) == (given["op"] is None):
        raise click.UsageError("give either a MODEL and its INPUT, or --op NAME")
    _check_combination(set(options.used_options()))
    if given["ranges"] is not None and model is None:
        raise click.UsageError("leave out --op or the range")
    cases: Any
    if model is None:
        session, cases = _without_model(**given)
    elif given["receipt"]:
        session, cases = _of_receipt(Receipt.load(given["receipt"]), model, files, given["style"])
    else:
        session = options.opened(model, given["dtype"], given["arithmetic"], given["fuse"])
        cut = Batches if given["node"] is None else receipt_batches
        cases = cut(session, read_inputs(files, session, given["style"]), given["batch_size"])
    if given["node"] is not None:
        session, cases = cut_node(session, cases, given["node"])
    with (
        options.executor_for(given["scheduler"], session) as executor,
        progress_bar("cases", _count(cases)) as advance,
    ):
        count = export(
            session,
            cases,
            folder,
            signals=_selection(given["signal"]),
            expect=_selection(given["expect"]),
            ranges=given["ranges"],
            executor=executor,
            progress=advance,
            **{name: given[name] for name in ("target", "field", "signed", "trace", "force")},
            weights_as_text=given["weights_as_text"],
        )
    click.echo(f"wrote {counted(count, 'case')} to {folder}")
    _summarise(folder, given["target"])


def _check_combination(used: set[str]) -> None:
    for name in sorted(used):
        if _NEEDS.get(name, name) not in used:
            raise click.UsageError(f"--{name} goes with --{_NEEDS[name]}")
        for other in used.intersection(_EXCLUDES.get(name, ())):
            raise click.UsageError(f"leave out --{name} or {options.flag_of(other)}")


def _of_receipt(
    receipt: Receipt, model: Path, files: tuple[str, ...], style: TableStyle
) -> tuple[Session, Batches]:
    session = loaded(receipt, model, fast=True)
    feed = read_receipted_inputs(files, session, style, receipt)
    return session, batches_for(receipt, session, feed)


def _without_model(op: str, table: tuple[str, str] | None, **given: Any) -> tuple[Session, Any]:
    shared = {name: given[name] for name in ("dtype", "arithmetic")}
    shared["attributes"] = dict(map(_attribute, given["attribute"]))
    if table:
        return lookup_table(op, *table, step=given["step"], **shared)
    return operator_suite(
        op,
        shapes=dict(map(named_shape, given["shape"])),
        seed=given["seed"],
        random_cases=given["random"],
        **shared,
    )


def _selection(texts: tuple[str, ...]) -> list[str] | None:
    return list(filter(None, texts)) if texts else None


def _attribute(text: str) -> tuple[str, Any]:
    """A value is a JSON number or list, or else plain text."""
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _count(cases: Sized) -> int:
    return count_cases(cases) if isinstance(cases, Batches) else len(cases)


def _summarise(folder: Path, target: str) -> None:
    widths = json.loads((folder / WIDTHS).read_bytes()) if (folder / WIDTHS).exists() else []
    origin = widths[0]["kind"] if widths else ""
    for kind in ("value", "accumulator"):
        bits, node = max(((w[f"{kind}_bits"], w["node"]) for w in widths), default=(0, ""))
        if bits:
            click.echo(
                printable(f"widest {kind}: {bits} bits and a sign, in node {node!r} ({origin})")
            )
    if target != "json":
        places = list(json.loads((folder / target / SIGNALS).read_bytes())["cases"].values())
        if left_out := places.count(None):
            click.echo(
                f"{target} lacks {counted(left_out, 'case')}, whose forgery no signal can show"
            )
