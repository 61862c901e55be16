"""Turns the signals that end a command into one KeyboardInterrupt, which is never lost."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class _Interrupt(KeyboardInterrupt):
    """If the class itself passes through an `exec`, Python kills the process at its exit."""


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Let `kill` and a closed terminal clear up half-written files, as Ctrl-C does."""
    stops = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    report = sys.unraisablehook

    def raise_again(dropped: "sys.UnraisableHookArgs") -> None:
        """Python drops what a finalizer raises, so raise it at the first call or return after."""
        if isinstance(dropped.exc_value, _Interrupt):
            sys.setprofile(
                lambda frame, *_: None if frame.f_code is raise_again.__code__ else _interrupt()
            )
        else:
            report(dropped)

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            handlers.callback(setattr, sys, "unraisablehook", report)
            sys.unraisablehook = raise_again
            for stop in stops:
                if signal.getsignal(stop) is not signal.SIG_IGN:  # as SIGHUP is under nohup
                    handlers.callback(signal.signal, stop, signal.signal(stop, _interrupt))
        yield


def _interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt, unless the program is still clearing up after one."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if error is None:
        raise _Interrupt
