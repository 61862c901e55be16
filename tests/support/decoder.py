"""A language model of one layer and twelve tokens, with Optimum's names and a key-value cache.

It is built under emulated Arm too, where only our own dependencies are installed.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

VOCABULARY, WIDTH, POSITIONS = 12, 8, 64

_GRAPH = """<ir_version: 10, opset_import: ["": 21]>
    g (int64[B, N] input_ids, int64[B, T] attention_mask, int64[B, N] position_ids,
        float[B, 1, P, 8] past_k, float[B, 1, P, 8] past_v)
    => (float[B, N, 12] logits, float[B, 1, T, 8] all_k, float[B, 1, T, 8] all_v)
    <int64[1] one = {1}, int64[2] middle = {1, 2}, int64[2] around = {1, 3}, int64 first = {1},
     float seen = {0}, float unseen = {-3.4028235e38}> {
    words = Gather(embeddings, input_ids)  places = Gather(positions, position_ids)
    x = Add(words, places)  h = Unsqueeze(x, one)
    q = MatMul(h, wq)  k = MatMul(h, wk)  v = MatMul(h, wv)
    all_k = Concat<axis = 2>(past_k, k)  all_v = Concat<axis = 2>(past_v, v)
    counts = CumSum<exclusive = 1>(attention_mask, first)  keys = Unsqueeze(counts, middle)
    queries = Unsqueeze(position_ids, around)  is_earlier = LessOrEqual(keys, queries)
    mask = Where(is_earlier, seen, unseen)
    kt = Transpose<perm = [0, 1, 3, 2]>(all_k)  scores = MatMul(q, kt)  masked = Add(scores, mask)
    shares = Softmax(masked)  mixed = MatMul(shares, all_v)  flat = Squeeze(mixed, one)
    sum = Add(x, flat)  normal = LayerNormalization(sum, gains)
    tied = Transpose(embeddings)  logits = MatMul(normal, tied) }"""
_NAMES = {
    "past_k": "past_key_values.0.key",
    "past_v": "past_key_values.0.value",
    "all_k": "present.0.key",
    "all_v": "present.0.value",
}


_UNMASKED = "mask = Where(is_earlier, seen, unseen)"
_MASKED = """flags = Cast<to = 9>(attention_mask)  is_real = Unsqueeze(flags, middle)
    is_seen = And(is_earlier, is_real)  mask = Where(is_seen, seen, unseen)"""
TEMPLATE = """{% for message in messages %}
{% if message.role not in ("system", "user", "assistant") %}
{{ raise_exception("no such role: " + message.role) }}
{% endif %}
{% set mark = {"system": "e", "user": "f", "assistant": "g"}[message.role] %}
{{ mark }} {{ message.content + eos_token -}}
{% endfor %}
{% if add_generation_prompt %}g {% endif %}"""


def tiny_decoder(edits=()):
    """It attends to padding. Each edit is a piece of its text, and what is to replace that."""
    text = _GRAPH
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    model = parser.parse_model(text)
    shapes = {"embeddings": (VOCABULARY, WIDTH), "positions": (POSITIONS, WIDTH), "gains": (WIDTH,)}
    shapes |= dict.fromkeys(("wq", "wk", "wv"), (WIDTH, WIDTH))
    for key, (name, shape) in enumerate(shapes.items()):
        words = np.random.Philox(key=key).random_raw(shape)  # the same in every NumPy
        weights = ((words % 2001).astype(np.int64) - 1000) / 1024
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
    for info in (*model.graph.input, *model.graph.output):
        info.name = _NAMES.get(info.name, info.name)
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [_NAMES.get(name, name) for name in names]
    return model


def masked_decoder(*edits):
    return tiny_decoder([(_UNMASKED, _MASKED), *edits])


def write_chat_model(folder, model=None):
    """A folder as Optimum writes it."""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    onnx.save(model or masked_decoder(), folder / "model.onnx")
    write_tokenizer(folder / "tokenizer.json")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}))
    return folder


def write_tokenizer(path):
    """Token 0 ends the text, and the bytes of one letter are spread over tokens 10 and 11."""
    pieces = ["</s>", *"abcdefg", "Ġ", "ě", "Ã", "©"]  # the last four: a space, ESC, and é's bytes
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    document = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": "</s>", "special": True, **flags}],
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    Path(path).write_text(json.dumps(document))
    return path
