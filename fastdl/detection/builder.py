"""YOLOv5's `create_dataloader`, and what YOLOv4's shares with it."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import DistributedSampler, Sampler

from fastdl._machine import cores_per_rank, job_position
from fastdl.detection.dataset import LoadImagesAndLabels
from fastdl.detection.files import Location
from fastdl.images.cache import CacheChoice
from fastdl.loader import DataLoader
from fastdl.samplers import EpochSampler


def create_dataloader(
    path: Location | Iterable[Location],
    imgsz: int,
    batch_size: int,
    stride: int,
    single_cls: Any = False,
    hyp: Any = None,
    augment: bool = False,
    cache: CacheChoice = False,
    pad: float = 0.0,
    rect: bool = False,
    rank: int = -1,
    workers: int | None = 8,
    image_weights: bool = False,
    quad: bool = False,
    prefix: str = "",
    shuffle: bool = False,
    seed: int | None = None,
    *,
    device: torch.device | str | int | None = None,
    decoder: str | None = None,
    **options: Any,
) -> tuple[DataLoader[Any], LoadImagesAndLabels]:
    """`batch_size` is per rank. `workers` is the most threads to use. Without a `seed`, torch's generator gives one.

    `options` are the keyword-only arguments of LoadImagesAndLabels.
    """
    if quad:
        raise NotImplementedError("quad=True is not implemented by fastdl")
    place = shard_of(rank)
    dataset = LoadImagesAndLabels(
        path, imgsz, batch_size, augment, hyp, rect, image_weights, cache, single_cls, stride, pad, 0, prefix, **options
    )
    threads = cores_per_rank() if workers is None else min(workers, cores_per_rank())
    return loader_for(dataset, shuffle, place, threads, seed, device=device, decoder=decoder), dataset


def shard_of(rank: int, world_size: int = 1) -> tuple[int, int] | None:
    """(rank, world size). Trainers pass their local rank, so the job's own numbers come first."""
    if rank == -1:
        return None
    place = job_position() or (rank, max(world_size, 1))
    if not 0 <= place[0] < place[1]:
        raise ValueError(f"rank is {rank}, but no distributed job is running; use torchrun, or pass -1")
    return place


def sampler_for(
    dataset: LoadImagesAndLabels, shuffle: bool, place: tuple[int, int] | None, seed: int | None
) -> Sampler[int]:
    rank, ranks = place or (0, 1)
    order_seed = seed if place is None else seed or 0
    if place and not dataset.rect:
        return DistributedSampler(dataset, ranks, rank, shuffle, order_seed or 0)
    group = dataset._group_size()
    return EpochSampler(dataset, shuffle=shuffle, seed=order_seed, group=group, rank=rank, num_replicas=ranks)


def loader_for(
    dataset: LoadImagesAndLabels,
    shuffle: bool,
    place: tuple[int, int] | None,
    threads: int,
    seed: int | None,
    **placement: Any,
) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        min(dataset.batch_size, len(dataset)),
        sampler=sampler_for(dataset, shuffle, place, seed),
        num_workers=threads,
        collate_fn=dataset.collate_fn,
        pin_memory=pins_memory(),
        seed=seed,
        **placement,
    )


def pins_memory() -> bool:
    """YOLOv5's users turn pinning off with PIN_MEMORY=false."""
    return os.environ.get("PIN_MEMORY", "true").lower() == "true" and torch.cuda.is_available()
