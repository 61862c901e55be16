"""Small runs with receipts, and ways to forge one."""

import hashlib
import json
from importlib.resources import files

import numpy as np

from support.graphs import parsed

SCHEMA = json.loads((files("fixtensor.receipts") / "schema.json").read_text())
LAYERS = """g (float[N,2] x) => (float[N,2] y)
    <float[2,2] w = {1, 2, 0.5, -4}, float[2,2] v = {0.25, 1, -1, 3}> {
    [first] p = MatMul(x, w)  [leaky] r = LeakyRelu<alpha = 0.125>(p)
    [turn] t = Transpose(v)  [second] y = MatMul(r, t) }"""
X = np.array([[0.5, 1.5], [-2, 0.25], [3, -1]])


def layers(old="", new=""):
    return parsed(LAYERS.replace(old, new))


def canonical(document):
    return json.dumps(document, sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode()


def json_hash(document):
    return hashlib.sha256(canonical(document)).hexdigest()


def resealed(document):
    return document | {"root": json_hash({k: v for k, v in document.items() if k != "root"})}
