"""all-MiniLM-L6-v2 as published, where Hugging Face can be reached or has been before."""

import runpy

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import fixtensor as ft
from support.shared import ROOT

EXAMPLE = runpy.run_path(ROOT / "examples" / "embeddings.py")
SENTENCES = [
    *EXAMPLE["SENTENCES"],
    "Yes.",
    "The last ferry left an hour ago, so we slept on the quay.",
]


@pytest.fixture(scope="module")
def path():
    try:
        hf_hub_download(EXAMPLE["MODEL"], "tokenizer.json")
        return hf_hub_download(EXAMPLE["MODEL"], "onnx/model.onnx")
    except Exception as error:  # the client's errors share no base
        pytest.skip(f"cannot download {EXAMPLE['MODEL']}: {error}")


@pytest.fixture(scope="module")
def embedder(path):
    return EXAMPLE["Embedder"]()


@pytest.fixture(scope="module")
def float_states(path, embedder):
    return onnxruntime.InferenceSession(path).run(None, embedder.feed(SENTENCES))[0]


@pytest.mark.filterwarnings("error:.* to rounding in FP16x16")
@pytest.mark.parametrize("fuse", [False, True])
def test_it_is_one_program(path, embedder, fuse):
    assert "opaque" not in ft.Session(path, fuse=fuse).explain(embedder.feed(SENTENCES[:1]))


@pytest.mark.parametrize(("fuse", "tolerance"), [(False, 7e-3), (True, 2e-3)])
def test_the_tokens_of_a_padded_batch(path, embedder, float_states, fuse, tolerance):
    feed = embedder.feed(SENTENCES)
    is_token = feed["attention_mask"] == 1
    assert not is_token.all()
    (states,) = (embedder.session if fuse else ft.Session(path)).run(None, feed)
    assert np.abs(states.numpy() - float_states)[is_token].max() <= tolerance


def test_embeddings_are_close_and_ignore_their_batch(embedder, float_states):
    vectors = embedder.embed(SENTENCES)
    sums = (float_states * embedder.feed(SENTENCES)["attention_mask"][:, :, None]).sum(1)
    assert np.abs(vectors.numpy() - sums / np.linalg.norm(sums, axis=1)[:, None]).max() < 2e-4
    assert embedder.embed(["Yes."])[0].identical(vectors[SENTENCES.index("Yes.")])
