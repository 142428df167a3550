"""The number of cores follows a container's quota."""

import math

import pytest

from keraslite.backend.contract import cores

V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "quota", "count"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf, 8),
        ("0::/a/b\n", {"a/cpu.max": "50000 100000\n", "a/b/cpu.max": "300000 100000\n"}, 0.5, 1),
        ("0::/\n", {"cpu.max": "1600000 100000\n"}, 16, 8),
        ("4:cpu,cpuacct:/docker/1\n", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n"}, 3, 3),
        ("4:cpu,cpuacct:/\n", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, math.inf, 8),
        (None, {}, math.inf, 8),
    ],
)
def test_quota(membership, files, quota, count, tmp_path, monkeypatch):
    for name, text in {**files, "self": membership}.items():
        if text:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "quota", cores.quota.__wrapped__)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert (cores.quota(), cores.usable_cores()) == (quota, count)
