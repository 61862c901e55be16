"""Damaged folders are found out, and a failed export leaves things as they were."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.vectors import MismatchError, export, verify
from support.cli import COMMAND, fixtensor, in_subprocess
from support.damage import mutated_bytes, mutated_json
from support.refusals import allowing_refusals
from support.small_models import dense, samples, saved

VERSION_1 = Path(__file__).parent / "version1"
TEXT_FILES = ("manifest.json", "parameters.jsonl", "cases.jsonl")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "v")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_changed_digit_is_named_by_case_tensor_and_index(tmp_path):
    export(
        ft.Session(dense(), ft.FP16x16), {"x": [[0, 0, 0], [0, 0, 0], [0, 1, 0]]}, tmp_path / "v"
    )
    edit(tmp_path / "v" / "cases.jsonl", '"117965"', '"117975"')  # 2 - 0.2, times 2^16
    assert fixtensor("verify", tmp_path / "v", status=1).stderr == (
        "Error: case '2': output 'y' at index [0, 1]: stored 117975, computed 117965\n"
    )


@pytest.mark.parametrize("name", ["parameters.jsonl", "cases.jsonl"])
def test_any_value_changed_in_its_last_digit_is_a_mismatch(folder, name):
    text = (folder / name).read_text()
    ends = [found.end() - 2 for found in re.finditer(r'"-?[0-9]+"', text)]
    assert len(ends) >= 8
    for end in ends:
        (folder / name).write_text(f"{text[:end]}{int(text[end]) ^ 1}{text[end + 1 :]}")
        with pytest.raises(MismatchError):
            verify(folder)


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "message"),
    [
        ("manifest.json", '"version": 1', '"version": 4', 2, "version 4.*upgrade fixtensor"),
        ("manifest.json", '"version": 1', '"version": 2', 2, "'formats' is missing"),
        ("manifest.json", '"rounding"', '"dither"', 2, "dither.*upgrade fixtensor"),
        ("manifest.json", '"fuse"', '"fusion"', 2, "'fuse' is missing"),
        ("manifest.json", '"rounding": "half_even"', '"rounding": "floor"', 1, "case"),
        ("manifest.json", '"cases": 5', '"cases": 6', 1, "has 5 cases"),
        ("manifest.json", "}", "", 2, "manifest.json: it is damaged"),
        ("parameters.jsonl", '"32768"', '"32769"', 1, r"parameter 'w' at index \[0, 0\]"),
        ("cases.jsonl", '"98304"', "98304", 2, "line 1.*decimal string"),
        ("cases.jsonl", "[1,3]", "[1,4]", 2, "line 1.*input 'x'.*shape"),
        ("cases.jsonl", '"valid"', '"fine"', 2, "verdict"),
        ("SHA256SUMS", "  cases.jsonl", "  ../cases.jsonl", 2, "within the folder"),
    ],
)
def test_an_edit_gets_its_own_message(folder, name, old, new, status, message):
    edit(folder / name, old, new)
    assert re.search(message, fixtensor("verify", folder, status=status).stderr)


@pytest.mark.parametrize("name", [*TEXT_FILES, "model.onnx"])
def test_a_missing_or_truncated_file_is_named(folder, name):
    os.truncate(folder / name, (folder / name).stat().st_size - 9)
    result = fixtensor("verify", folder, status=1 if name == "model.onnx" else 2)
    assert name in result.stderr
    (folder / name).unlink()
    assert name in fixtensor("verify", folder, status=2).stderr


def test_verify_finds_the_folders_below_a_root(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "deep" / "w")
    assert fixtensor("verify", tmp_path).stdout.count("5 cases verified") == 2
    (tmp_path / "deep" / "w" / "manifest.json").unlink()
    assert "no manifest.json" in fixtensor("verify", tmp_path, status=2).stderr
    assert "does not exist" in fixtensor("verify", tmp_path / "absent", status=2).stderr


@pytest.fixture(scope="module")
def unsealed(tmp_path_factory):
    """Without checksums, which would catch every change and hide what gets past the rest."""
    copy = shutil.copytree(VERSION_1, tmp_path_factory.mktemp("unsealed") / "v")
    (copy / "SHA256SUMS").unlink()
    return copy


@settings(max_examples=300)
@given(name=st.sampled_from(TEXT_FILES), data=st.data())
def test_a_mutated_file_gives_a_result_or_our_error(unsealed, name, data):
    original = (VERSION_1 / name).read_bytes()
    pieces = [original] if name == "manifest.json" else original.splitlines()
    place = data.draw(st.integers(0, len(pieces) - 1))
    as_json = mutated_json(json.loads(pieces[place])).map(lambda x: json.dumps(x).encode())
    pieces[place] = data.draw(as_json | mutated_bytes(pieces[place]))
    (unsealed / name).write_bytes(b"\n".join(pieces))
    try:
        with allowing_refusals():
            assert verify(unsealed) == 5
    finally:
        (unsealed / name).write_bytes(original)


def test_only_force_replaces_and_only_a_vector_folder(folder, tmp_path):
    session, feed = ft.Session(dense(), ft.FP16x16), {"x": samples(2)}
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "manifest.json").write_text('{"name": "something else"}')
    (tmp_path / "file").write_text("mine")
    before = everything_in(tmp_path)
    with pytest.raises(OSError, match="--force"):
        export(session, feed, folder)
    for other in (tmp_path / "papers", tmp_path / "file", tmp_path):
        with pytest.raises(ft.FixtensorError, match="not a vector folder"):
            export(session, feed, other, force=True)
    assert everything_in(tmp_path) == before
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(folder)
    export(session, feed, tmp_path / "empty")
    export(session, feed, tmp_path / "link", force=True)
    assert (verify(folder), verify(tmp_path / "empty")) == (2, 2)


def test_the_working_directory_is_not_replaced(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(ft.FixtensorError, match="from within"):
        export(ft.Session(dense(), ft.FP16x16), {"x": samples(2)}, ".", force=True)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OverflowError])
def test_a_failed_export_leaves_the_earlier_folder(folder, tmp_path, fault):
    def cases():
        yield {"x": samples(1)}
        if fault is KeyboardInterrupt:
            raise fault
        yield {"x": [[0, 60000, 0]]}

    before = everything_in(tmp_path)
    with pytest.raises(fault):
        export(ft.Session(dense(), ft.FP16x16), cases(), folder, force=True)
    assert everything_in(tmp_path) == before


def test_an_interrupt_between_the_two_renames_restores_the_folder(folder, tmp_path, monkeypatch):
    def interrupted(self, target):
        raise KeyboardInterrupt

    before = everything_in(tmp_path)
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(ft.Session(dense(), ft.FP16x16), {"x": samples(2)}, folder, force=True)
    assert everything_in(tmp_path) == before


@pytest.mark.parametrize("command", [("vectors", "-o", "v", "--force"), ("run", "-o", "out.csv")])
def test_a_full_disk_leaves_earlier_output_whole(folder, tmp_path, command):
    resource = pytest.importorskip("resource")
    np.save(tmp_path / "x.npy", samples(3000))
    (tmp_path / "out.csv").write_text("earlier")
    model, before = saved(dense(), tmp_path), everything_in(tmp_path)
    result = in_subprocess(
        *(command[0], model, "x.npy", "--dtype=FP16x16", *command[1:]),
        cwd=tmp_path,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    assert (result.returncode, result.stderr) == (
        *(2, f"Error: cannot write {command[2]}: File too large\n"),
    )
    assert everything_in(tmp_path) == before


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_stops_an_export_cleanly(folder, tmp_path, name):
    np.save(tmp_path / "x.npy", np.ones((10**6, 3), np.int8))
    model, before, stop = saved(dense(1), tmp_path), set(tmp_path.iterdir()), signal.Signals[name]
    process = subprocess.Popen(
        [
            *COMMAND,
            "vectors",
            model,
            tmp_path / "x.npy",
            "--dtype=FP16x16",
            "-o",
            folder,
            "--force",
        ],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    )
    while process.poll() is None and not any(tmp_path.glob("*.partial/new/cases.jsonl")):
        time.sleep(0.05)
    process.send_signal(stop)
    assert (process.communicate()[1], process.returncode) == (b"Error: interrupted\n", 130)
    assert (set(tmp_path.iterdir()), verify(folder)) == (before, 5)
