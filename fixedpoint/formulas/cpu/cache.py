"""Machine code on disk, each piece with the verdict of its check."""

import hashlib
import json
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from fixtensor.fixedpoint.files import staged

_NAME = re.compile("kernel_[0-9a-f]{40}")

# A kernel takes a few thousand bytes, and the file system gives it whole blocks.
_MOST_BYTES, _BLOCK = 2**27, 2**12
_WRITES_BETWEEN_PRUNINGS = 256


@dataclass
class Verdict:
    passed: list[list[int]] = field(default_factory=list)
    """Each list of input bit lengths at which the code has matched the interpreter."""
    failure: str = ""

    def covers(self, bounds: list[int]) -> bool:
        return any(all(map(int.__le__, bounds, checked)) for checked in self.passed)


def cache_folder() -> Path:
    return Path(os.environ.get("FIXTENSOR_CACHE_DIR") or platformdirs.user_cache_dir("fixtensor"))


def read_cached(name: str) -> tuple[bytes, Verdict] | None:
    with suppress(OSError):
        content = (path := cache_folder() / name).read_bytes()
        if content[:32] == _checksum(name, content[32:]):
            with suppress(OSError):  # pruning goes by this, and many file systems do not note it
                os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
            verdict, _, code = content[32:].partition(b"\n")
            return code, Verdict(**json.loads(verdict))
    return None


def write_cached(name: str, code: bytes, verdict: Verdict) -> None:
    content = json.dumps(vars(verdict)).encode() + b"\n" + code
    with suppress(OSError):  # a full or read-only cache only costs time
        with staged(cache_folder() / name) as path:
            path.write_bytes(_checksum(name, content) + content)
        if int(name[-4:], 16) % _WRITES_BETWEEN_PRUNINGS == 0:  # a name is a hash
            _prune()


def _prune() -> None:
    """Delete the least recently used kernels beyond the limit, and no other file."""
    kernels = []
    for entry in os.scandir(cache_folder()):
        if _NAME.fullmatch(entry.name):
            with suppress(OSError):  # another process may be pruning too
                kernels.append((entry.stat().st_atime_ns, entry.stat().st_size, entry.path))
    room = _MOST_BYTES
    for _, size, path in sorted(kernels, reverse=True):
        if (room := room - math.ceil(size / _BLOCK) * _BLOCK) < 0:
            with suppress(OSError):
                Path(path).unlink()


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
