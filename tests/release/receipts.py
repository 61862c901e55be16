"""Writes the receipts and the saved tensors of a release, and the folders of its cut-out nodes."""

from pathlib import Path

import numpy as np

import fixtensor as ft
from release import pickles
from release.models import parsed, seeded
from support.cli import DIGITS, SAMPLES, fixtensor
from support.decoder import tiny_decoder, write_tokenizer
from support.graphs import stump

_MIXED = parsed(
    f"""(float[N, 1] x) => (y, chosen, label, total) {{
        [tree] {stump("x", 0.25)}
        w = Constant<value = float[1, 1] {{0.3}}>()  folded = MatMul(w, w)
        [scale] h = MatMul(x, folded)  [sum] total = ReduceSum(h)  c = Less(total, w)
        [choice] chosen = If<then_branch = a () => (t) {{ t = Exp(h) }},
                             else_branch = b () => (u) {{ u = Neg(h) }}>(c)
        i = ArgMax(h)  parts = SplitToSequence(h)  first = SequenceLength(parts)  j = Add(i, first)
        label = ai.onnx.ml.LabelEncoder<keys_int64s = [2], values_strings = ["é"]>(j)
    }}"""
)

# For each receipt: its model, its input if it has one, and the other arguments of the command.
RECEIPTS = {
    "digits": ("digits.onnx", "images.npy", "--dtype FP16x16"),
    "wide": ("digits.onnx", "images.npy", "--dtype FP64x64 --arithmetic floor"),
    "orion": ("model.onnx", "x.npy", "--dtype FP16x16 --arithmetic orion"),
    "fused": ("model.onnx", "x.npy", "--dtype f12w30 --fuse"),
    "mixed": ("mixed.onnx", "column.npy", "--dtype FP32x32"),
    "batches": ("model_of_rows.onnx", "column.npy", "--dtype FP16x16 --batch-size 2"),
    "greedy": ("decoder.onnx", None, "--dtype FP16x16"),
    "sampled": ("decoder.onnx", None, "--dtype FP32x32 --temperature 0.7 --top-k 9 --top-p 0.95"),
}
# The nodes that are cut out of each, with the folder's options.
NODES = {
    "digits": {"conv": "--trace", "classify": "--target circom"},
    "fused": {"Div_9": "--trace"},
    "mixed": {"tree": "--trace", "scale": "", "choice": ""},
    "batches": {"mean": ""},
    "sampled": {"Softmax_17": "--trace"},
}
_PROMPT = "--tokenizer tokenizer.json --prompt cab --max-tokens 6 --end-token 99"


def write_receipts():
    """Return each receipt's model and input, and the folders of its nodes."""
    of_rows = "(float[N, 1] x) => (float[N, 1] y) { [mean] m = ReduceMean(x)  y = Sub(x, m) }"
    models = {"mixed": _MIXED, "model_of_rows": parsed(of_rows), "decoder": tiny_decoder()}
    for name, model in models.items():
        Path(f"{name}.onnx").write_bytes(model.SerializeToString())
    Path("digits.onnx").write_bytes(DIGITS.read_bytes())
    np.save("images.npy", np.load(SAMPLES)[:1])
    np.save("column.npy", seeded("column", (4, 1)))
    write_tokenizer("tokenizer.json")
    written = {}
    for name, (model, source, options) in RECEIPTS.items():
        receipt, sources = f"{name}.receipt.json", [source] if source else []
        command = ["run", model, source] if source else ["generate", model, *_PROMPT.split()]
        fixtensor(*command, *options.split(), "--receipt", receipt)
        folders = []
        for node, more in NODES.get(name, {}).items():
            folders.append(f"node-{name}-{node}")
            cut = ["--node", node, "--receipt", receipt, *more.split()]
            fixtensor("vectors", model, *sources, *cut, "-o", folders[-1])
        with_nodes, given = f"{name}.nodes.json", ["--input", source] if source else []
        fixtensor("verify", receipt, "--model", model, *given, "--save-nodes", with_nodes)
        written[receipt] = {"model": model, "input": source, "nodes": []}
        written[with_nodes] = {"model": model, "input": source, "nodes": folders}
    return written


def write_tensors():
    """Return what each file holds."""
    tensors = pickles.tensors()
    saved = {"one.npz": tensors[0], "named.npz": {f"t.{n}": x for n, x in enumerate(tensors)}}
    for name, held in saved.items():
        ft.save(name, held)
    return {name: pickles.shaped(held) for name, held in saved.items()}
