"""Ultralytics' detection trainer and validator, with their data from fastdl."""

import importlib.util
from collections.abc import Mapping
from typing import Any, ClassVar

from ultralytics.data.utils import check_det_dataset, get_split_fraction
from ultralytics.models.yolo.detect import DetectionTrainer, DetectionValidator
from ultralytics.utils import LOGGER
from ultralytics.utils.torch_utils import unwrap_model

from fastdl.detection.ultralytics.dataset import Dataset
from fastdl.detection.ultralytics.loaders import Loader, build_dataset, build_loader, check_settings, check_task

_LEAST_STRIDE = 32


class Trainer(DetectionTrainer):  # type: ignore[misc]
    """For `YOLO(...).train(trainer=Trainer)`. Ultralytics refuses arguments that it does not know, so a subclass
    gives fastdl's own as `train_options` and `val_options`: keyword arguments of LoadImagesAndLabels, and
    `loader_options`: those of DataLoader.
    """

    train_options: ClassVar[Mapping[str, Any]] = {}
    val_options: ClassVar[Mapping[str, Any]] = {}
    loader_options: ClassVar[Mapping[str, Any]] = {}

    def get_dataset(self) -> dict[str, Any]:
        check_settings(self.args, {}, training=True)
        _require_data(self.args)
        data = super().get_dataset()
        check_settings(self.args, data, training=True)
        if getattr(self.args, "augmentations", None) is None and importlib.util.find_spec("albumentations"):
            LOGGER.info("fastdl: Ultralytics' default Albumentations are not applied; pass augmentations=[...]")
        return data

    def build_dataset(self, img_path: Any, mode: str = "train", batch: int | None = None) -> Dataset:
        training = mode == "train"
        settings = {
            "rect": self.args.rect or not training,
            "stride": max(int(unwrap_model(self.model).stride.max()), _LEAST_STRIDE),
            "fraction": get_split_fraction(self.args.fraction, "train" if training else self.args.split),
        }
        options = self.train_options if training else self.val_options
        return build_dataset(self.args, self.data, img_path, batch or 1, training, **{**settings, **options})

    def get_dataloader(self, dataset_path: Any, batch_size: int = 16, rank: int = -1, mode: str = "train") -> Loader:
        dataset = self.build_dataset(dataset_path, mode, batch_size)
        return build_loader(
            self.args, dataset, rank, mode == "train", self.device.type == "cuda", **self.loader_options
        )

    def resume_training(self, ckpt: Any) -> None:
        super().resume_training(ckpt)
        # On one device, Ultralytics never says which epoch it is.
        self.train_loader.sampler.set_epoch(self.start_epoch)


class Validator(DetectionValidator):  # type: ignore[misc]
    """For `YOLO(...).val(validator=Validator)`. The Trainer's own validations need no such argument."""

    val_options: ClassVar[Mapping[str, Any]] = {}
    loader_options: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        asked = keywords.get("args") or {}
        check_task(dict(asked).get("task") or "detect")  # the base class would overwrite it
        super().__init__(*arguments, **keywords)

    def __call__(self, trainer: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if trainer is None:
            _require_data(self.args)
        return super().__call__(trainer, *arguments, **keywords)

    def build_dataset(self, img_path: Any, mode: str = "val", batch: int | None = None) -> Dataset:
        fraction = get_split_fraction(self.args.fraction, self.args.split)
        settings = {"rect": self.args.rect, "stride": self.stride, "fraction": fraction}
        return build_dataset(self.args, self.data, img_path, batch or 1, False, **{**settings, **self.val_options})

    def get_dataloader(self, dataset_path: Any, batch_size: int) -> Loader:
        dataset = self.build_dataset(dataset_path, batch=batch_size)
        return build_loader(self.args, dataset, -1, False, self.device.type == "cuda", **self.loader_options)


def _require_data(args: Any) -> None:
    """Where images are missing, Ultralytics would run the data.yaml's `download`, which may be any program."""
    source = str(args.data).lower()
    if source.endswith(".ndjson") or ("://" in source and not source.endswith((".yaml", ".yml"))):
        return  # Ultralytics writes their data.yaml itself
    try:
        check_det_dataset(args.data, autodownload=False, split=args.split)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error}\nfastdl never runs a data.yaml's `download`; fetch the data first") from None
