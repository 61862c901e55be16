"""Pretrained models, with no options, beside ONNX Runtime. Prints figures of docs/accuracy.md.

    python benchmarks/accuracy.py [--fast] [MODEL...]

The models are resnet18, minilm, minilm_rewritten, resnet50, dinov2, whisper, flan_t5, distilgpt2,
gpt2 and smollm2, from Hugging Face. The last seven are exported on first use, which needs
`pip install ".[export]"`. `--fast` takes that arithmetic. Exits 1 if a figure misses its target.
"""

import sys
from dataclasses import dataclass
from pydoc_data.topics import topics

import exports
import numpy as np
import onnxruntime
import zoo
from scipy.special import log_softmax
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
LONG_TEXT = 2000  # tokens
IS_FAST = "--fast" in sys.argv
MOST_ERROR, MOST_DIVERGENCE, MOST_DISTANCE = (2e-3, 1e-5, 1e-5) if IS_FAST else (1e-3, 1e-6, 1e-6)
IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass
class Figure:
    model: str
    samples: str
    pairs: list
    """Our results and ONNX Runtime's."""
    agreement: str = ""
    agrees: bool = True

    @property
    def relative_error(self):
        errors, squares = sum(np.array([((a - b) ** 2).sum(), (b**2).sum()]) for a, b in self.pairs)
        return np.sqrt(errors / squares)


def both_sessions(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    ours = ft.Session(path, arithmetic="fast" if IS_FAST else "nearest")
    return ours, onnxruntime.InferenceSession(path, options)


def both_outputs(path, feeds):
    """Our first output and ONNX Runtime's, for each feed."""
    ours, theirs = both_sessions(path)
    return [(ours.run(None, feed)[0].numpy(), theirs.run(None, feed)[0]) for feed in feeds]


def same_top(pairs):
    same = np.concatenate(
        [(ours.argmax(-1) == theirs.argmax(-1)).ravel() for ours, theirs in pairs]
    )
    return f"top-1 {same.sum()}/{same.size}", True  # no target: two logits may all but tie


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


def single_photos():
    return ({"x": crop[None]} for feed in photos() for crop in feed["x"])


def resnet18():
    pairs = both_outputs(zoo.resnet18(), photos())
    yield Figure("ResNet-18, logits", "24 crops", pairs, *same_top(pairs))


def resnet50():
    pairs = both_outputs(exports.resnet50(), single_photos())
    yield Figure("ResNet-50, logits", "24 crops", pairs, *same_top(pairs))


def dinov2():
    pairs = both_outputs(exports.dinov2(), single_photos())
    yield Figure("dinov2-small, hidden states", "24 crops", pairs)


def spectrum():
    """A log-mel spectrum in Whisper's range, of syllables of a gliding pitch and then silence."""
    bands, frames = np.mgrid[:80, :3000]
    pitch = 6 + 2 * np.sin(frames / 23)
    voice = np.cos(np.pi * bands / pitch) ** 2 * np.maximum(np.sin(frames / 5), 0) * (frames < 1200)
    noise = np.random.default_rng(0).normal(0, 0.05, voice.shape) * (frames < 1200)
    return np.float32([voice * (1.8 - bands / 60) + noise - 0.6])


def whisper():
    pairs = both_outputs(exports.whisper_encoder(), [{"x": spectrum()}])
    yield Figure("whisper-tiny's encoder, hidden states", "1 synthetic spectrum", pairs)


def on_sentences(name, path, feeds, agreement):
    """The error is over all positions, and the agreement over those that are no padding."""
    pairs, masks = both_outputs(path, feeds), [feed["attention_mask"] == 1 for feed in feeds]
    tokens = [(a[mask], b[mask]) for (a, b), mask in zip(pairs, masks, strict=True)]
    return Figure(name, f"{len(SENTENCES)} sentences", pairs, *agreement(tokens))


def minilm_feeds():
    batches = padded_batches("Xenova/all-MiniLM-L6-v2")
    return [{**feed, "token_type_ids": 0 * feed["input_ids"]} for feed in batches]


def minilm():
    yield on_sentences("MiniLM, hidden states", zoo.minilm(), minilm_feeds(), same_direction)


def minilm_rewritten():
    feeds = minilm_feeds()
    tools = {
        "4-bit quantiser": zoo.minilm_in_4_bits,
        "transformer optimiser": zoo.minilm_optimized_as_bert,
        "extended optimisation": zoo.minilm_extended,
    }
    for tool, path in tools.items():
        yield on_sentences(f"MiniLM after the {tool}", path(), feeds, same_direction)


def same_direction(pairs):
    distance = max(cosine_distance(*pair).max() for pair in pairs)
    return f"1 - cosine {distance:.0e}", distance < MOST_DISTANCE


def cosine_distance(a, b):
    a, b = np.float64(a), np.float64(b)
    return 1 - (a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))


