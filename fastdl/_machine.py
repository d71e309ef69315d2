"""This process's place on its machine and in its job."""

import math
import os
from pathlib import Path

import torch.distributed as dist


def _cpu_quota(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest control-group limit on this process, in cores."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    own = Path(next((line[3:] for line in lines if line.startswith("0::")), "/"))
    limits = [[cgroups / group.relative_to("/") / "cpu.max"] for group in (own, *own.parents)]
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
    return None


def job_rank() -> int:
    return (job_position() or (0, 1))[0]


def is_first_local_rank() -> bool:
    return int(os.environ.get("LOCAL_RANK", 0)) <= 0
