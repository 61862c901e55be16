"""Receipts of generated tokens, and of their text."""

import copy
import hashlib
import json
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor import receipts, vectors
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.receipts import replaying
from support.cli import fixtensor
from support.decoder import POSITIONS, TEMPLATE, masked_decoder, tiny_decoder, write_chat_model
from support.graphs import parsed
from support.receipts import SCHEMA, json_hash, resealed

MESSAGES = [{"role": "system", "content": "bad"}, {"role": "user", "content": "cad"}]
SAMPLED = {"temperature": 4, "seed": 1, "max_tokens": 9, "end_tokens": [99]}
LETTERS = [b"", *(bytes([byte]) for byte in b"abcdefg \x1b\xc3\xa9")]
_NEXT = "<float[3,3] next = {0, 2, 1, 1, 0, 2, 2, 1, 0}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with forced_engine("interpreted"):  # plans for so many sizes would take most of the time
        yield write_chat_model("chat")


@pytest.fixture
def session():
    return ft.Session("chat")


@pytest.fixture
def runs(monkeypatch):
    """The number of tokens in each run of any session."""
    counts, run = [], ft.Session.run

    def counted(session, names, feed):
        counts.append(feed["input_ids"].shape[1])
        return run(session, names, feed)

    monkeypatch.setattr(ft.Session, "run", counted)
    return counts


def receipt_of(session, prompt=MESSAGES, **settings):
    list(generation := ft.generate(session, prompt, **settings))
    return receipts.of_generation(generation)


def forged(receipt, **members):
    """With other members of the generation, or of its transcript, and a root to match."""
    generation = (document := copy.deepcopy(receipt.document))["generation"]
    for key, value in members.items():
        words = generation.get("transcript", {})
        (words if key in words else generation)[key] = value
    return receipts.Receipt(resealed(document))


def test_a_chat_s_receipt_is_that_of_the_docs(session, folder, runs):
    tokens = list(generation := ft.generate(session, MESSAGES, stop="zz", **SAMPLED))
    runs.clear()
    document = receipts.of_generation(generation).document
    jsonschema.validate(document, SCHEMA)
    assert not runs and document == resealed(document)
    assert not document.keys() & {"inputs", "outputs", "nodes", "digest"}
    assert document["generation"] == {
        "temperature": "4",
        "top_k": 0,
        "top_p": "1",
        "seed": 1,
        "prompt": [5, 8, 2, 1, 4, 0, 6, 8, 3, 1, 4, 0, 7, 8],
        "tokens": tokens,
        "max_tokens": 9,
        "end_tokens": [99],
        "finish_reason": "length",
        "transcript": {
            "messages": MESSAGES,
            "text": b"".join(LETTERS[token] for token in tokens).decode(errors="replace"),
            "stop": ["zz"],
            "tokenizer": hashlib.sha256((folder / "tokenizer.json").read_bytes()).hexdigest(),
            "template": hashlib.sha256(TEMPLATE.encode()).hexdigest(),
        },
    }


def test_a_receipt_is_the_same_alone_and_in_a_batch(session):
    prompts = [MESSAGES, "cad", MESSAGES[1:], MESSAGES]
    together = ft.generate(session, prompts, **SAMPLED)
    for prompt, generation in zip(prompts, together, strict=True):
        list(generation)
        receipt = receipts.of_generation(generation)
        assert receipt.root == receipt_of(session, prompt, **SAMPLED).root
        receipts.verify(receipt, session)


@pytest.mark.parametrize("fast", [False, True])
def test_all_tokens_are_checked_at_once_and_any_wrong_one_is_named(session, runs, fast):
    receipt = receipt_of(session, [3, 1, 4], **SAMPLED)
    runs.clear()
    receipts.verify(receipt, session, fast=fast)
    assert runs == [11, 2, 1]
    for position, token in enumerate(tokens := receipt.generated.tokens):
        other = [*tokens[:position], (token + 1) % 12, *tokens[position + 1 :]]
        with pytest.raises(vectors.MismatchError, match=f"^token {position} is wrong.* {token}$"):
            receipts.verify(forged(receipt, tokens=other), session, fast=fast)
        first = receipts.diff(receipt, forged(receipt, tokens=other))[0]
        assert first.startswith(f"token {position} is the first to differ")


def test_texts_that_open_alike_share_their_trial(session, runs):
    for prompt, wanted in [([3, 1, 4], [11, 2, 1]), ([3, 1, 4, 1], [12]), ([3, 1, 5], [11, 2, 1])]:
        receipt = receipt_of(session, prompt, **SAMPLED)
        runs.clear()
        receipts.verify(receipt, session)
        assert runs == wanted


def test_a_long_text_is_checked_in_pieces(session, runs, monkeypatch):
    monkeypatch.setattr(replaying, "_PIECE", 4)
    receipt = receipt_of(session, [3, 1, 4, 1, 5], **SAMPLED)
    runs.clear()
    receipts.verify(receipt, session)
    assert runs == [*[4, 2, 1] * 3, 1]


