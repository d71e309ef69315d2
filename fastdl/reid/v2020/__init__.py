"""`fastdl.reid` with the interface that fast-reid had in August 2020."""

from fastdl.reid import comm
from fastdl.reid.builders import Edition
from fastdl.reid.common import fast_batch_collator, read_image
from fastdl.reid.settings import Settings
from fastdl.reid.v2020 import datasets, samplers, transforms
from fastdl.reid.v2020.common import CommDataset
from fastdl.reid.v2020.datasets import DATASET_REGISTRY, MSMT17, DukeMTMC, ImageDataset, Market1501, VeRi
from fastdl.reid.v2020.transforms import build_transforms

__all__ = [
    "DATASET_REGISTRY",
    "MSMT17",
    "CommDataset",
    "DukeMTMC",
    "ImageDataset",
    "Market1501",
    "VeRi",
    "build_reid_test_loader",
    "build_reid_train_loader",
    "build_transforms",
    "comm",
    "datasets",
    "fast_batch_collator",
    "read_image",
    "samplers",
    "transforms",
]


def _sampler_name(settings: Settings) -> str:
    if not settings.flag("PK_SAMPLER"):
        return "TrainingSampler"
    return "NaiveIdentitySampler" if settings.flag("NAIVE_WAY") else "BalancedIdentitySampler"


_EDITION = Edition(
    registry=DATASET_REGISTRY,
    dataset=CommDataset,
    build_transforms=build_transforms,
    input_keys=transforms.INPUT,
    loader_keys=dict(PK_SAMPLER=True, NAIVE_WAY=False, NUM_INSTANCE=4, NUM_WORKERS=None),
    sampler_name=_sampler_name,
    samplers=samplers,
    identity_sampler="BalancedIdentitySampler",
    sampler_takes_total=True,
)
build_reid_train_loader = _EDITION.build_reid_train_loader
build_reid_test_loader = _EDITION.build_reid_test_loader
