"""Models as their exporters write them. Expected tokens are ONNX Runtime's, or follow by hand."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest

import fixtensor as ft
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.generations import continuation_of
from support.decoder import POSITIONS, tiny_decoder, write_chat_model
from support.language_models import (
    SIZE,
    grouped,
    model,
    successors,
    summing,
    weights,
    write_encoder_decoder,
)

pytestmark = pytest.mark.filterwarnings("error::fixtensor.FixtensorWarning")

PROMPT = [5, 2, 9, 2, 7]
WINDOW = ", local_window_size = 3"


def tokens_of(graph, prompt=PROMPT, count=6):
    return list(ft.generate(ft.Session(graph), prompt, max_tokens=count))


def float_tokens(graph, count=6):
    """Greedy, with the whole text at each step and an empty cache."""
    floats, tokens = onnxruntime.InferenceSession(graph.SerializeToString()), PROMPT[:]
    empty = {f"past_key_values.0.{x}": np.zeros((1, 1, 0, 8), "f") for x in ("key", "value")}
    for _ in range(count):
        ids = np.array([tokens])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty}
        tokens.append(floats.run(["logits"], feed)[0][0, -1].argmax())
    return tokens[len(PROMPT) :]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("cache", ["B, 1, P, 8", "B, 1, P, head_size", "B, heads, P, head_size"])
def test_an_operator_tells_the_sizes_of_its_cache(cache, is_packed):
    assert tokens_of(grouped(cache, is_packed=is_packed)) == float_tokens(grouped())


@pytest.mark.parametrize("cache", ["B, 1, room, 8", "B, 1, room, head_size", "B, 1, 5, 8"])
def test_a_sliding_cache_gives_the_tokens_of_a_whole_one(cache):
    wanted = float_tokens(grouped(attributes=WINDOW))
    assert wanted != float_tokens(grouped())
    assert tokens_of(grouped(cache, f"{WINDOW}, sliding_window_cache = 1")) == wanted


@pytest.mark.parametrize(
    "names",
    [
        ("past_conv.3", "present_conv.3"),
        ("past_recurrent.0", "present_recurrent.0"),
        ("past_key_values.1.conv_state", "present.1.conv_state"),
    ],
)
def test_a_state_of_one_size_begins_at_zero_and_is_handed_on(names):
    assert tokens_of(summing(*names), [2, 3], 4) == [5, 10, 8, 4]


@pytest.mark.parametrize("declared", ["int64 num_logits_to_keep", "int64[1] logits_to_keep"])
def test_a_model_is_asked_for_one_row_of_logits_and_for_all_in_a_replay(declared):
    graph = model(
        f"""(int64[1, N] input_ids, {declared}) => (float[1, K, {SIZE}] logits)
        <int64[1] axis = {{1}}, int64[1] end = {{9999}}> {{
            count = Reshape({declared.split()[1]}, axis)  first = Neg(count)
            kept = Slice(input_ids, first, end, axis)  logits = Gather(table, kept) }}""",
        table=successors(),
    )
    generation = ft.generate(ft.Session(graph), [4, 9], max_tokens=4)
    assert list(generation) == [10, 11, 0, 1]
    assert replayed(generation) == [10, 11, 0, 1]


def test_inputs_of_other_types():
    graph = model(
        f"""(int32[1, N] input_ids, bool[1, N] attention_mask, int32[N] cache_position)
        => (float[1, N, {SIZE}] logits) {{ moved = Add(input_ids, cache_position)
        kept = Where(attention_mask, moved, input_ids)  logits = Gather(table, kept) }}""",
        table=successors(),
    )
    assert tokens_of(graph, [0], 4) == [1, 3, 6, 10]


def test_a_cache_with_two_open_sizes_is_refused():
    graph = tiny_decoder([("float[B, 1, P, 8] past_k", "float[B, 1, P, D] past_k")])
    with pytest.raises(ft.FixtensorError, match="its empty shape is unknown"):
        tokens_of(graph)


def replayed(generation):
    """The likeliest tokens, from one run."""
    session, request = generation.session, continuation_of(generation).request
    (logits,) = session.run(["logits"], Decoder(session).replay_feed(request, generation.tokens))
    return logits[0, len(request.start) - 1 :].raw.argmax(axis=1).tolist()


# A full context


def test_the_text_ends_where_the_positions_do():
    generation = ft.generate(ft.Session(tiny_decoder()), [1] * (POSITIONS - 2))
    assert len(list(generation)) == generation.max_tokens == 3
    assert generation.finish_reason == "length"


def test_a_token_that_the_model_cannot_read_is_no_full_context():
    graph = model(
        "(int64[1, N] input_ids) => (float[1, N, 4] logits) { logits = Gather(table, input_ids) }",
        table=successors(4)[:3],
    )
    with pytest.raises(IndexError, match="token 3: "):
        tokens_of(graph, [0])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", {"n_positions": 7}),
        ("config.json", {"text_config": {"max_position_embeddings": 7}}),
        ("genai_config.json", {"model": {"context_length": 7}}),
    ],
)
def test_the_configured_context_bounds_text_and_prompt(tmp_path, name, content):
    (write_chat_model(tmp_path) / name).write_text(json.dumps(content))
    session = ft.Session(tmp_path)
    generation = ft.generate(session, "abcab", end_tokens=[99])
    assert (len(list(generation)), generation.finish_reason) == (3, "length")
    with pytest.raises(ft.FixtensorError, match="has 8 tokens, but the model takes at most 7"):
        ft.generate(session, "abcdabcd")


# Encoders


def float_answer(folder, encoder_feed, start, count):
    """Greedy, by the two files of an export that has no cache."""
    encoder, decoder = (
        onnxruntime.InferenceSession(folder / f"{x}_model.onnx") for x in ("encoder", "decoder")
    )
    feed, tokens = {"encoder_hidden_states": encoder.run(None, encoder_feed)[0]}, list(start)
    if "attention_mask" in encoder_feed:
        feed["encoder_attention_mask"] = encoder_feed["attention_mask"]
    for _ in range(count):
        tokens.append(decoder.run(None, feed | {"input_ids": [tokens]})[0][0, -1].argmax())
    return tokens[len(start) :]


@pytest.mark.parametrize("is_merged", [True, False])
def test_a_text_goes_to_the_encoder(tmp_path, is_merged):
    plain = write_encoder_decoder(tmp_path / "plain", is_merged=False)
    session = ft.Session(write_encoder_decoder(tmp_path / "model", is_merged=is_merged))
    answers = []
    for text, ids, start in [("bead", [2, 5, 1, 4], []), ("f", [6], []), ("f", [6], [1, 2])]:
        generation = ft.generate(session, text, max_tokens=6, end_tokens=[99], decoder_prompt=start)
        feed = {"input_ids": [ids], "attention_mask": [[1] * len(ids)]}
        answers.append(float_answer(plain, feed, start or [7], 6))
        assert list(generation) == replayed(generation) == answers[-1]
    assert answers[0] != answers[1] != answers[2]


def test_features_go_to_the_encoder(tmp_path):
    plain = write_encoder_decoder(tmp_path / "plain", has_features=True, is_merged=False)
    folder, features = write_encoder_decoder(tmp_path / "m", has_features=True), weights(0, 8, 5)
    forced = {"forced_decoder_ids": [[1, None], [2, 3]], "no_timestamps_token_id": 4}
    (folder / "generation_config.json").write_text(json.dumps(forced))
    feed = {"input_features": features[None].copy()}
    start = (7, *float_answer(plain, feed, [7], 1), 3, 4)

    generation = ft.generate(ft.Session(folder), inputs={"input_features": features}, max_tokens=5)
    features[:] = 0
    assert generation.prompt == start
    next(generation)
    resumed = pickle.loads(pickle.dumps(generation))
    assert list(resumed) == list(generation)
    assert list(generation.tokens) == replayed(generation) == float_answer(plain, feed, start, 5)

    forced["lang_to_id"] = {"<|en|>": (english := int(start[1] + 1) % SIZE)}
    (folder / "generation_config.json").write_text(json.dumps(forced))
    assert ft.generate(generation.session, inputs=feed).prompt == (7, english, 3, 4)


def test_one_file_with_the_names_of_transformers():
    graph = model(
        f"""(int64[1, E] input_ids, int64[1, E] attention_mask, int64[1, N] decoder_input_ids)
        => (float[1, N, {SIZE}] logits) {{ step = ReduceSum(input_ids)
        moved = Add(decoder_input_ids, step)  logits = Gather(table, moved) }}""",
        table=successors(),
    )
    session = ft.Session(graph)
    assert list(ft.generate(session, [1, 1], decoder_prompt=[0], max_tokens=3)) == [3, 6, 9]
    with pytest.raises(ft.FixtensorError, match="give a decoder_prompt"):
        ft.generate(session, [1, 1])


def test_what_does_not_fit_the_model_is_refused(tmp_path):
    folder = write_encoder_decoder(tmp_path / "model", has_features=True)
    for source, given, message in [
        (folder, {}, r"takes the inputs \['input_features'\]"),
        (folder, {"inputs": {"input_features": weights(0, 2, 8, 5)}}, "must be one sample"),
        (folder / "decoder_model_merged.onnx", {}, "give the folder with its encoder"),
        (tiny_decoder(), {"decoder_prompt": [1]}, "leave out decoder_prompt"),
        (tiny_decoder(), {"inputs": {"x": 1}}, r"takes the inputs \[\]"),
    ]:
        with pytest.raises(ft.FixtensorError, match=message):
            ft.generate(ft.Session(source), [1], **given)
