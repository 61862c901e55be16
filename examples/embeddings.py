"""Sentence embeddings with the same bits on every machine, whatever else is in the batch.

    pip install huggingface_hub "tokenizers<1"
    python examples/embeddings.py "A cat sat on the mat." "A kitten lay on the rug."

The first run downloads all-MiniLM-L6-v2 (90 MB, Apache-2.0) from Hugging Face.
"""

import hashlib
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import fixtensor as ft

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sat on the mat.",
    "A kitten lay on the rug.",
    "Interest rates rose again in May.",
]


class Embedder:
    def __init__(self):
        self.tokenizer = Tokenizer.from_pretrained(MODEL)
        self.tokenizer.enable_padding()
        self.session = ft.Session(hf_hub_download(MODEL, "onnx/model.onnx"))

    def feed(self, sentences):
        rows = self.tokenizer.encode_batch(sentences)
        return {
            "input_ids": np.int64([row.ids for row in rows]),
            "attention_mask": np.int64([row.attention_mask for row in rows]),
            "token_type_ids": np.int64([row.type_ids for row in rows]),
        }

    def embed(self, sentences):
        """For each sentence, the sum of its tokens' states, scaled to length one."""
        feed = self.feed(sentences)
        (states,) = self.session.run(None, feed)
        sums = (states * feed["attention_mask"][:, :, None]).sum(axis=1)
        return ft.ops.lp_normalization(sums, axis=1)


def main(sentences):
    vectors = Embedder().embed(sentences)
    print(f"{'SHA-256':16}  {'cosine':>7}  sentence")
    for sentence, vector in zip(sentences, vectors, strict=True):
        digest = hashlib.sha256(vector.raw.astype("<i8").tobytes()).hexdigest()
        print(f"{digest[:16]}  {float(vector @ vectors[0]):7.4f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
