"""fast-reid's two loader builders, for any edition of its interface."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from fastdl._arguments import positive
from fastdl._keys import derive_key
from fastdl.images.cache import CacheChoice
from fastdl.loader import DataLoader
from fastdl.loader.native import native_base
from fastdl.reid import comm
from fastdl.reid.common import CommDataset, fast_batch_collator
from fastdl.reid.registry import Registry
from fastdl.reid.settings import Settings, is_config, lookup
from fastdl.reid.splits import ImageDataset, Item
from fastdl.samplers import InferenceSampler, PKSampler, TrainingSampler
from fastdl.samplers.identities import GroupSampler

_DATASETS = {"NAMES": ("Market1501",), "TESTS": ("Market1501",), "COMBINEALL": False}
_SAMPLERS = "TrainingSampler", "NaiveIdentitySampler", "BalancedIdentitySampler"
_BATCH_SIZE = 64
_LOADER_KEYWORDS = inspect.signature(DataLoader.__init__).parameters.keys() - {
    *("self", "dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last")
}


@dataclass(frozen=True)
class Edition:
    """What differs between the interfaces."""

    registry: Registry
    dataset: type[CommDataset]
    build_transforms: Callable[..., Any]
    input_keys: Mapping[str, Any]
    loader_keys: Mapping[str, Any]  # DATALOADER's, with their defaults
    sampler_name: Callable[[Settings], str]
    samplers: ModuleType
    identity_sampler: str  # for a call that has `num_instances` and no config
    sampler_takes_total: bool
    trainer_expects_gpu: bool = False  # it never moves a batch itself

    def build_reid_train_loader(
        self,
        cfg: Any = None,
        *,
        train_set: Any = None,
        names: str | Sequence[str] | None = None,
        root: str | os.PathLike[str] | None = None,
        transforms: Callable[[Any], Any] | None = None,
        sampler: Any = None,
        total_batch_size: int | None = None,
        num_instances: int | None = None,
        cache: CacheChoice = None,
        **keywords: Any,
    ) -> DataLoader[Any]:
        """An endless loader, from a config, from a data set in its place, or from keywords, which override a config.

        `sampler` is one, or the name of one. `total_batch_size` is for all ranks together. Other keywords go to
        `build_transforms`, to `fastdl.DataLoader` or to the data set classes, by their names.
        """
        cfg, train_set = _config_or_data(cfg, train_set, "train_set")
        loader_options, input_options, options = self._sorted(cfg, train_set, keywords)
        if train_set is None:
            datasets = Settings(cfg, "DATASETS", _DATASETS)
            options.setdefault("combineall", datasets.flag("COMBINEALL"))
            train_set = self._merged(datasets["NAMES"] if names is None else names, root, options)
        else:
            options["combineall"] = options.get("combineall") or None  # fast-reid's trainer always passes it
            _refuse_unused("train_set", names=names, root=root, **options)
            train_set = train_set.train if isinstance(train_set, ImageDataset) else train_set
        train_set = self._loadable(train_set, cfg, transforms, input_options, cache, is_train=True)

        if total_batch_size is None and isinstance(sampler, GroupSampler):
            total_batch_size = sampler.p * sampler.k * comm.get_world_size()
        size = _rank_share(cfg, "SOLVER", "total_batch_size", total_batch_size)
        if sampler is None or isinstance(sampler, str):
            sampler = self._sampler(cfg, sampler, train_set, size, num_instances, loader_options.get("seed"))
            sampler._sized_for = comm.get_world_size()
        else:
            _refuse_unused("sampler", num_instances=num_instances)
        if isinstance(sampler, GroupSampler) and sampler.p * sampler.k != size:
            raise ValueError(f"the sampler makes batches of {sampler.p * sampler.k} for a rank, but they are {size}")
        if isinstance(sampler, PKSampler):
            return _loader(cfg, train_set, loader_options, batch_sampler=sampler)
        return _loader(cfg, train_set, loader_options, batch_size=size, sampler=sampler, drop_last=True)

    def build_reid_test_loader(self, cfg: Any = None, *positional: Any, **keywords: Any) -> tuple[DataLoader[Any], int]:
        """A loader over query and then gallery, and the number of queries.

        The forms are `(cfg, dataset_name)`, `(test_set, test_batch_size, num_query, num_workers)`, and keywords alone.
        Those include `root`, `transforms` and `cache`. Others go where `build_reid_train_loader` sends them.
        """
        if isinstance(cfg, str):
            cfg, positional = None, (cfg, *positional)
        from_data = cfg is not None and not is_config(cfg)
        order = ("test_batch_size", "num_query", "num_workers") if from_data else ("dataset_name",)
        if len(positional) > len(order):
            raise TypeError(f"build_reid_test_loader takes only {', '.join(order)} after its first argument")
        return self._test_loader(cfg, **dict(zip(order, positional, strict=False)), **keywords)

    def _test_loader(
        self,
        cfg: Any,
        test_set: Any = None,
        dataset_name: str | None = None,
        root: str | os.PathLike[str] | None = None,
        transforms: Callable[[Any], Any] | None = None,
        test_batch_size: int | None = None,
        num_query: int | None = None,
        cache: CacheChoice = None,
        **keywords: Any,
    ) -> tuple[DataLoader[Any], int]:
        cfg, test_set = _config_or_data(cfg, test_set, "test_set")
        loader_options, input_options, options = self._sorted(cfg, test_set, keywords)
        if loader_options.get("on_error") == "skip":
            raise ValueError("on_error='skip' would move gallery images among the first num_query; use 'replace'")
        if test_set is not None:
            _refuse_unused("test_set", dataset_name=dataset_name, root=root, **options)
        elif dataset_name is None:
            raise TypeError("build_reid_test_loader needs a dataset_name or a test_set")
        else:
            Settings(cfg, "DATASETS", _DATASETS)  # refuses what it does not know
            (test_set,) = self._opened([dataset_name], root, options, "show_test")
        if hasattr(test_set, "query") and hasattr(test_set, "gallery"):
            _refuse_unused("a data set that lists its queries", num_query=num_query)
            test_set, num_query = [*test_set.query, *test_set.gallery], len(test_set.query)
        test_set = self._loadable(test_set, cfg, transforms, input_options, cache, is_train=False)
        if (num_query := num_query or 0) not in range(len(test_set) + 1):
            raise ValueError(f"num_query must be from 0 to the {len(test_set)} images of test_set, not {num_query!r}")
        size = _rank_share(cfg, "TEST", "test_batch_size", test_batch_size)
        return _loader(
            cfg, test_set, loader_options, batch_size=size, sampler=InferenceSampler(len(test_set))
        ), num_query

    def _sorted(self, cfg: Any, data: Any, keywords: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """For the loader, for the transforms, and for the data set classes."""
        for_loader = {name: keywords.pop(name) for name in list(keywords) if name in _LOADER_KEYWORDS}
        is_fastreids_form = cfg is not None or isinstance(data, torch.utils.data.Dataset)
        on_gpu = torch.cuda.is_available() and str(lookup(cfg, "MODEL", "DEVICE", "cuda")).startswith("cuda")
        if self.trainer_expects_gpu and is_fastreids_form and on_gpu:
            for_loader.setdefault("device", "cuda")
        for_input = {name: keywords.pop(name) for name in list(keywords) if name.upper() in self.input_keys}
        return for_loader, for_input, keywords

    def _opened(self, names: Sequence[str], root: Any, options: dict[str, Any], show: str) -> list[Any]:
        classes = [self.registry.get(name) for name in names]
        # Data set classes pass on what they do not know, so a misspelt keyword would be lost.
        makers = [base for kind in classes for base in getattr(kind, "__mro__", [kind, object])[:-1]]
        known = {name for maker in (*makers, ImageDataset) for name in inspect.signature(maker).parameters}
        if unknown := sorted(options.keys() - (known - {"transform"})):
            raise TypeError(f"neither the loader, the transforms nor {', '.join(names)} takes {', '.join(unknown)}")
        root = os.environ.get("FASTREID_DATASETS", "datasets") if root is None else os.fspath(root)
        datasets = [kind(root=root, **options) for kind in classes]
        for dataset in datasets:
            if comm.is_main_process() and getattr(dataset, "verbose", True):
                getattr(dataset, show)()
        return datasets

    def _merged(self, names: str | Sequence[str], root: Any, options: dict[str, Any]) -> list[Item]:
        names = [names] if isinstance(names, str) else list(names)
        items: list[Item] = []
        seen: set[Any] = set()
        for name, dataset in zip(names, self._opened(names, root, options, "show_train"), strict=True):
            pids = {item[1] for item in dataset.train}
            if common := pids & seen:
                warnings.warn(
                    f"{name} shares {len(common)} pids with the data sets before it, so they count as the same "
                    "identities. If they are not, give its pids a prefix",
                    stacklevel=3,
                )
            items += dataset.train
            seen |= pids
        return items

    def _loadable(
        self, data: Any, cfg: Any, transforms: Any, input_options: dict[str, Any], cache: CacheChoice, is_train: bool
    ) -> Any:
        """A list of items becomes a data set. Anything else is one already."""
        if not len(data):
            raise ValueError(f"there are no {'training' if is_train else 'test'} images")
        if not isinstance(data, list | tuple):
            _refuse_unused(
                "a data set, which has its own transform and cache", transforms=transforms, cache=cache, **input_options
            )
            return data
        if transforms is None:
            transforms = self.build_transforms(cfg, is_train, **input_options)
        else:
            _refuse_unused("transforms", **input_options)
        return self.dataset(data, transforms, relabel=is_train, cache=cache)

    def _sampler(self, cfg: Any, name: str | None, train_set: Any, size: int, k: int | None, seed: int | None) -> Any:
        settings = Settings(cfg, "DATALOADER", self.loader_keys)
        if name is None:
            name = self.identity_sampler if cfg is None and k is not None else self.sampler_name(settings)
        if name not in _SAMPLERS:
            raise ValueError(f"sampler, or DATALOADER.SAMPLER_TRAIN, must be one of {_SAMPLERS}, not {name!r}")
        if name == "TrainingSampler":
            _refuse_unused(name, num_instances=k)
            return TrainingSampler(len(train_set), seed=seed)
        if not hasattr(train_set, "img_items"):
            raise TypeError(f"{name} needs a train_set with img_items; pass a sampler for {type(train_set).__name__}")
        k = positive("DATALOADER.NUM_INSTANCE", settings["NUM_INSTANCE"]) if k is None else k
        size *= comm.get_world_size() if self.sampler_takes_total else 1
        return getattr(self.samplers, name)(train_set.img_items, size, k, seed)


def _config_or_data(first: Any, data: Any, name: str) -> tuple[Any, Any]:
    if first is None or is_config(first):
        return first, data
    if data is not None or isinstance(first, str | os.PathLike) or not hasattr(first, "__len__"):
        raise TypeError(f"the first argument must be a config, or the only {name}, not {first!r:.80}")
    return None, first


def _refuse_unused(reason: str, **arguments: Any) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise TypeError(f"{', '.join(given)} cannot be used with {reason}")


def _rank_share(cfg: Any, section: str, name: str, total: int | None) -> int:
    if total is None:
        name, total = f"{section}.IMS_PER_BATCH", lookup(cfg, section, "IMS_PER_BATCH", _BATCH_SIZE)
    size, rest = divmod(positive(name, total), ranks := comm.get_world_size())
    # A test's result does not depend on its batches.
    if not size or (rest and section != "TEST"):
        raise ValueError(f"{name}={total} is not divisible by the {ranks} ranks")
    return size


def _loader(cfg: Any, dataset: Any, options: dict[str, Any], **batching: Any) -> DataLoader[Any]:
    options = {
        "collate_fn": fast_batch_collator,
        "num_workers": lookup(cfg, "DATALOADER", "NUM_WORKERS", None),
        **options,
    }
    if options.get("seed") is not None:
        # Transforms that run in worker processes are seeded from this.
        key = derive_key("workers", options["seed"], comm.get_rank())
        options.setdefault("generator", torch.Generator().manual_seed(key))
        if native_base(dataset) is None:
            del options["seed"]
    return DataLoader(dataset, **batching, **options)
