import json
import sys

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import fixtensor as ft
from support.cli import fixtensor
from support.decoder import POSITIONS, tiny_decoder, write_chat_model, write_tokenizer
from support.language_models import weights, write_encoder_decoder

BYTES = [b"", *(bytes([byte]) for byte in b"abcdefg \x1b\xc3\xa9")]


@pytest.fixture
def generate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny_decoder(), "model.onnx")
    write_tokenizer("tokenizer.json")

    def run(*options, status=0):
        start = "generate model.onnx --tokenizer tokenizer.json --prompt cad --max-tokens 50"
        result = fixtensor(*start.split(), "--temperature", "4", *options, status=status)
        return result.stderr if status else result.stdout

    return run


def test_text_tokens_and_receipt(generate):
    result = json.loads(generate("--seed", 1, "--top-p", "0.99", "--json", "--receipt", "r.json"))
    settings = {"temperature": 4, "top_p": 0.99, "seed": 1, "end_tokens": [0], "max_tokens": 50}
    tokens = list(ft.generate(ft.Session("model.onnx"), [3, 1, 4], **settings))
    text = b"".join(BYTES[token] for token in tokens).decode(errors="replace")
    assert result == {"tokens": tokens, "text": text, "finish_reason": "stop"}
    assert tokens[-1] == 0 and 9 in tokens
    assert generate("--seed", 1, "--top-p", "0.99") == text.replace("\x1b", "\\x1b") + "\n"
    verified = fixtensor("verify", "r.json", "--model", "model.onnx").output
    assert f"{len(tokens)} tokens verified" in verified


def test_the_end_token_comes_from_an_option_or_a_configuration(generate, tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": [5, 6]}')
    (tmp_path / "generation_config.json").write_text("{}")
    assert json.loads(generate("--json"))["tokens"][-1] in (5, 6)
    assert json.loads(generate("--json", "--end-token", 2))["tokens"][-1] == 2
    (tmp_path / "config.json").write_text("[")
    assert "config.json: it is no JSON object" in generate(status=2)


def test_a_prompt_is_neither_cut_nor_padded(tmp_path):
    path = write_tokenizer(tmp_path / "tokenizer.json")
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(path))
    assert ft.Tokenizer(file=path).encode("cad") == [3, 1, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--prompt", ""], "the prompt has no tokens"),
        (["--tokenizer", "model.onnx"], "model.onnx is not UTF-8 text"),
        (["--tokenizer", "missing.json"], "cannot read missing.json"),
        (["--receipt", "tokenizer.json"], "is also an input"),
        (["--chat", "a"], "give one of --chat, --prompt"),
        (["--system", "a"], "--system goes with --chat"),
        (["--stop", ""], "stop is a string that is not empty"),
        (["--sign", "key"], "--sign goes with --receipt"),
        (["--top-p", "2"], "top_p must be"),
    ],
)
def test_bad_input(generate, options, message):
    assert message in generate(*options, status=2)


def test_without_the_extra(generate, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "fixtensor[generate]" in generate(status=2)


@pytest.fixture
def folder(tmp_path):
    return write_chat_model(tmp_path / "model")


def answer(model, *options, **others):
    arguments = "--temperature", 9, "--end-token", 99, "--json"
    return json.loads(fixtensor("generate", model, *arguments, *options, **others).stdout)


def test_a_chat_needs_only_the_folder(folder, tmp_path):
    receipt, ids = tmp_path / "r.json", [5, 8, 2, 0, 6, 8, 3, 1, 0, 7, 8]
    wanted = list(ft.generate(ft.Session(folder), ids, temperature=9, end_tokens=[0]))
    options = "--system", "b", "--chat", "ca", "--temperature", 9, "--json", "--receipt", receipt
    assert json.loads(fixtensor("generate", folder, *options).stdout)["tokens"] == wanted
    assert "verified" in fixtensor("verify", receipt, "--model", folder).stdout
    result = fixtensor(
        "generate", folder, "--chat", "a", "--receipt", folder / "config.json", status=2
    )
    assert "is also an input" in result.stderr


@pytest.mark.parametrize("option", ["--chat", "--prompt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_words_from_a_file_or_a_pipe(folder, option, encoding):
    (path := folder / "words.txt").write_bytes("a café\r\n".encode(encoding))
    wanted = answer(folder, option, "a café", "--max-tokens", 4)
    assert answer(folder, f"{option}-file", path, "--max-tokens", 4) == wanted
    assert (
        answer(folder, f"{option}-file", "-", "--max-tokens", 4, input=path.read_bytes()) == wanted
    )


def test_a_full_context_ends_the_text_and_says_so(folder):
    result = fixtensor(
        "generate", folder, "--prompt", "a" * (POSITIONS - 3), "--end-token", 99, "--json"
    )
    assert len(json.loads(result.stdout)["tokens"]) == 4
    assert "after 4 tokens; the model's context is full" in result.stderr


def test_stop_strings(folder):
    whole = answer(folder, "--chat", "a", "--max-tokens", 12)["text"]
    stopped = answer(folder, "--chat", "a", "--stop", "zz", "--stop", whole[4:6])
    assert (stopped["text"], stopped["finish_reason"]) == (whole.partition(whole[4:6])[0], "stop")


def test_features_from_a_file(tmp_path):
    folder = write_encoder_decoder(tmp_path / "model", has_features=True)
    np.save(path := tmp_path / "features.npy", weights(0, 8, 5))
    settings = {"temperature": 9, "max_tokens": 5, "inputs": {"input_features": np.load(path)}}
    wanted = list(ft.generate(ft.Session(folder), **settings))
    assert answer(folder, "--input", path, "--max-tokens", 5)["tokens"] == wanted
