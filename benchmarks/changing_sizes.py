"""Whole loops over inputs whose sizes change, beside ONNX Runtime's float32.

Each input is timed once, in a new session. The two runtimes take turns, a few inputs at a time, so
that noise meets both alike.
"""

import re
import time
from pydoc_data.topics import topics

import exports
import loading
import numpy as np
import zoo
from huggingface_hub import hf_hub_download
from inference import PEER, float_session
from measure import Row, has_vnni
from tokenizers import Tokenizer

import fixtensor as ft

SENTENCES, BATCH, PROMPT, TOKENS, LONG_PROMPT, ROWS = 620, 32, 128, 520, 2000, 50_100
SENTENCES_TARGET = 1.4 if has_vnni() else 1.7


def times_in_turns(calls, count, turn):
    """The time of each of `count` calls of each function, which is given the call's number."""
    times = np.zeros((len(calls), count))
    for first in range(0, count, turn):
        for side, call in enumerate(calls):
            time.sleep(0.15)  # lets the other side's worker threads stop spinning
            for number in range(first, min(first + turn, count)):
                start = time.perf_counter()
                call(number)
                times[side, number] = time.perf_counter() - start
    return times


def loops(path, feeds, turn):
    sessions = ft.Session(path, ft.FP16x16), float_session(path)
    calls = [lambda number, run=session.run: run(None, feeds[number]) for session in sessions]
    return times_in_turns(calls, len(feeds), turn)


def tokenized_sentences():
    """Prose from Python's own help topics."""
    text = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
    found = dict.fromkeys(re.findall(r"(?<=\. )[A-Z][\w ,;'()-]{20,}\.(?= )", text))
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    return [tokenizer.encode(sentence).ids for sentence in list(found)[:SENTENCES]]


def padded(sentences):
    ids = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
    for row, sentence in zip(ids, sentences, strict=True):
        row[: len(sentence)] = sentence
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def sentences():
    texts = tokenized_sentences()
    times = loops(zoo.minilm(), [padded([text]) for text in texts], turn=40)[:, 20:]
    work = f"MiniLM, {times.shape[1]} sentences one by one"
    yield Row(work, PEER, *times.sum(axis=1), SENTENCES_TARGET)
    yield Row("MiniLM, 99th percentile of those calls", PEER, *np.percentile(times, 99, axis=1), 2)

    texts.sort(key=len, reverse=True)
    batches = [padded(texts[first : first + BATCH]) for first in range(0, len(texts), BATCH)]
    times = loops(zoo.minilm(), batches, turn=2)[:, 1:]
    yield Row(
        f"MiniLM, the same in sorted batches of {BATCH}", PEER, *times.sum(axis=1), SENTENCES_TARGET
    )


def tokens():
    sessions = (
        ft.Session(exports.smollm2(), ft.FP16x16, fuse=True),
        float_session(exports.smollm2()),
    )
    rng = np.random.default_rng(0)
    prompt = rng.integers(1000, 30000, (1, PROMPT))
    runs = [loading.steps(session, prompt) for session in sessions]
    times = times_in_turns([lambda _, run=run: next(run) for run in runs], TOKENS, turn=20)
    yield Row("SmolLM2-135M, a token", PEER, *times[:, 20:].mean(axis=1), 0.7)
    yield Row(f"SmolLM2-135M, the prompt and all {TOKENS - 1} tokens", PEER, *times.sum(axis=1))

    prompts = [
        rng.integers(1000, 30000, (1, length)) for length in (LONG_PROMPT - 300, LONG_PROMPT)
    ]
    calls = [
        lambda number, each=each: next(loading.steps(each, prompts[number])) for each in sessions
    ]
    times = times_in_turns(calls, len(prompts), turn=1)
    yield Row(f"SmolLM2-135M, a prompt of {LONG_PROMPT:,} tokens", PEER, *times[:, -1], 2)


def new_process():
    peaks = [loading.figures(side, exports.smollm2(), LONG_PROMPT)[-1] for side in loading.RUNTIMES]
    yield Row("SmolLM2-135M, peak memory for that prompt", PEER, *peaks, 1, unit="B")
    _, first, _ = loading.best_figures(exports.smollm2())
    yield Row(f"SmolLM2-135M, loading and reading {loading.PROMPT} tokens", PEER, *first, 1.5)


def rows():
    inputs = np.random.default_rng(0).standard_normal((ROWS, 1, 784), dtype=np.float32)
    times = loops(zoo.mlp(), [{"x": row} for row in inputs], turn=5000)[:, 100:]
    yield Row("784-128-10 MLP, one row", PEER, *times.mean(axis=1), 1.2)
