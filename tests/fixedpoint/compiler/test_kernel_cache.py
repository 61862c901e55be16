"""Kernels are shared between constants, and do not pile up in memory or on disk."""

import os

from fixtensor.fixedpoint.compiler.cpu import cache
from fixtensor.fixedpoint.compiler.cpu.cache import Verdict, read_cached, write_cached


def test_the_folder_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("FIXTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_MOST_BYTES", 3 * 4096)
    monkeypatch.setattr(cache, "_WRITES_BETWEEN_PRUNINGS", 1)
    (notes := tmp_path / "kernel_notes.txt").write_text("not ours")
    os.utime(notes, (0, 0))
    names = [f"kernel_{number:040x}" for number in range(6)]
    for age, name in enumerate(names):
        write_cached(name, b"code", Verdict())
        os.utime(tmp_path / name, (age, age))
        assert read_cached(names[0]) == (b"code", Verdict())
    assert sorted(path.name for path in tmp_path.iterdir()) == [names[0], *names[-2:], notes.name]
