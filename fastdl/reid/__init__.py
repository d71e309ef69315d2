"""Person re-identification, with the data interface of fast-reid 1.3. `fastdl.reid.v2020` has that of August 2020."""

from fastdl.reid import comm, datasets, samplers, transforms
from fastdl.reid.builders import Edition
from fastdl.reid.common import CommDataset, fast_batch_collator, read_image
from fastdl.reid.datasets import DATASET_REGISTRY, MSMT17, DukeMTMC, ImageDataset, Market1501, VeRi
from fastdl.reid.settings import Settings
from fastdl.reid.transforms import build_transforms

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
    if settings["SET_WEIGHT"]:
        raise ValueError("DATALOADER.SET_WEIGHT is for SetReWeightSampler, which fastdl lacks; pass one as sampler")
    return settings["SAMPLER_TRAIN"]


_EDITION = Edition(
    registry=DATASET_REGISTRY,
    dataset=CommDataset,
    build_transforms=build_transforms,
    input_keys=transforms.INPUT,
    loader_keys=dict(SAMPLER_TRAIN="TrainingSampler", NUM_INSTANCE=4, NUM_WORKERS=None, SET_WEIGHT=()),
    sampler_name=_sampler_name,
    samplers=samplers,
    identity_sampler="NaiveIdentitySampler",
    sampler_takes_total=False,
    trainer_expects_gpu=True,
)
build_reid_train_loader = _EDITION.build_reid_train_loader
build_reid_test_loader = _EDITION.build_reid_test_loader
