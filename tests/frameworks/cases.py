"""The data sets and loaders that every framework is given."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

import fastdl
from fastdl import transforms as T
from fastdl.detection import LoadImagesAndLabels, create_dataloader
from fastdl.samplers import EvaluationBatchSampler, EvaluationSampler, ShardedBatchSampler, ShardedSampler

COUNT, BATCH, RANKS, EPOCHS = 23, 4, 2, 2


class Source(NamedTuple):
    """Image i of the data is `images/00i.jpg`, and also the only file of class i under `classes`."""

    build: Callable  # from the data's folder to a data set with random augmentation
    numbers: Callable = lambda batch: batch[1].tolist()  # which images a batch holds


def detection_numbers(batch):
    return [int(Path(path).stem) for path in batch[2]]


SOURCES = {
    "detection": Source(lambda root: LoadImagesAndLabels(root / "images", 64, augment=True), detection_numbers),
    "ImageFolder": Source(
        lambda root: fastdl.ImageFolder(
            root / "classes", T.Compose([T.RandomResizedCrop(32), T.ColorJitter(0.4, 0.4), T.ToTensor()])
        )
    ),
}


class Case(NamedTuple):
    build: Callable  # from the data's folder and the rank to a loader
    numbers: Callable
    sharded_by: str | None = None  # None leaves it to the framework
    shuffled: bool = True
    exact: bool = False


class ShuffledByRank:
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return COUNT

    def __iter__(self):
        return iter(random.Random(self.rank).sample(range(COUNT), COUNT))


def hand_built(source, options, *traits, **named_traits):
    def build(root, rank):
        dataset = source.build(root)
        chosen = options(dataset, rank)
        size = 1 if "batch_sampler" in chosen else BATCH
        return fastdl.DataLoader(dataset, size, collate_fn=getattr(dataset, "collate_fn", None), **chosen)

    return Case(build, source.numbers, *traits, **named_traits)


def created(ranked, **options):
    def build(root, rank):
        rank = rank if ranked else -1
        return create_dataloader(root / "images", 64, BATCH, 32, augment=True, shuffle=True, rank=rank, **options)[0]

    return Case(build, detection_numbers, "create_dataloader" if ranked else None)


def cases_of(source):
    def batches(dataset):
        return BatchSampler(RandomSampler(dataset), BATCH, False)

    exactly = {"shuffled": False, "exact": True}
    return {
        "shuffle": hand_built(source, lambda *_: {"shuffle": True}),
        "in order": hand_built(source, lambda *_: {}, shuffled=False),
        "DistributedSampler": hand_built(source, lambda data, _: {"sampler": DistributedSampler(data)}, "torch"),
        "ShardedSampler": hand_built(
            source, lambda data, _: {"sampler": ShardedSampler(RandomSampler(data))}, "sampler"
        ),
        "ShardedBatchSampler": hand_built(
            source, lambda data, _: {"batch_sampler": ShardedBatchSampler(batches(data))}, "batch sampler"
        ),
        "EvaluationSampler": hand_built(
            source, lambda data, _: {"sampler": EvaluationSampler(data)}, "sampler", **exactly
        ),
        "EvaluationBatchSampler": hand_built(
            source, lambda data, _: {"batch_sampler": EvaluationBatchSampler(data, BATCH)}, "batch sampler", **exactly
        ),
    }


CASES = {
    **{f"{name}, {kind}": case for name, source in SOURCES.items() for kind, case in cases_of(source).items()},
    "create_dataloader": created(ranked=False),
    "create_dataloader with a rank": created(ranked=True),
    "create_dataloader with a rank, rect": created(ranked=True, rect=True),
}
DISAGREEING = hand_built(
    SOURCES["detection"], lambda _, rank: {"sampler": ShardedSampler(ShuffledByRank(rank))}, "sampler"
)


def names(*sharded_by):
    return [name for name, case in CASES.items() if case.sharded_by in sharded_by]
