"""What a receipt costs: for MiniLM beside a plain run, and for a text beside generating it.

Usage: receipts.py [LANGUAGE_MODEL.onnx [TOKENS]]
"""

import sys
import tempfile
import time
import timeit
from pathlib import Path

import zoo

import fixtensor as ft
from fixtensor import receipts

PROMPT = range(1000, 1010)


def size(receipt):
    with tempfile.TemporaryDirectory() as folder:
        receipt.save(path := Path(folder, "receipt.json"))
        return f"{path.stat().st_size / 1000:.0f} KB"


def minilm(tokens, fuse):
    session = ft.Session(zoo.minilm(), ft.FP16x16, fuse=fuse)
    feed = {name: ids[:, :tokens] for name, ids in zoo.feeds(zoo.minilm).items()}
    calls = (lambda: session.run(None, feed)), (lambda: receipts.run(session, feed))
    plain, receipted = (
        min(timeit.repeat(call, timer=time.process_time, number=1, repeat=40)) for call in calls
    )
    times = f"{plain * 1000:.1f} | {receipted * 1000:.1f} | {receipted / plain:.1f}"
    print(f"| {tokens} tokens{', fused' * fuse} | {times} | {size(calls[1]()[1])} |")


def timed(label, function, *arguments, **keywords):
    start = time.process_time()
    result = function(*arguments, **keywords)
    print(f"| {label} | {time.process_time() - start:.1f} |")
    return result


def generated(model, tokens):
    session = ft.Session(model, ft.FP16x16, fuse=True)
    generation = ft.generate(session, PROMPT, max_tokens=tokens, temperature=0.8)
    timed(f"Generating {tokens} tokens", list, generation)
    return timed("Making their receipt", receipts.of_generation, generation)


def text(model, tokens=200):
    """Each verification has a new session, as the command has."""
    receipt = generated(model, int(tokens))
    for label, fast in (("`verify --fast`", True), ("`verify`", False)):
        timed(label, receipts.verify, receipt, ft.Session(model, ft.FP16x16, fuse=True), fast=fast)
    print(size(receipt), receipt.root)


if __name__ == "__main__":
    if sys.argv[1:]:
        text(*sys.argv[1:])
    else:
        for fuse in (False, True):
            for tokens in (16, 128):
                minilm(tokens, fuse)
