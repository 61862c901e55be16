"""Networks with no options and in `fast`, beside ONNX Runtime's float32: time and error."""

import accuracy
import exports
import loading
import numpy as np
import zoo
from changing_sizes import PROMPT, TOKENS, padded, times_in_turns, tokenized_sentences
from inference import PEER, float_session
from measure import Row, best_times, has_vnni

import fixtensor as ft

ARITHMETICS = "nearest", "fast"
USUAL_TARGETS = (1.15, 0.75) if has_vnni() else (1.5, 0.9)
PRODUCT_TARGETS = (1.1, 0.6) if has_vnni() else (1.4, 0.75)


def sessions(path, float_path=None):
    return [
        *(ft.Session(path, arithmetic=x) for x in ARITHMETICS),
        float_session(float_path or path),
    ]


def errors(runners, feeds):
    """The relative RMS error of each of our sessions' first outputs."""
    *ours, theirs = ([each.run(None, feed)[0] for feed in feeds] for each in runners)
    pairs = ([(a.numpy(), b) for a, b in zip(found, theirs, strict=True)] for found in ours)
    return [float(accuracy.Figure("", "", each).relative_error) for each in pairs]


def rows(work, times, targets, found_errors):
    *ours, theirs = times
    for time, target, error in zip(ours, targets, found_errors, strict=True):
        yield Row(work, PEER, time, theirs, target, error=error)


def repeated(work, path, feed, targets=USUAL_TARGETS):
    runners = sessions(path)
    feed = feed(runners[-1]) if callable(feed) else feed
    calls = [lambda run=each.run: run(None, feed) for each in runners]
    for call in calls * 4:  # until there is a plan
        call()
    return rows(work, best_times(*calls, seconds=1.2, turns=4), targets, errors(runners, [feed]))


def sentences():
    feeds, runners = [padded([text]) for text in tokenized_sentences()], sessions(zoo.minilm())
    calls = [lambda number, run=each.run: run(None, feeds[number]) for each in runners]
    times = times_in_turns(calls, len(feeds), turn=80)[:, 20:]
    work = f"MiniLM, {times.shape[1]} sentences one by one"
    return rows(work, times.sum(axis=1), USUAL_TARGETS, errors(runners, feeds[:40]))


def token(work, path, prompt, targets):
    runners = sessions(path, exports.smollm2())
    runs = [loading.steps(each, prompt) for each in runners]
    times = times_in_turns([lambda _, run=run: next(run) for run in runs], TOKENS // 2, turn=40)
    found = errors(runners, [loading.feed(runners[-1], prompt[:, :16])])
    return rows(work, times[:, 20:].mean(axis=1), targets, found)


def headline():
    image, rng = next(accuracy.single_photos()), np.random.default_rng(0)
    sound = np.sin(np.arange(80_000) ** 1.2 / 90) + rng.normal(0, 0.5, (1, 80_000))
    prompt = rng.integers(1000, 30000, (1, PROMPT))
    yield from repeated(
        "MatMul 128 x 384 x 1536", zoo.product(), zoo.feeds(zoo.product), PRODUCT_TARGETS
    )
    yield from repeated("MiniLM, 128 tokens", zoo.minilm(), zoo.feeds(zoo.minilm))
    yield from sentences()
    yield from repeated("ResNet-18", zoo.resnet18(), image)
    yield from repeated("ResNet-50", exports.resnet50(), image)
    yield from repeated("ViT-base", exports.vit(), image)
    yield from repeated("dinov2-small", exports.dinov2(), image, (2, None))
    yield from repeated("wav2vec2-base, 5 s", exports.wav2vec2(), {"x": np.float32(sound)})
    spectrum = {"x": accuracy.spectrum()}
    yield from repeated("whisper-tiny's encoder", exports.whisper_encoder(), spectrum, (2, None))
    work = f"SmolLM2-135M, a prompt of {PROMPT}"
    yield from repeated(work, exports.smollm2(), lambda session: loading.feed(session, prompt))
    yield from token("SmolLM2-135M, a token", exports.smollm2(), prompt, (0.7, 0.6))
    yield from token(
        "The same, from 8-bit weights", exports.smollm2_quantized(8), prompt, (None, 0.4)
    )
