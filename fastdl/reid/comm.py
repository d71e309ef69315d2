"""This process's place in a distributed job, under fast-reid's names."""

import torch.distributed as dist

from fastdl._keys import draw_key
from fastdl._machine import in_process_group, job_position, job_rank


def get_rank() -> int:
    return job_rank()


def get_world_size() -> int:
    return (job_position() or (0, 1))[1]


def is_main_process() -> bool:
    return get_rank() == 0


def shared_random_seed() -> int:
    """A draw from torch's generator on rank 0. All ranks must call it together."""
    seeds = [draw_key() % (1 << 31)]
    if in_process_group():
        dist.broadcast_object_list(seeds, 0)
    return seeds[0]
