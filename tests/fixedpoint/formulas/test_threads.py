import math
import os

import pytest

from fixtensor.fixedpoint.formulas.cpu import threads
from fixtensor.fixedpoint.formulas.cpu.quota import cpu_quota


def quota_of(folder, version, group, cores, root="/"):
    """The quota of a process in `group`, where `cores` has those of the mount's folders."""
    mount = folder / "control groups"
    for level, limit in cores.items():
        (mount / level).mkdir(parents=True, exist_ok=True)
        quota = limit and int(limit * 50_000)
        if version == 1:
            (mount / level / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (mount / level / "cpu.cfs_period_us").write_text("50000\n")
        else:
            (mount / level / "cpu.max").write_text(f"{quota or 'max'} 50000\n")
    own = f"4:cpu,cpuacct:{group}\n3:cpuset:/other\n0::/\n" if version == 1 else f"0::{group}\n"
    kind = "cgroup cgroup rw,cpu,cpuacct" if version == 1 else "cgroup2 cgroup2 rw"
    point = str(mount).replace(" ", r"\040")
    (folder / "cgroup").write_text(own)
    (folder / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n31 20 0:27 {root} {point} rw shared:9 - {kind}\n"
    )
    return cpu_quota(folder)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("group", "cores", "root", "expected"),
    [
        ("/pod/app", {".": None, "pod": None, "pod/app": None}, "/", math.inf),
        ("/pod/app", {"pod": 4, "pod/app": 1.5}, "/", 1.5),
        ("/pod/app", {"pod": 2, "pod/app": 3}, "/", 2),
        ("/pod/app", {"pod": 2, "pod/app": None, "pod/other": 1, "other": 1}, "/", 2),
        ("/pod/a:b", {"pod/a:b": 3}, "/", 3),
        ("/", {".": 0.5}, "/", 0.5),
        ("/docker/1f", {".": 3}, "/docker/1f", 3),
        ("/docker/1f/job", {".": 3, "job": 2}, "/docker/1f", 2),
        ("/elsewhere", {".": 3}, "/docker/1f", math.inf),
    ],
)
def test_the_tightest_quota_above_the_process(version, group, cores, root, expected, tmp_path):
    assert quota_of(tmp_path, version, group, cores, root) == expected


def test_without_control_groups_there_is_no_quota(tmp_path):
    assert cpu_quota(tmp_path) == math.inf


@pytest.mark.parametrize(("quota", "count"), [(math.inf, 8), (0.1, 1), (2, 2), (2.5, 3), (32, 8)])
def test_a_quota_caps_the_usable_cores_but_no_setting(quota, count, monkeypatch):
    for setting in ("FIXTENSOR_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(setting, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    assert threads.thread_count.__wrapped__() == count
    monkeypatch.setenv("FIXTENSOR_THREADS", "5")
    assert threads.thread_count.__wrapped__() == 5
