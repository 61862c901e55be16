"""What a receipt costs: for MiniLM beside a plain run, and for a chat answer beside generating it.

Usage: receipts.py [CHAT_MODEL [TOKENS]]

Times are CPU times, so run it with FIXTENSOR_THREADS=1 and OPENBLAS_NUM_THREADS=1.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import zoo

import fixtensor as ft
from fixtensor import receipts

MESSAGES = [{"role": "user", "content": "Tell a long story about a lighthouse."}]


def size(receipt):
    with tempfile.TemporaryDirectory() as folder:
        receipt.save(path := Path(folder, "receipt.json"))
        return f"{path.stat().st_size / 1000:.1f} KB"


def times(rounds, *calls):
    """Each call's times. They take turns, so that a busy machine slows them alike."""
    found = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, found, strict=True):
            start = time.process_time()
            call()
            taken.append(time.process_time() - start)
    return found


def sentence(session, tokens):
    feed = {name: ids[:, :tokens] for name, ids in zoo.feeds(zoo.minilm).items()}
    _, receipt = receipts.run(session, feed)
    runs = times(100, lambda: session.run(None, feed), lambda: receipts.run(session, feed))
    plain, receipted = map(min, runs)
    checks = (partial(receipts.verify, receipt, session, feed, fast=x) for x in (False, True))
    checked, fast = map(min, times(20, *checks))
    added = f"+{(receipted - plain) * 1000:.2f} ms, {receipted / plain - 1:.0%}"
    print(
        f"| MiniLM, {tokens} tokens | {size(receipt)} | {plain * 1000:.1f} ms | {added} | "
        f"{checked / plain:.1f}x | {fast / plain:.1f}x |"
    )


def answer(session, tokenizer, label, **settings):
    """No end token is taken, so that the answer has all its tokens."""

    def generated():
        made = ft.generate(session, MESSAGES, tokenizer=tokenizer, end_tokens=[2**31], **settings)
        list(made)
        return made

    receipt = receipts.of_generation(generation := generated())
    found = times(
        10,
        generated,
        lambda: receipts.of_generation(generation),
        lambda: receipts.verify(receipt, session, tokenizer=tokenizer),
        lambda: receipts.verify(receipt, session, tokenizer=tokenizer, fast=True),
    )
    plain, making, checked, fast = map(min, found)
    added = f"+{making * 1000:.2f} ms, {making / plain:.2%}"
    print(
        f"| {len(generation.tokens)} tokens, {label} | {size(receipt)} | {plain:.2f} s | {added} | "
        f"{checked / plain:.2f}x | {fast / plain:.2f}x |"
    )
    for name, taken in (("verify", found[2]), ("verify --fast", found[3])):
        print(f"{name}, in turn:", *(f"{x:.2f}" for x in taken), file=sys.stderr)


def answers(model, tokens=200):
    given = ft.Session(model), ft.Tokenizer(model)
    answer(*given, "greedy", max_tokens=int(tokens))
    answer(*given, "sampled", max_tokens=int(tokens), temperature=0.8, top_p=0.95)


if __name__ == "__main__":
    print(
        "| Work | Size | The run | Its receipt | `verify` | `verify --fast` |\n" + "|---" * 6 + "|"
    )
    if sys.argv[1:]:
        answers(*sys.argv[1:])
    else:
        minilm = ft.Session(zoo.minilm())
        for tokens in (16, 128):
            sentence(minilm, tokens)
