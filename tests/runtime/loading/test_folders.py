"""Folders, and names on a hub that is a folder here. No test reaches the network."""

import shutil
import sys
from fnmatch import fnmatchcase

import huggingface_hub
import onnx
import pytest

import fixtensor as ft
from fixtensor.errors import FileError
from fixtensor.runtime.loading.folders import chosen_files
from support.cli import DIGITS, SAMPLES, fixtensor, run_json
from support.decoder import masked_decoder, write_chat_model
from support.language_models import write_encoder_decoder


class Hub:
    def __init__(self, root):
        self.root, self.cache, self.calls, self.is_online = root / "hub", root / "cache", [], True

    def list_repo_files(self, repository, revision):
        self.calls.append((repository, revision))
        if not self.is_online:
            raise ConnectionError("no network")
        if not (folder := self.root / repository).is_dir():
            raise RuntimeError("Repository Not Found")
        return [x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file()]

    def snapshot_download(self, repository, revision, allow_patterns):
        for name in self.list_repo_files(repository, revision) if self.is_online else ():
            if any(fnmatchcase(name, pattern) for pattern in allow_patterns):
                (target := self.cache / repository / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.root / repository / name, target)
        return str(self.cache / repository)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    made = Hub(tmp_path)
    for name in ("list_repo_files", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, name, getattr(made, name))
    (inner := write_chat_model(made.root / "us" / "chat") / "onnx").mkdir()
    (inner.parent / "model.onnx").rename(inner.parent / "model.safetensors")
    outside = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 99}
    onnx.save(masked_decoder(), inner / "model.onnx", **outside)
    shutil.copy(DIGITS, inner / "model_q4.onnx")
    return made


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("net.onnx", "net.onnx"),
        ("cpu/int4/model.onnx", "cpu/int4/model.onnx"),
        ("model.onnx onnx/model.onnx", "model.onnx"),
        ("onnx/model_q4.onnx onnx/model.onnx", "onnx/model.onnx"),
        ("decoder_model.onnx decoder_model_merged.onnx", "decoder_model_merged.onnx"),
        ("decoder_model.onnx encoder_model.onnx", "encoder_model.onnx decoder_model.onnx"),
    ],
)
def test_the_model_among_files(names, chosen):
    assert chosen_files(names.split(), "here") == chosen.split()


def test_a_folder_with_no_model_or_several(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    with pytest.raises(FileError, match=r"optimum-cli export onnx --model .*mine FOLDER"):
        ft.Session(folder)
    for name in ("a.onnx", "b.onnx"):
        shutil.copy(DIGITS, folder / name)
    with pytest.raises(FileError, match=r"several models.*a\.onnx, b\.onnx"):
        ft.Session(folder)


def test_run_takes_a_folder_or_a_name():
    wanted = run_json(DIGITS, SAMPLES)
    assert run_json(DIGITS.parent, SAMPLES) == wanted
    assert run_json("hf://us/chat/onnx/model_q4.onnx", SAMPLES) == wanted


def test_only_what_is_needed_is_fetched_and_it_then_serves_offline(hub):
    arguments = "--chat", "cab", "--temperature", 5, "--json"
    wanted = fixtensor("generate", hub.root / "us" / "chat", *arguments).stdout
    assert fixtensor("generate", "hf://us/chat@v1.0", *arguments).stdout == wanted
    assert set(hub.calls) == {("us/chat", "v1.0")}
    large = {x.name for x in hub.cache.rglob("model*")}
    assert large == {"model.onnx", "model.onnx_data"}
    hub.is_online = False
    assert fixtensor("generate", "hf://us/chat", *arguments).stdout == wanted


def test_an_encoder_is_fetched_with_its_decoder(hub):
    write_encoder_decoder(hub.root / "us" / "t5")
    names = [info.name for info in ft.Session("hf://us/t5").get_inputs()]
    assert names[:3] == ["encoder_input_ids", "encoder_attention_mask", "input_ids"]


def test_halves_of_different_opsets_are_refused(tmp_path):
    path = write_encoder_decoder(tmp_path / "t5") / "encoder_model.onnx"
    (encoder := onnx.load(path)).opset_import[0].version = 17
    onnx.save(encoder, path)
    with pytest.raises(ft.FixtensorError, match="encoder has opset 17 and the decoder 21"):
        ft.Session(path.parent)


@pytest.mark.parametrize("name", ["us/chat", "hf:/us/chat", "hf:us/chat", "./hf://us/chat"])
def test_a_mistyped_path_stays_off_the_network(hub, name):
    with pytest.raises(FileError, match="cannot read the model"):
        ft.Session(name)
    assert "cannot read the model" in fixtensor("generate", name, "--chat", "a", status=2).stderr
    assert hub.calls == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://chat", "write hf://OWNER/NAME"),
        ("hf://us/chat/../../other", "write hf://OWNER/NAME"),
        ("hf://us/none", "cannot fetch hf://us/none: Repository Not Found"),
        ("hf://us/chat/onnx/model_q5.onnx", "has no file onnx/model_q5.onnx.*model_q4"),
        ("hf://us/torch", "optimum-cli export onnx --model us/torch FOLDER"),
    ],
)
def test_bad_names(hub, name, message):
    (hub.root / "us" / "torch").mkdir()
    with pytest.raises(ft.FixtensorError, match=message):
        ft.Session(name)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ft.FixtensorError, match=r"fixtensor\[generate\]"):
        ft.Session("hf://us/chat")
