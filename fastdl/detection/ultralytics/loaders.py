"""Builds data sets and loaders from Ultralytics' settings."""

from collections.abc import Mapping
from typing import Any

from fastdl._arguments import several
from fastdl._machine import cores_per_rank
from fastdl.detection.builder import pins_memory, sampler_for, shard_of
from fastdl.detection.hyp import augmentation_values
from fastdl.detection.profiles import ULTRALYTICS
from fastdl.detection.ultralytics.dataset import Dataset, without_transforms
from fastdl.loader import DataLoader


class Loader(DataLoader[Any]):
    def close(self) -> None:
        """Ultralytics calls this when training ends."""
        self.reset()


def check_task(task: str) -> None:
    if task != "detect":
        raise NotImplementedError(f"task={task!r} is not implemented by fastdl, which loads boxes only")


def check_settings(args: Any, data: Mapping[str, Any], training: bool) -> None:
    """Refuses what would change the data and is not implemented."""
    check_task(args.task)
    if data.get("channels", 3) != 3:
        raise NotImplementedError(f"channels={data['channels']!r} is not implemented by fastdl, which loads RGB only")
    if len(set(several("imgsz", args.imgsz, 2))) > 1:
        raise NotImplementedError(f"imgsz={args.imgsz!r} is not implemented by fastdl; give one number")
    if training:
        augmentation_values(without_transforms(args), ULTRALYTICS)


def build_dataset(
    args: Any, data: Mapping[str, Any], path: Any, batch_size: int, training: bool, **options: Any
) -> Dataset:
    check_settings(args, data, training)
    hyp = without_transforms(args)
    if options["rect"]:
        hyp["mixup"] = 0.0  # as in Ultralytics
    defaults = {
        "cache_images": args.cache,
        "transform": (getattr(args, "augmentations", None) or None) if training else None,
    }
    return Dataset(
        path,
        several("imgsz", args.imgsz, 2)[0],
        batch_size,
        augment=training,
        hyp=hyp,
        single_cls=args.single_cls,
        pad=0.0 if training else 0.5,
        prefix="train: " if training else "val: ",
        # With single_cls, the trainer has replaced the names that the labels' classes refer to.
        names=None if args.single_cls else data["names"].values(),
        classes=args.classes,
        **defaults | options,
    )


def build_loader(args: Any, dataset: Dataset, rank: int, training: bool, on_gpu: bool, **options: Any) -> Loader:
    place, batch_size = shard_of(rank), min(dataset.batch_size, len(dataset))
    sampler: Any
    if place and not training:
        sampler, batch_size = _validation_share(len(dataset), batch_size, *place)
    else:
        sampler = sampler_for(dataset, training, place, args.seed)
    return Loader(
        dataset,
        batch_size,
        sampler=sampler,
        num_workers=min(args.workers, cores_per_rank()),
        collate_fn=dataset.collate_fn,
        pin_memory=on_gpu and pins_memory(),
        # A compiled model is built for one batch size. Ranks must agree, and the shares of rect batches are uneven.
        drop_last=training and bool(args.compile) and len(sampler) >= batch_size and not (place and dataset.rect),
        seed=args.seed,
        **options,
    )


def _validation_share(count: int, batch_size: int, rank: int, ranks: int) -> tuple[list[int], int]:
    """The ranks' results are pooled, so no image may be repeated. Rect batches stay whole if there are enough."""
    run = batch_size if count > batch_size * (ranks - 1) else 1
    return [index for index in range(count) if index // run % ranks == rank], run
