"""Holds a vector folder to its JSON Schema."""

import json
from importlib.resources import files

import jsonschema

from support.forging import read_document

SCHEMA = json.loads(files("fixtensor.vectors").joinpath("schema.json").read_text())


def check_schema(folder):
    documents = {
        "manifest": [read_document(folder / "manifest.json")],
        "parameter": read_document(folder / "parameters.jsonl"),
        "case": read_document(folder / "cases.jsonl"),
    }
    for kind, found in documents.items():
        validator = jsonschema.Draft202012Validator(
            {"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{kind}"}
        )
        for document in found:
            validator.validate(document)
