"""Tiny language models in the shapes that exporters give them."""

import json

import numpy as np
import onnx

from support.decoder import write_tokenizer
from support.graphs import with_constants

SIZE = 12  # of the vocabulary


def weights(seed, *shape):
    return np.random.default_rng(seed).normal(0, 1, shape).astype(np.float32)


def model(text, **constants):
    graph = with_constants(f"g {text}", **constants)
    graph.opset_import.add(domain="com.microsoft", version=1)
    return graph


def successors(size=SIZE):
    """Logits by which each token is followed by the next."""
    return np.roll(np.eye(size, dtype=np.float32), 1, axis=1)


def grouped(cache="B, 1, P, 8", attributes="", is_packed=False):
    """As onnxruntime-genai builds it: one operator holds the cache, and counts the mask."""
    heads = 'qkv, "", ""' if is_packed else "q, k, v"
    return model(
        f"""(int64[B, N] input_ids, int64[B, T] attention_mask,
            float[{cache}] "past_key_values.0.key", float[{cache}] "past_key_values.0.value")
        => (float[B, N, {SIZE}] logits, float[?, ?, ?, ?] "present.0.key",
            float[?, ?, ?, ?] "present.0.value")
        <int64[1] last = {{1}}, int32 one = {{1}}, int64 second = {{1}}> {{
            q = Gather(queries, input_ids)  k = Gather(keys, input_ids)
            v = Gather(values, input_ids)  qkv = Concat<axis = 2>(q, k, v)
            counts = ReduceSum<keepdims = 0>(attention_mask, last)
            narrow = Cast<to = 6>(counts)  seqlens = Sub(narrow, one)
            sizes = Shape(attention_mask)  width = Gather(sizes, second)
            total = Cast<to = 6>(width)
            mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1 {attributes}>
                ({heads}, "past_key_values.0.key", "past_key_values.0.value", seqlens, total)
            logits = MatMul(mixed, head) }}""",
        queries=weights(1, SIZE, 16) / 2,
        keys=weights(2, SIZE, 8),
        values=weights(3, SIZE, 8),
        head=weights(4, 16, SIZE),
    )


def summing(past="past_conv.0", present="present_conv.0"):
    """Its state is the sum of all tokens so far, and the next token is that modulo twelve."""
    return model(
        f"""(int64[B, N] input_ids, int64[B, T] attention_mask, float[B, 1] "{past}")
        => (float[B, N, {SIZE}] logits, float[B, 1] "{present}")
        <int64 axis = {{1}}, int64[1] axes = {{1}}, int64 size = {{{SIZE}}}> {{
            ids = Cast<to = 1>(input_ids)  sums = CumSum(ids, axis)  all = Add(sums, "{past}")
            "{present}" = ReduceMax(all, axes)  whole = Cast<to = 7>(all)
            next = Mod(whole, size)  logits = Gather(table, next) }}""",
        table=np.eye(SIZE, dtype=np.float32),
    )


_ATTEND = """
    turned{0} = Transpose<perm = [0, 2, 1]>({1})  scores{0} = MatMul(x{0}, turned{0})
    shares{0} = Softmax(scores{0})  heard{0} = MatMul(shares{0}, {1})
    sum{0} = Add(heard{0}, history{0})  logits{0} = MatMul(sum{0}, head)"""
_FIRST = f"""x1 = Gather(words, input_ids)  cross1 = MatMul(encoder_hidden_states, mixing)
    history1 = CumSum(x1, axis) {_ATTEND.format(1, "cross1")}"""
_LATER = f"""x2 = Gather(words, input_ids)  cross2 = Constant<value = float[0, 1, 8] {{}}>()
    own2 = Concat<axis = 1>("past_key_values.0.decoder.key", x2)
    history2 = ReduceSum(own2, axes) {_ATTEND.format(2, '"past_key_values.0.encoder.key"')}"""


def write_encoder_decoder(folder, *, has_features=False, is_merged=True):
    """As Optimum exports T5, or Whisper. A merged decoder has a branch that reads its caches."""
    folder.mkdir()
    states = "(float[B, E, 8] last_hidden_state)"
    if has_features:
        encoder = f"""(float[B, 8, 5] input_features) => {states} {{
            x = Transpose<perm = [0, 2, 1]>(input_features)  last_hidden_state = Tanh(x) }}"""
    else:
        encoder = f"""(int64[B, E] input_ids, int64[B, E] attention_mask) => {states} {{
            x = Gather(words, input_ids)  last_hidden_state = Tanh(x) }}"""
    onnx.save(model(encoder, words=weights(5, SIZE, 8)), folder / "encoder_model.onnx")

    inputs = "int64[B, N] input_ids, float[B, E, 8] encoder_hidden_states"
    inputs += "" if has_features else ", int64[B, E] encoder_attention_mask"
    outputs = f"""(float[B, N, {SIZE}] logits, float[B, T, 8] "present.0.decoder.key",
        float[B, E, 8] "present.0.encoder.key") <int64 axis = {{1}}, int64[1] axes = {{1}}>"""
    results = 'logits, "present.0.decoder.key", "present.0.encoder.key"'
    decoder = f"""({inputs}) => {outputs} {{ {_FIRST}  logits = Identity(logits1)
        "present.0.decoder.key" = Identity(x1)  "present.0.encoder.key" = Identity(cross1) }}"""
    if is_merged:
        decoder = f"""({inputs}, float[B, P, 8] "past_key_values.0.decoder.key",
            float[B, E, 8] "past_key_values.0.encoder.key", bool[1] use_cache_branch)
            => {outputs} {{ {results} = If(use_cache_branch) <
            then_branch = later () => (logits2, own2, cross2) {{ {_LATER} }},
            else_branch = first () => (logits1, x1, cross1) {{ {_FIRST} }}> }}"""
    constants = {"words": weights(6, SIZE, 8), "mixing": weights(7, 8, 8)}
    name = "decoder_model_merged.onnx" if is_merged else "decoder_model.onnx"
    onnx.save(model(decoder, head=weights(8, 8, SIZE), **constants), folder / name)
    write_tokenizer(folder / "tokenizer.json")
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 7}))
    return folder


def write_embedder(folder):
    """Each token's state is its row of `weights(9, SIZE, 8)`."""
    folder.mkdir()
    graph = """(int64[B, N] input_ids, int64[B, N] attention_mask, int64[B, N] token_type_ids)
        => (float[B, N, 8] last_hidden_state) { last_hidden_state = Gather(words, input_ids) }"""
    onnx.save(model(graph, words=weights(9, SIZE, 8)), folder / "model.onnx")
    write_tokenizer(folder / "tokenizer.json")
    return folder
