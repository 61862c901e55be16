"""Pretrained models in FP16x16, beside ONNX Runtime. Prints the table of docs/accuracy.md.

    python benchmarks/accuracy.py [resnet18] [minilm] [distilgpt2]

Each model comes from Hugging Face by name. distilgpt2 is exported on first use, which needs
`pip install torch transformers onnxscript`. Exits 1 if a figure misses its target.
"""

import sys
from dataclasses import dataclass

import numpy as np
import onnxruntime
import zoo
from sklearn.datasets import load_sample_images
from tokenizers import Padding, Tokenizer

import fixtensor as ft

SENTENCES = [
    "Hello!",
    "The train to Leeds leaves from platform four at half past nine.",
    "Why does bread rise faster in a warm kitchen?",
    "She planted tomatoes, beans and two rows of garlic before the rain came.",
    "A prover convinces a verifier that a statement is true, and reveals nothing else.",
    "Revenue fell by 3.5% in 2019, to $41 million.",
    "No dogs on the beach.",
    "When the tide went out, the children found a rusty anchor, three crabs and a bottle with a "
    "letter in it, which nobody in the village could read.",
    "Preheat the oven, butter the tin, and whisk the eggs with the sugar until they are pale.",
    "I can't log in to my account, and the reset link has expired.",
    "The committee will meet again on Thursday.",
    "Jupiter is the largest planet, and a day there lasts about ten hours.",
    "def area(radius): return 3.14159 * radius ** 2",
    "It was the worst film I have seen all year, yet I could not stop laughing.",
    "Take one tablet twice a day, with food.",
    "The bridge was closed for repairs, so the lorries had to go round by the old coast road, "
    "which added forty minutes to the journey and annoyed everyone who lived along it.",
]
IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass
class Figure:
    model: str
    samples: str
    error: float
    target: float
    agreement: str
    agrees: bool
    padding_error: float | None = None


def both_outputs(path, feeds, fuse=False):
    """Our first output and ONNX Runtime's, for each feed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    ours, theirs = ft.Session(path, fuse=fuse), onnxruntime.InferenceSession(path, options)
    return [(ours.run(None, feed)[0].numpy(), theirs.run(None, feed)[0]) for feed in feeds]


def largest_error(pairs):
    return max(np.abs(ours - theirs).max() for ours, theirs in pairs)


def same_top(pairs):
    same = np.concatenate(
        [(ours.argmax(-1) == theirs.argmax(-1)).ravel() for ours, theirs in pairs]
    )
    return f"top-1 {same.sum()}/{same.size}", same.all()


def photos():
    """Twelve crops of each of scikit-learn's two photos, normalised as for ImageNet."""
    for photo in load_sample_images().images:
        pixels = ((photo / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)
        for top in (0, 100, 200):
            crops = [pixels[:, top : top + 224, left : left + 224] for left in (0, 138, 276, 414)]
            yield {"x": np.float32(crops)}


def padded_batches(repository, size=8):
    tokenizer = Tokenizer.from_pretrained(repository).compile()
    for start in range(0, len(SENTENCES), size):
        rows = tokenizer.encode_batch(SENTENCES[start : start + size], padding=Padding())
        yield {
            "input_ids": np.int64([row.ids for row in rows]),
            "attention_mask": np.int64([row.attention_mask for row in rows]),
        }


def resnet18():
    pairs = both_outputs(zoo.resnet18(), photos())
    yield Figure("ResNet-18, logits", "24 crops", largest_error(pairs), 5e-3, *same_top(pairs))


def on_sentences(name, feeds, outputs, target, agreement):
    """The target is for the sentences' tokens; the error at their padding stands beside it."""
    masks = [feed["attention_mask"] == 1 for feed in feeds]
    tokens, padding = (
        [(a[mask == kept], b[mask == kept]) for (a, b), mask in zip(outputs, masks, strict=True)]
        for kept in (True, False)
    )
    figures = largest_error(tokens), target, *agreement(tokens), largest_error(padding)
    return Figure(name, f"{len(SENTENCES)} sentences", *figures)


def minilm():
    batches = padded_batches("Xenova/all-MiniLM-L6-v2")
    feeds = [{**feed, "token_type_ids": 0 * feed["input_ids"]} for feed in batches]
    for fuse, target in ((False, 7e-3), (True, 2e-3)):
        name, outputs = (
            f"MiniLM{', fused' * fuse}, hidden states",
            both_outputs(zoo.minilm(), feeds, fuse),
        )
        yield on_sentences(name, feeds, outputs, target, same_direction)


def same_direction(pairs):
    distance = max(cosine_distance(*pair).max() for pair in pairs)
    return f"1 - cosine {distance:.0e}", distance < 1e-6


def cosine_distance(a, b):
    a, b = np.float64(a), np.float64(b)
    return 1 - (a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))


def distilgpt2():
    feeds = list(padded_batches("distilbert/distilgpt2"))
    outputs = both_outputs(exported_distilgpt2(), feeds, fuse=True)
    yield on_sentences("distilgpt2, fused, logits", feeds, outputs, 0.08, same_top)


def exported_distilgpt2():
    """As PyTorch exports it by default, with the weights in a side file."""
    if (path := zoo.FOLDER / "distilgpt2.onnx").exists():
        return path
    try:
        import torch
        from transformers import AutoModelForCausalLM
    except ImportError:
        sys.exit("exporting distilgpt2 needs: pip install torch transformers onnxscript")

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids, attention_mask=attention_mask, use_cache=False).logits

    tokens, axes = torch.arange(18).reshape(2, 9), {0: "batch", 1: "tokens"}
    path.parent.mkdir(parents=True, exist_ok=True)
    example = tokens, torch.ones_like(tokens)
    torch.onnx.export(Logits().eval(), example, path, dynamic_shapes=(axes, axes), verbose=False)
    return path


def main(names):
    models = {model.__name__: model for model in (resnet18, minilm, distilgpt2)}
    if not models.keys() >= set(names):
        sys.exit(__doc__)
    print("| Model and output | Samples | Largest error | Target | Agreement | Error at padding |")
    print("|---" * 6 + "|")
    missed = []
    for figure in (figure for name in names or models for figure in models[name]()):
        numbers = f"{figure.error:.1e}", f"{figure.target:.0e}"
        padding = "" if figure.padding_error is None else f"{figure.padding_error:.1e}"
        cells = figure.model, figure.samples, *numbers, figure.agreement, padding
        print(f"| {' | '.join(cells)} |")
        if not (figure.error <= figure.target and figure.agrees):
            missed.append(figure.model)
    if missed:
        sys.exit(f"missed the target: {'; '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
