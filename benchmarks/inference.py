"""`Session.run` beside ONNX Runtime's float32, on the same threads."""

import exports
import loading
import numpy as np
import onnxruntime
import zoo
from measure import THREADS, Row, best_times

import fixtensor as ft

PEER = "ONNX Runtime"
PROMPT = 128


def float_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options)


def compared(work, at_most, ours, theirs, feeds, tolerance=5e-3):
    error = np.abs(ours.run(None, feeds)[0].numpy() - theirs.run(None, feeds)[0])
    assert np.median(error) < tolerance, f"{work} is far from the float model"
    calls = lambda: ours.run(None, feeds), lambda: theirs.run(None, feeds)
    return Row(work, PEER, *best_times(*calls, seconds=2, turns=4), at_most)


def other_models():
    ours, theirs = ft.Session(zoo.minilm_int8()), float_session(zoo.minilm())
    work = "MiniLM's int8 file, beside the float32 file"
    yield compared(work, 2, ours, theirs, zoo.feeds(zoo.minilm), tolerance=0.1)
    ours, theirs = ft.Session(zoo.forest()), float_session(zoo.forest())
    yield compared("500 trees, 10,000 rows", 1, ours, theirs, zoo.feeds(zoo.forest))


def one_format():
    prompt = np.random.default_rng(0).integers(1000, 30000, (1, PROMPT))
    for work, path, feeds in [
        ("MiniLM, 128 tokens", zoo.minilm(), zoo.feeds(zoo.minilm)),
        ("ResNet-18", zoo.resnet18(), zoo.feeds(zoo.resnet18)),
        (f"SmolLM2-135M, a prompt of {PROMPT}", exports.smollm2(), None),
    ]:
        sessions = ft.Session(path), ft.Session(path, ft.FP16x16, fuse=True)
        feeds = feeds or loading.feed(sessions[0], prompt)
        calls = [lambda feeds=feeds, run=each.run: run(None, feeds) for each in sessions]
        for call in calls * 16:  # until there is a plan
            call()
        yield Row(work, "FP16x16, fused", *best_times(*calls, seconds=2, turns=6), 1)


def wide_formats():
    theirs = float_session(exports.dinov2())
    feeds = {theirs.get_inputs()[0].name: zoo.feeds(zoo.resnet18)["x"]}
    for dtype, at_most in [("f20w40", 3), ("FP32x32", 16)]:
        ours = ft.Session(exports.dinov2(), dtype)
        yield compared(f"dinov2-small in {dtype}", at_most, ours, theirs, feeds)


def model_scaling():
    for model in (zoo.resnet18, zoo.minilm, zoo.forest):
        session, small, large = ft.Session(model()), zoo.feeds(model), zoo.feeds(model, batch=10)
        calls = [lambda feeds=feeds, run=session.run: run(None, feeds) for feeds in (large, small)]
        ten, one = best_times(*calls, seconds=3)
        yield Row(f"10 x {zoo.NAMES[model]}", "ten of the plain size", ten, 10 * one)
