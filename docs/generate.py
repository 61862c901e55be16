"""Rewrites the tables of docs/operators.md from the registry: `python docs/generate.py`."""

import itertools
from pathlib import Path

from fixtensor import ops
from fixtensor.ops.registry import (
    ALL,
    EXACT,
    MICROSOFT_DOMAIN,
    ORION_DOMAIN,
    QONNX_DOMAIN,
    ROUNDED_ONCE,
    Operator,
    all_operators,
)
from fixtensor.runtime.loading.coverage import NEWEST_OPSETS

PAGE = Path(__file__).with_name("operators.md")
MARKER = "<!-- docs/generate.py writes all that follows. -->\n"
COLUMNS = ("Operator", "Opsets", "In `ft.ops`", "Element types", "Result")
TITLES = {"": "ai.onnx", ORION_DOMAIN: "Operators that ONNX lacks"}


def functions(definitions: list[Operator]) -> str:
    own = [definition.function for definition in definitions]
    return ", ".join(f"`{name}`" for name in sorted(ops.__all__) if getattr(ops, name) in own)


def opsets(definitions: list[Operator]) -> str:
    """One range for each meaning that the operator has had."""
    firsts = [definition.since for definition in definitions]
    ends = [*firsts[1:], NEWEST_OPSETS[definitions[0].domain] + 1]
    return ", ".join(
        f"{first}" if first == end - 1 else f"{first}-{end - 1}"
        for first, end in zip(firsts, ends, strict=True)
    )


def row(definitions: list[Operator]) -> dict[str, str]:
    newest = definitions[-1]
    results = {
        d.result if d.result in (EXACT, ROUNDED_ONCE) else "[recipe](#recipes)": 0
        for d in definitions
    }
    types = "all" if newest.types == ALL else ", ".join(newest.types)
    cells = {"Element types": types, "Result": ", then ".join(results)}
    if newest.domain != ORION_DOMAIN:
        cells |= {"Operator": newest.name, "Opsets": opsets(definitions)}
    if newest.domain not in (MICROSOFT_DOMAIN, QONNX_DOMAIN):
        cells["In `ft.ops`"] = functions(definitions)
    return cells


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |\n" for line in lines
    )


def recipes() -> str:
    users: dict[str, list[str]] = {}
    for definitions in all_operators().values():
        has_changed = len({definition.result for definition in definitions}) > 1
        for definition in definitions:
            name = definition.name + (f" from opset {definition.since}" if has_changed else "")
            if definition.domain and ("", definition.name) in all_operators():
                name = f"{definition.domain}.{name}"
            users.setdefault(definition.result, []).append(name)
    rows = [
        [", ".join(dict.fromkeys(names)), f"`{recipe}`"]
        for recipe, names in users.items()
        if recipe not in (EXACT, ROUNDED_ONCE)
    ]
    return table(["Operators", "Recipe"], rows)


def page() -> str:
    sections = []
    for domain, entries in itertools.groupby(all_operators().items(), lambda entry: entry[0][0]):
        rows = [row(definitions) for _, definitions in entries]
        header = [column for column in COLUMNS if column in rows[0]]
        cells = [[line[column] for column in header] for line in rows]
        sections.append((TITLES.get(domain, domain), table(header, cells)))
    sections.append(("Recipes", recipes()))
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return introduction + MARKER + "".join(f"\n## {title}\n\n{body}" for title, body in sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
