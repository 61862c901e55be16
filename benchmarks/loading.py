"""Time to load a language model, and peak memory of loading and running it, beside ONNX Runtime.

The model has a key-value cache, with the input names that Optimum gives. Each measurement is a
fresh process that loads it, reads a prompt and generates some tokens; the best of three counts.
A first round, which does not count, fills the kernel cache and the system's file cache.
"""

import json
import resource
import subprocess
import sys
import time

from measure import THREADS, Row

PROMPT, NEW_TOKENS, ROUNDS = 16, 20, 3
RUNTIMES = "fixtensor", "onnxruntime"


def opener(runtime):
    if runtime == "fixtensor":
        from fixtensor import Session

        return lambda path: Session(path, "FP16x16", fuse=True)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return lambda path: onnxruntime.InferenceSession(path, options)


def feed(session, tokens, cache=None):
    import numpy as np

    pasts = [info for info in session.get_inputs() if info.name.startswith("past")]
    cache = cache or [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in pasts]
    first = cache[0].shape[2]
    return {
        "input_ids": tokens,
        "attention_mask": np.ones((1, first + tokens.size), np.int64),
        "position_ids": np.arange(first, first + tokens.size)[None],
        **{info.name: value for info, value in zip(pasts, cache, strict=True)},
    }


def steps(session, prompt):
    """Run the prompt and then each likeliest token, yielding after each run."""
    import numpy as np

    tokens, cache = np.array(prompt), None
    while True:
        logits, *cache = session.run(None, feed(session, tokens, cache))
        tokens = np.array([[int(logits[0, -1].argmax())]])
        yield


def figures_here(runtime, path, prompt):
    load, start = opener(runtime), time.perf_counter()
    runs = steps(load(path), [range(1000, 1000 + int(prompt))])
    loaded = time.perf_counter()
    next(runs)
    answered = time.perf_counter()
    for _ in range(NEW_TOKENS):
        next(runs)
    unit = 1 if sys.platform == "darwin" else 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return loaded - start, answered - start, peak


def figures(runtime, path, prompt=PROMPT):
    """Call this from a small process: a child starts with its parent's peak memory as its own."""
    return json.loads(
        subprocess.check_output([sys.executable, __file__, runtime, path, str(prompt)])
    )


def best_figures(path):
    """Ours and theirs, for each figure."""
    rounds = [[figures(runtime, path) for runtime in RUNTIMES] for _ in range(1 + ROUNDS)]
    ours, theirs = (map(min, zip(*side, strict=True)) for side in zip(*rounds[1:], strict=True))
    return zip(ours, theirs, strict=True)


def rows(path, name):
    load, _, peak = best_figures(path)
    yield Row(f"{name}, time to load", "ONNX Runtime", *load, at_most=2)
    yield Row(f"{name}, peak memory", "ONNX Runtime", *peak, at_most=1.3, unit="B")


if __name__ == "__main__":
    print(json.dumps(figures_here(*sys.argv[1:])))