def distilgpt2():
    feeds = list(padded_batches("distilbert/distilgpt2"))
    yield on_sentences("distilgpt2, logits", exports.distilgpt2(), feeds, same_top)


def token_ids(repository, text):
    return np.int64([Tokenizer.from_pretrained(repository).encode(text).ids])


def step(session, tokens, past=None):
    """The logits and the cache after these tokens."""
    caches = session.get_inputs()[3:]
    past = past or [np.zeros((*info.shape[:2], 0, info.shape[3]), np.float32) for info in caches]
    total = past[0].shape[2] + tokens.size
    feed = {
        "input_ids": tokens,
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(total - tokens.size, total)[None],
    }
    logits, *past = session.run(None, feed | {x.name: y for x, y in zip(caches, past, strict=True)})
    return logits[0].numpy() if isinstance(logits, ft.Tensor) else logits[0], past


def greedy_logits(sessions, tokens):
    """Both sessions' logits of each new token. Each goes on from its own cache, but from ONNX
    Runtime's choice, or one near tie would leave nothing to compare."""
    pasts = None, None
    for _ in range(NEW_TOKENS):
        steps = (step(each, tokens, past) for each, past in zip(sessions, pasts, strict=True))
        (ours, theirs), pasts = zip(*steps, strict=True)
        yield ours[-1], theirs[-1]
        tokens = np.int64([[theirs[-1].argmax()]])


def generating(name, sessions, repository):
    pair = np.stack([*greedy_logits(sessions, token_ids(repository, PROMPT))], axis=1)
    return Figure(f"{name}, logits", f"{NEW_TOKENS} greedy tokens", [pair], *same_top([pair]))


def gpt2():
    yield generating("gpt2", both_sessions(exports.gpt2()), exports.GPT2)


def smollm2():
    sessions = both_sessions(exports.smollm2())
    yield generating("SmolLM2-135M", sessions, exports.SMOLLM2)
    text = " ".join(topics["execmodel"].split() + topics["import"].split())
    pair = [step(each, token_ids(exports.SMOLLM2, text)[:, :LONG_TEXT])[0] for each in sessions]
    ours, theirs = (log_softmax(np.float64(logits), axis=-1) for logits in pair)
    divergence = (np.exp(theirs) * (theirs - ours)).sum(-1).mean()
    agreement = f"mean KL divergence {divergence:.0e}", divergence <= MOST_DIVERGENCE
    yield Figure("SmolLM2-135M, logits", f"a text of {len(ours):,} tokens", [pair], *agreement)


def flan_t5():
    ids = token_ids(exports.FLAN_T5, " ".join(SENTENCES))
    prompt, answer = ids[:, :80], np.pad(ids[:, 80:159], [(0, 0), (1, 0)])  # 0 starts an answer
    feed = {"input_ids": prompt, "attention_mask": 0 * prompt + 1, "decoder_input_ids": answer}
    exporters = {"dynamo": exports.flan_t5_dynamo, "TorchScript": exports.flan_t5_torchscript}
    for name, path in exporters.items():
        pairs = both_outputs(path(), [feed])
        yield Figure(f"flan-t5-small, {name}, logits", "80 + 80 tokens", pairs, *same_top(pairs))


def main(names):
    everything = [resnet18, resnet50, dinov2, whisper, minilm, minilm_rewritten, flan_t5]
    models = {model.__name__: model for model in (*everything, distilgpt2, gpt2, smollm2)}
    if not models.keys() >= set(names):
        sys.exit(__doc__)
    print(f"| Model and output | Samples | Relative RMS error | Agreement |\n{'|---' * 4}|")
    missed = []
    for figure in (figure for name in names or models for figure in models[name]()):
        cells = figure.model, figure.samples, f"{figure.relative_error:.1e}", figure.agreement
        print(f"| {' | '.join(cells)} |", flush=True)
        if not (figure.relative_error <= MOST_ERROR and figure.agrees):
            missed.append(figure.model)
    if missed:
        sys.exit(f"missed the target: {'; '.join(missed)}")


if __name__ == "__main__":
    main([word for word in sys.argv[1:] if word != "--fast"])
