"""Exits 1 unless the code that only Windows runs does its job."""

import ctypes
import subprocess
import sys

import fixtensor as ft
from fixtensor.fixedpoint.float_modes import is_default_float_mode

DENORMAL_FLUSH, DENORMAL_CONTROL = 0x01000000, 0x03000000
TINY = [-5e-324]

if __name__ == "__main__":
    for word in ("$PATH", "%PATH%", "~", "*"):
        command = [sys.executable, "-m", "fixtensor", word]
        error = subprocess.run(command, capture_output=True, text=True).stderr
        assert f"No such command '{word}'" in error, error
    ctypes.cdll.ucrtbase._controlfp(DENORMAL_FLUSH, DENORMAL_CONTROL)
    with ft.arithmetic(conversion="floor"):
        assert ft.Tensor(TINY, ft.FP16x16).raw.tolist() == [-1]
        assert ft.FP16x16(TINY[0]).raw == -1
    assert not is_default_float_mode()
    print("arguments stay as they were typed, and subnormals are kept")
