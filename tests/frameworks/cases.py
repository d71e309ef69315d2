"""The data sets and loaders that every framework is given."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

import fastdl
from fastdl import reid
from fastdl import transforms as T
from fastdl.detection import LoadImagesAndLabels, create_dataloader
from fastdl.samplers import EvaluationBatchSampler, EvaluationSampler, PKSampler, ShardedBatchSampler, ShardedSampler

COUNT, BATCH, RANKS, EPOCHS = 23, 4, 2, 2
MOST_STEPS = 8  # of an epoch; only the endless samplers have more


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


def people(root):
    """Seven identities. Image i shows identity i % 7."""
    return [(str(path), i % 7, i % 2) for i, path in enumerate(sorted((root / "images").iterdir()))]


def as_pair(samples):
    batch = reid.fast_batch_collator(samples)
    return batch["images"], [int(Path(path).stem) for path in batch["img_paths"]]


def identity_case(build):
    def loader(root, rank):
        transform = reid.build_transforms(size_train=(32, 16), cj={"prob": 1})
        return build(reid.CommDataset(people(root), transform), collate_fn=as_pair)

    return Case(loader, lambda batch: batch[1], "sampler")


def endless(name, **options):
    return identity_case(partial(reid.build_reid_train_loader, sampler=name, total_batch_size=RANKS * BATCH, **options))


def pk_loader(kind, dataset, **options):
    return kind(dataset, batch_sampler=PKSampler([item[1] for item in dataset.img_items], 2, 2), **options)


# Their epochs do not cover the data in the same way, so they have tests of their own.
REID = {
    "PKSampler": identity_case(partial(pk_loader, fastdl.DataLoader)),
    "PKSampler, torch's loader": identity_case(partial(pk_loader, DataLoader))._replace(sharded_by="batch sampler"),
    "NaiveIdentitySampler": endless("NaiveIdentitySampler", num_instances=2),
    "BalancedIdentitySampler": endless("BalancedIdentitySampler", num_instances=2),
    "TrainingSampler": endless("TrainingSampler"),
    "InferenceSampler": identity_case(
        lambda data, **options: reid.build_reid_test_loader(data, RANKS * BATCH, **options)[0]
    ),
}


def names(*sharded_by):
    return [name for name, case in CASES.items() if case.sharded_by in sharded_by]
