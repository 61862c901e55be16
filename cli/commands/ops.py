"""`fixtensor ops`."""

import inspect
import json
import shutil
import textwrap
from typing import Any

import click

import fixtensor.ops  # noqa: F401 (fills the registry)
from fixtensor.cli.output.terminal import aligned
from fixtensor.fixedpoint.errors import counted
from fixtensor.ops.registry import Operator, all_operators
from fixtensor.ops.specifications import NOTATION, Recipe


@click.command("ops")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def command(names: tuple[str, ...], as_json: bool) -> None:
    """List the operators, or show the recipes of some."""
    known = list(all_operators().values())
    chosen = [versions for name in names for versions in _named(name, known)] or known
    if as_json:
        click.echo(json.dumps([_facts(op) for versions in chosen for op in versions], indent=2))
    elif names:
        click.echo("\n\n".join(_details(op) for versions in chosen for op in versions))
    else:
        table = [["operator", "domain", "result", "types"], *(_row(ops[-1]) for ops in chosen)]
        click.echo("\n".join(aligned(table, "<")))
        click.echo(f"\n{counted(len(chosen), 'operator')}; `fixtensor ops NAME` shows a recipe")


def _named(name: str, known: list[list[Operator]]) -> list[list[Operator]]:
    plain = name.replace("_", "").lower()
    if found := [versions for versions in known if versions[0].name.lower() == plain]:
        return found
    raise click.UsageError(f"there is no operator {name!r}; `fixtensor ops` lists them")


def _facts(operator: Operator) -> dict[str, Any]:
    return {
        "name": operator.name,
        "domain": operator.domain or "ai.onnx",
        "since": operator.since,
        "types": list(operator.types),
        "result": str(operator.result),
    }


def _row(operator: Operator) -> list[str]:
    result = "by recipe" if isinstance(operator.result, Recipe) else operator.result
    return [operator.name, _facts(operator)["domain"], result, ", ".join(operator.types)]


def _details(operator: Operator) -> str:
    title = "{name} ({domain}, from opset {since})".format_map(_facts(operator))
    summary = inspect.getdoc(operator.function) or ""
    parts = [*summary.split("\n\n"), f"Types: {', '.join(operator.types)}"]
    if isinstance(operator.result, Recipe):
        parts += [f"Result: by recipe. {NOTATION}", *str(operator.result).splitlines()]
    else:
        parts.append(f"Result: {operator.result}")
    width = min(shutil.get_terminal_size().columns, 100) - 2
    filled = (textwrap.fill(" ".join(part.split()), width) for part in parts if part)
    return title + "\n" + textwrap.indent("\n".join(filled), "  ")
