"""This process's place on its machine and in its job."""

import contextlib
import ctypes
import math
import os
from pathlib import Path

import torch.distributed as dist

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MFD_CLOEXEC = 1

parents_position: tuple[int, int] | None = None  # in a worker that was not forked, which has no process group


def _groups(cgroups: Path, membership: Path, controller: str = "") -> list[Path]:
    """The folders of this process's control group and its ancestors. Only version 1 names a controller."""
    rows = [line.split(":", 2) for line in (membership.read_text().splitlines() if membership.exists() else [])]
    own = Path(next((path for _, name, path in rows if name == controller), "/"))
    return [cgroups / controller / group.relative_to("/") for group in (own, *own.parents)]


def _cpu_quota(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float:
    """The tightest control-group limit on this process, in cores."""
    limits = [[group / "cpu.max"] for group in _groups(cgroups, membership)]
    limits.append([cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"])
    quota = math.inf
    for files in limits:
        try:
            allowed, period = (int(word) for file in files for word in file.read_text().split())
        except (OSError, ValueError):  # absent, or "max"
            continue
        if allowed > 0:
            quota = min(quota, allowed / period)
    return quota


def memory_bytes(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> tuple[int, int]:
    """How much memory this process may have, and how much of that could be had now, within its container."""
    total = available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, KeyError):
        available = _figures(Path("/proc/meminfo"))["MemAvailable:"] * 1024
    for controller, limit_name, usage_name, prefix in (
        ("", "memory.max", "memory.current", ""),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ):
        for group in _groups(cgroups, membership, controller):
            with contextlib.suppress(OSError, ValueError, KeyError):  # absent, or "max"
                limit = int((group / limit_name).read_text())
                total, figures = min(total, limit), _figures(group / "memory.stat")
                reclaimable = figures[f"{prefix}active_file"] + figures[f"{prefix}inactive_file"]
                available = min(available, limit - int((group / usage_name).read_text()) + reclaimable)
    return total, min(total, available)


def _figures(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}


def memory_file(name: str) -> int:
    """On Linux. Pythons built against an old glibc, such as conda's, lack `os.memfd_create`."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, _cpu_quota()))


def cores_per_rank() -> int:
    return max(1, usable_cores() // max(1, int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def in_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def job_position() -> tuple[int, int] | None:
    """(rank, world size), from the process group or else from `torchrun`'s variables."""
    if in_process_group():
        return dist.get_rank(), dist.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return max(0, int(os.environ["RANK"])), int(os.environ["WORLD_SIZE"])
    return parents_position


def job_rank() -> int:
    return (job_position() or (0, 1))[0]


def is_first_local_rank() -> bool:
    return int(os.environ.get("LOCAL_RANK", 0)) <= 0