@pytest.mark.parametrize("nodes", [False, True])
def test_tokens_that_the_model_cannot_take_are_a_mismatch(session, nodes):
    receipt = receipt_of(session, [3], max_tokens=3)
    receipt = receipts.with_nodes(receipt, session) if nodes else receipt
    with pytest.raises(vectors.MismatchError, match="token 0 is wrong"):
        receipts.verify(forged(receipt, tokens=[500, 1, 1]), session)
    with pytest.raises(vectors.MismatchError, match="cannot be done"):
        receipts.verify(forged(receipt, prompt=[500]), session)


def test_false_words_are_named(session):
    receipt = receipt_of(session, **SAMPLED)
    text, tokens = receipt.generated.transcript.text, receipt.generated.tokens
    letter = next(x for x in text[:-1] if x in "abcdefg")
    for members, message in [
        ({"text": text[:2] + "!" + text[3:]}, "the text is wrong from character 2: .* has '!"),
        ({"text": text + " yes"}, f"from character {len(text)}: .* has ' yes', the tokens give ''"),
        ({"messages": MESSAGES[1:]}, "the prompt's tokens are not those of"),
        ({"prompt": list(receipt.generated.prompt[6:])}, "the prompt's tokens are not those of"),
        ({"finish_reason": "stop"}, "the receipt has 'stop', the tokens give 'length'"),
        ({"max_tokens": 10}, "the receipt has 'length', the tokens give None"),
        ({"max_tokens": 4}, "ends before token 4"),
        ({"end_tokens": [tokens[0]]}, "ends before token 1"),
        ({"stop": [letter]}, "ends before token"),
        ({"tokenizer": "0" * 64}, "the tokenizer differs"),
        ({"template": "0" * 64}, "the chat template differs"),
        ({"seed": 2}, r"token \d is wrong"),
        ({"decoder_prompt": [1]}, "only with one"),
        ({"more": 1}, "the member 'generation' differs"),
    ]:
        with pytest.raises(vectors.MismatchError, match=message):
            receipts.verify(forged(receipt, **members), session, fast=True)
        assert receipts.diff(receipt, forged(receipt, **members))


@pytest.mark.parametrize(
    "members",
    [
        {"finish_reason": "bored"},
        {"max_tokens": -1},
        {"messages": []},
        {"messages": [{"role": "user"}]},
        {"messages": [{"role": "user", "content": 1}]},
        {"stop": [""]},
        {"text": None},
        {"inputs": {"x": 1}},
    ],
)
def test_damaged_generations(session, members):
    with pytest.raises(ValueError, match="damaged"):
        forged(receipt_of(session, max_tokens=1), **members)


def test_a_text_is_never_verified_without_its_tokenizer(session, folder):
    receipt = receipt_of(session, max_tokens=2)
    with pytest.raises(ValueError, match="give its tokenizer too"):
        receipts.verify(receipt, masked_decoder())
    receipts.verify(receipt, masked_decoder(), tokenizer=ft.Tokenizer(folder))
    receipt.save("r.json")
    onnx.save(masked_decoder(), "bare.onnx")
    verify = "verify", "r.json", "--model", "bare.onnx"
    assert "--tokenizer" in fixtensor(*verify, status=2).output
    fixtensor(*verify, "--tokenizer", folder / "tokenizer.json")
    (folder / "chat_template.jinja").unlink()
    assert "there is none" in fixtensor("verify", "r.json", "--model", folder, status=1).output


def shown(receipt):
    receipt.save("r.json")
    return fixtensor("verify", "r.json", "--model", "chat").output.splitlines()


def test_verify_shows_what_it_has_checked(session):
    receipt = receipt_of(session, MESSAGES[1:])
    assert shown(receipt) == [
        f"r.json: the text of {len(receipt.generated.tokens)} tokens verified, root {receipt.root}",
        "sampling: the likeliest token",
        "message from user:",
        "  | cad",
        "answer:",
        f"  | {receipt.generated.transcript.text}",
        "it ended at the end token 0",
    ]


def test_every_ending_verifies_and_is_shown(session):
    text = receipt_of(session, "cad", **SAMPLED).generated.transcript.text
    letter = next(x for x in text if x in "abcdefg")
    lines = shown(receipt_of(session, "cad", stop=letter, **SAMPLED))
    assert lines[1:4] == ["sampling: temperature 4, top_k 0, top_p 1, seed 1", "prompt:", "  | cad"]
    assert lines[-1] == f"it ended at a stop string, one of ['{letter}']"
    full = receipt_of(session, [1] * (POSITIONS - 1), max_tokens=50)
    assert shown(full)[-1] == "it was cut short at its limit of 2 tokens"
    next(begun := ft.generate(session, [3, 1], **SAMPLED))
    assert shown(receipts.of_generation(begun))[2:] == ["prompt's tokens: 3 1", "it had not ended"]
    with pytest.raises(ValueError, match="no token has been generated"):
        receipts.of_generation(ft.generate(session, [3]))


