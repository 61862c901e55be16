"""The processor time that Linux's control groups allow this process."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The files that give a quota and then its period, by the type of the hierarchy's file system.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def cpu_quota(process: Path = Path("/proc/self")) -> float:
    """In cores: the tightest quota of the process's groups and those above them, or infinity."""
    quotas = [math.inf]
    with suppress(OSError, ValueError):  # there are no control groups, or none that we may read
        for files in _levels(process):
            with suppress(OSError, ValueError):  # no quota here: version 2 says "max"
                quota, period = map(int, " ".join(map(Path.read_text, files)).split())
                if quota > 0:  # version 1 says -1
                    quotas.append(quota / period)
    return min(quotas)


def _levels(process: Path) -> Iterator[list[Path]]:
    """The quota's files, for the process's own group and each above it that a mount shows."""
    groups = {}
    for line in _lines(process / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        if (kind := file_system.partition(" ")[0]) in groups:
            # A container's mount may start partway down the hierarchy.
            root, mount_point = map(_unescaped, mount.split(" ")[3:5])
            for level in (groups[kind], *groups[kind].parents):
                if level.is_relative_to(root) and ".." not in level.parts:
                    folder = mount_point / level.relative_to(root)
                    yield [folder / name for name in _QUOTA_FILES[kind]]


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="surrogateescape").splitlines()


def _unescaped(field: str) -> Path:
    """The kernel writes a space or a backslash in a mount's path in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field))
