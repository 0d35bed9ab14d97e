"""Limits as containers and systemd set them."""

import os

import psutil
import pytest

from stoker.runtime.machine import usable_cores, usable_memory

GIB = 2**30
V1 = "5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n1:name=systemd:/docker/ab\n"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """On a machine of 16 cores, with two threads each, and 64 GiB."""
    memory = psutil.virtual_memory()._replace(total=64 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)

    def under(membership, files):
        for name, value in (files | {"membership": membership} if membership else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n".replace("\n\n", "\n"))
        places = tmp_path, tmp_path / "membership"
        return usable_cores(*places), usable_memory(*places) / GIB

    return under


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, (16, 64)),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (16, 64)),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 4 * GIB}, (2, 4)),
        ("0::/", {"cpu.max": "50000 100000", "memory.high": 2 * GIB}, (1, 2)),
        ("0::/a/b", {"a/memory.max": 3 * GIB, "a/b/memory.max": 8 * GIB}, (16, 3)),
        (
            V1,
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 400000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 6 * GIB,
            },
            (4, 6),
        ),
        (
            V1,
            {
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/docker/ab/memory.limit_in_bytes": 2**63 - 4096,
            },
            (16, 64),
        ),
    ],
)
def test_the_tightest_limit_binds(limits, membership, files, expected):
    assert limits(membership, files) == expected


def test_affinity_binds(limits, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    assert limits(None, {}) == (3, 64)
