import json
import sys

import onnx
import pytest
from tokenizers import Tokenizer

import fixtensor as ft
from support.cli import fixtensor
from support.decoder import tiny_decoder, write_tokenizer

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
        (["--top-p", "2"], "top_p must be"),
    ],
)
def test_bad_input(generate, options, message):
    assert message in generate(*options, status=2)


def test_without_the_extra(generate, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "fixtensor[generate]" in generate(status=2)