def test_a_text_cannot_pass_for_a_line_of_verify(session):
    messages = [{"role": "user", "content": "cad\nsigned by\x1b a\r", "name": "x\nanswer"}]
    assert shown(receipt_of(session, messages, max_tokens=1))[2:5] == [
        r"message from user name=x\nanswer:",
        "  | cad",
        r"  | signed by\x1b a\r",
    ]


# Models whose tokens differ when they are given all at once


def test_a_model_that_looks_ahead_is_checked_token_by_token():
    model = parsed("""g (int64[1,N] input_ids) => (float[1,N,2] logits)
        <float[2,2] next = {0, 1, 3, 0}, int64 axis = {1}> {
        rows = Gather(next, input_ids)  logits = CumSum<reverse = 1>(rows, axis) }""")
    receipt = receipt_of(ft.Session(model), [0], max_tokens=3)
    assert receipt.generated.tokens == (1, 0, 1)
    receipts.verify(receipt, model)
    receipts.verify(receipts.with_nodes(receipt, model), model)


def test_tokens_that_agree_only_at_once_are_refused():
    """Each row but the last is the next token itself, so any text agrees with one run."""
    model = parsed("""g (int64[1,N] input_ids) => (float[1,N,2] logits)
        <float[2,2] same = {1, 0, 0, 1}, float[1,1,2] last = {1, 0}, int64[1] one = {1},
         int64[1] end = {99}> {
        rows = Gather(same, input_ids)  all = Concat<axis = 1>(rows, last)
        logits = Slice(all, one, end, one) }""")
    receipt = receipt_of(session := ft.Session(model), [0], max_tokens=4)
    assert receipt.generated.tokens == (0, 0, 0, 0)
    for _ in range(2):  # the second time, its trial is known
        with pytest.raises(vectors.MismatchError, match="token 0 is wrong"):
            receipts.verify(forged(receipt, tokens=[1, 1, 1, 0]), session)


def test_a_dynamically_quantised_model(runs):
    quantised = """c, s, z = DynamicQuantizeLinear(sum)  coarse = DequantizeLinear(c, s, z)
        normal = LayerNormalization(coarse, gains)"""
    model = tiny_decoder([("normal = LayerNormalization(sum, gains)", quantised)])
    receipt = receipt_of(ft.Session(model), [3, 1, 4], **SAMPLED)
    runs.clear()
    receipts.verify(receipt, model)
    assert runs[-9:] == [3, *[1] * 8]


# Encoders


def test_features_are_bound_by_their_hash():
    model = parsed(f"""g (float[1,3] input_features, int64[1,N] input_ids) => (float[1,N,3] logits)
        {_NEXT}> {{ rows = Gather(next, input_ids)  logits = Add(rows, input_features) }}""")
    inputs = {"input_features": np.array([0.5, 0, 1.25])}
    receipt = receipt_of(ft.Session(model, ft.FP16x16), [0], inputs=inputs, max_tokens=4)
    jsonschema.validate(receipt.document, SCHEMA)
    elements = hashlib.sha256(np.array([2**15, 0, 5 * 2**14], "<i4")).hexdigest()
    summary = {"dtype": "FP16x16", "shape": [1, 3], "sha256": elements}
    assert receipt.document["generation"]["inputs"] == {"input_features": json_hash(summary)}
    receipts.verify(receipt, model, inputs)

    onnx.save(model, "m.onnx")
    receipt.save("r.json")
    np.save("f.npy", inputs["input_features"][None])
    np.save("g.npy", inputs["input_features"][None] + 0.001)
    verify = "verify", "r.json", "--model", "m.onnx"
    assert "give them too" in fixtensor(*verify, status=2).output
    assert "'input_features' differs" in fixtensor(*verify, "--input", "g.npy", status=1).output
    fixtensor(*verify, "--input", "f.npy", "--save-nodes", "n.json")
    fixtensor("vectors", "m.onnx", "f.npy", "--receipt", "r.json", "--node", "Add_1", "-o", "cut")
    fixtensor("diff", "n.json", "cut")
    assert len(json.loads(Path("n.json").read_text())["nodes"]) == 2


def test_an_encoder_s_prompt_and_the_decoder_s_start_are_bound():
    model = parsed(f"""g (int64[1,M] input_ids, int64[1,N] decoder_input_ids)
        => (float[1,N,3] logits) {_NEXT}, int64[1] axes = {{1}}> {{
        encoded = Gather(next, input_ids)  mean = ReduceMean(encoded, axes)
        rows = Gather(next, decoder_input_ids)  logits = Add(rows, mean) }}""")
    receipt = receipt_of(ft.Session(model), [1, 1], decoder_prompt=[2], max_tokens=3)
    assert receipt.document["generation"]["decoder_prompt"] == [2]
    receipts.verify(receipt, model)
    for members in ({"prompt": [0, 0]}, {"decoder_prompt": [1]}):
        with pytest.raises(vectors.MismatchError, match="token 0 is wrong"):
            receipts.verify(forged(receipt, **members), model)
    with pytest.raises(ValueError, match="leave out the input"):
        receipts.verify(receipt, model, {"x": [1]})
