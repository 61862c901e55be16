"""Signals that arrive at the worst moments leave no half-written folder."""

import os
import shutil
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

from fixtensor.fixedpoint.files import staged
from support.cli import fixtensor
from support.small_models import dense, samples, saved

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


@pytest.fixture(autouse=True)
def handlers():
    """Whatever the tests were started under, each of these signals interrupts."""
    stops = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    yield
    for stop, handler in before.items():
        signal.signal(stop, handler)


@pytest.fixture
def export(tmp_path):
    np.save(tmp_path / "x.npy", samples(2))
    given = tmp_path / "x.npy", "--dtype", "FP16x16"
    return "vectors", saved(dense(), tmp_path), *given, "-o", tmp_path / "out" / "v"


def signal_before(monkeypatch, owner, function, *names):
    """Each of the next calls of a function is preceded by one of these signals."""
    real, pending = getattr(owner, function), list(names)

    def disturbed(*args, **options):
        if pending:
            signal.raise_signal(signal.Signals[pending.pop()])
        return real(*args, **options)

    monkeypatch.setattr(owner, function, disturbed)
    return pending


@pytest.mark.parametrize("second", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_second_signal_does_not_stop_the_clearing_up(export, tmp_path, monkeypatch, second):
    signal_before(monkeypatch, Path, "replace", "SIGINT")
    unsent = signal_before(monkeypatch, shutil, "rmtree", second)
    assert fixtensor(*export, status=130).stderr == "Error: interrupted\n"
    assert not unsent and not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("finalizers", [1, 3])
def test_a_signal_within_a_finalizer_is_not_lost(export, tmp_path, monkeypatch, finalizers):
    """Each import runs one, to forget its lock."""

    def disturbed(*_):
        garbage = {0}
        for _ in range(finalizers):
            weakref.finalize(garbage, signal.raise_signal, signal.SIGTERM)
        del garbage

    monkeypatch.setattr(Path, "replace", disturbed)
    assert fixtensor(*export, status=130).stderr == "Error: interrupted\n"
    assert not list((tmp_path / "out").iterdir()) and sys.getprofile() is None


def test_a_hangup_stays_ignored_under_nohup(export, tmp_path, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    unsent = signal_before(monkeypatch, Path, "replace", "SIGHUP")
    fixtensor(*export)
    assert not unsent and (tmp_path / "out/v/manifest.json").exists()
    assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler


@pytest.mark.parametrize(("is_swapped", "kept"), [(False, "earlier"), (True, "later")])
def test_interrupts_in_python_leave_one_whole_folder(tmp_path, monkeypatch, is_swapped, kept):
    (tmp_path / "v/earlier").mkdir(parents=True)
    signal_before(monkeypatch, Path, "replace", *([] if is_swapped else ["SIGINT"]))
    signal_before(monkeypatch, shutil, "rmtree", "SIGINT", "SIGINT")
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "v") as stage:
        (stage / "later").mkdir(parents=True)
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "v", tmp_path / "v" / kept]


def test_an_interrupt_within_an_exec_ends_with_the_usual_status(tmp_path):
    """Importing a module with a dataclass runs one."""
    (tmp_path / "script.py").write_text("""if True:
        import signal, click
        from fixtensor.cli.main import main
        stop = click.Command("stop", callback=lambda: exec("signal.raise_signal(signal.SIGINT)"))
        main.get_command = lambda *_: stop
        main(["stop"])""")
    run = subprocess.run(
        [sys.executable, "-m", "script"],
        cwd=tmp_path,
        capture_output=True,
        check=False,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (run.stderr, run.returncode) == (b"Error: interrupted\n", 130)
