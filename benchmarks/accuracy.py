"""Pretrained models beside ONNX Runtime. Prints the table of docs/accuracy.md.

    python benchmarks/accuracy.py [MODEL...]

The models are resnet18, minilm, minilm_rewritten, distilgpt2, smollm2, gpt2, flan_t5 and dinov2,
from Hugging Face. The last five are exported on first use, which needs
`pip install ".[export]"`. Exits 1 if a figure misses its target.
"""

import sys
from dataclasses import dataclass

import exports
import numpy as np
import onnxruntime
import zoo
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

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
PROMPT, NEW_TOKENS = "The history of the bicycle begins in", 30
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
    dtype: str = "FP16x16"


def both_sessions(path, **settings):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ft.Session(path, **settings), onnxruntime.InferenceSession(path, options)


def both_outputs(path, feeds, **settings):
    """Our first output and ONNX Runtime's, for each feed."""
    ours, theirs = both_sessions(path, **settings)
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
    tokenizer = Tokenizer.from_pretrained(repository)
    tokenizer.enable_padding()
    for start in range(0, len(SENTENCES), size):
        rows = tokenizer.encode_batch(SENTENCES[start : start + size])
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


def minilm_feeds():
    batches = padded_batches("Xenova/all-MiniLM-L6-v2")
    return [{**feed, "token_type_ids": 0 * feed["input_ids"]} for feed in batches]


def minilm():
    feeds = minilm_feeds()
    for fuse, target in ((False, 7e-3), (True, 2e-3)):
        name, outputs = (
            f"MiniLM{', fused' * fuse}, hidden states",
            both_outputs(zoo.minilm(), feeds, fuse=fuse),
        )
        yield on_sentences(name, feeds, outputs, target, same_direction)


def minilm_rewritten():
    feeds = minilm_feeds()
    tools = {
        "4-bit quantiser": zoo.minilm_in_4_bits,
        "transformer optimiser": zoo.minilm_optimized_as_bert,
        "extended optimisation": zoo.minilm_extended,
    }
    for tool, path in tools.items():
        name, outputs = f"MiniLM after the {tool}", both_outputs(path(), feeds)
        yield on_sentences(name, feeds, outputs, 1e-2, same_direction)


def same_direction(pairs):
    distance = max(cosine_distance(*pair).max() for pair in pairs)
    return f"1 - cosine {distance:.0e}", distance < 1e-6


def cosine_distance(a, b):
    a, b = np.float64(a), np.float64(b)
    return 1 - (a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))


def distilgpt2():
    feeds = list(padded_batches("distilbert/distilgpt2"))
    outputs = both_outputs(exports.distilgpt2(), feeds, fuse=True)
    yield on_sentences("distilgpt2, fused, logits", feeds, outputs, 0.08, same_top)


def token_ids(repository, text):
    return np.int64([Tokenizer.from_pretrained(repository).encode(text).ids])


def greedy_logits(session, tokens):
    """The logits of each new token. The session goes on from its own choices and its own cache."""
    caches = session.get_inputs()[3:]
    past = [np.zeros((*info.shape[:2], 0, info.shape[3]), np.float32) for info in caches]
    total = tokens.size
    for _ in range(NEW_TOKENS):
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - tokens.size, total)[None],
        }
        feed |= {info.name: part for info, part in zip(caches, past, strict=True)}
        logits, *past = session.run(None, feed)
        last = logits[0, -1].numpy() if isinstance(logits, ft.Tensor) else logits[0, -1]
        yield last
        tokens, total = np.int64([[last.argmax()]]), total + 1


def generating(name, path, repository, target):
    prompt = token_ids(repository, PROMPT)
    pair = [np.array([*greedy_logits(each, prompt)]) for each in both_sessions(path, fuse=True)]
    figures = f"{NEW_TOKENS} greedy tokens", largest_error([pair]), target, *same_top([pair])
    return Figure(f"{name}, fused, logits", *figures)


def smollm2():
    yield generating("SmolLM2-135M", exports.smollm2(), exports.SMOLLM2, 0.08)


def gpt2():
    yield generating("gpt2", exports.gpt2(), exports.GPT2, 0.08)


def as_recommended(name, output, samples, path, feed, tolerance=1e-2):
    """In the format that `inspect` finds, measured again by a session of its own."""
    best = ft.inspect(path, feed, compare=(), tolerance=tolerance).recommended
    if best is None:
        sys.exit(f"no format meets {tolerance} for {name}")
    pairs = both_outputs(path, [feed], dtype=best.dtype, fuse=best.fuse)
    agreement, _ = same_top(pairs)  # no target, since two outputs may lie within the tolerance
    figures = samples, largest_error(pairs), tolerance, agreement, True
    return Figure(f"{name}{', fused' * best.fuse}, {output}", *figures, dtype=best.dtype)


def flan_t5():
    ids = token_ids(exports.FLAN_T5, " ".join(SENTENCES))
    prompt, answer = ids[:, :80], np.pad(ids[:, 80:159], [(0, 0), (1, 0)])  # 0 starts an answer
    feed = {"input_ids": prompt, "attention_mask": 0 * prompt + 1, "decoder_input_ids": answer}
    exporters = {"dynamo": exports.flan_t5_dynamo, "TorchScript": exports.flan_t5_torchscript}
    for name, path in exporters.items():
        yield as_recommended(f"flan-t5-small, {name}", "logits", "80 + 80 tokens", path(), feed)


def dinov2():
    feed = {"x": next(photos())["x"][:1]}
    yield as_recommended("dinov2-small", "hidden states", "1 crop", exports.dinov2(), feed)


def main(names):
    everything = resnet18, minilm, minilm_rewritten, distilgpt2, smollm2, gpt2, flan_t5, dinov2
    models = {model.__name__: model for model in everything}
    if not models.keys() >= set(names):
        sys.exit(__doc__)
    header = "Model and output | Samples | Format | Largest error | Target | Agreement"
    print(f"| {header} | Error at padding |\n{'|---' * 7}|")
    missed = []
    for figure in (figure for name in names or models for figure in models[name]()):
        numbers = f"{figure.error:.1e}", f"{figure.target:.0e}"
        padding = "" if figure.padding_error is None else f"{figure.padding_error:.1e}"
        cells = figure.model, figure.samples, figure.dtype, *numbers, figure.agreement, padding
        print(f"| {' | '.join(cells)} |", flush=True)
        if not (figure.error <= figure.target and figure.agrees):
            missed.append(figure.model)
    if missed:
        sys.exit(f"missed the target: {'; '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
