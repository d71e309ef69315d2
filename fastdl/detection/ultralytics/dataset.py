"""The detection data set with Ultralytics' augmentation, and its dicts for labels, samples and batches."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastdl.detection import batches
from fastdl.detection.dataset import LoadImagesAndLabels
from fastdl.detection.geometry import fitted_size
from fastdl.detection.hyp import as_mapping
from fastdl.detection.profiles import ULTRALYTICS

Record = dict[str, Any]


def collate(samples: Sequence[Record]) -> Record:
    batch: Record = {key: tuple(sample[key] for sample in samples) for key in samples[0]}
    counts = [len(classes) for classes in batch["cls"]]
    return batch | {
        "img": batches.stacked(samples, batch["img"]),
        "cls": torch.cat(batch["cls"]),
        "bboxes": torch.cat(batch["bboxes"]),
        "batch_idx": torch.from_numpy(np.repeat(np.arange(len(samples), dtype=np.float32), counts)),
    }


class _Rows(Sequence[NDArray[np.float32]]):
    """Label dicts as rows of class and box. They are read late, since a user may have edited them."""

    def __init__(self, labels: list[Record]) -> None:
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Any:
        return np.column_stack([self.labels[index]["cls"], self.labels[index]["bboxes"]])


class Dataset(LoadImagesAndLabels):
    """Takes the arguments of LoadImagesAndLabels. Items are dicts, as those of Ultralytics' YOLODataset."""

    _profile = ULTRALYTICS

    collate_fn = staticmethod(collate)  # type: ignore[assignment]

    @functools.cached_property
    def labels(self) -> list[Record]:  # type: ignore[override]
        return [
            {
                "im_file": image,
                "shape": (height, width),
                "cls": rows[:, :1],
                "bboxes": rows[:, 1:],
                "segments": polygons,
                "keypoints": None,
                "normalized": True,
                "bbox_format": "xywh",
            }
            for image, (width, height), rows, polygons in zip(
                self._scanned, self.shapes.tolist(), self._boxes, self.segments, strict=True
            )
        ]

    def close_mosaic(self, hyp: Any = None) -> None:
        super().close_mosaic(hyp)
        self.hyp = without_transforms(self.hyp)

    def _current_labels(self) -> Sequence[NDArray[np.float32]]:
        return _Rows(self.labels)

    def _sample_maker(self, layout: batches.Layout, images: list[int]) -> batches.SampleMaker:
        make_tuples, sizes = super()._sample_maker(layout, images), np.asarray(self.shapes)[images].tolist()
        return lambda rendered: list(map(self._record, make_tuples(rendered), sizes))

    def _record(self, sample: batches.Sample, size: list[int]) -> Record:
        (image, targets, path, shapes), (width, height) = sample, size
        ratio_pad: Any
        if self.augment or shapes is None:
            new_width, new_height = fitted_size(width, height, self.img_size, True)
            ratio_pad = new_height / height, new_width / width
        else:
            gains, (left, top) = shapes[1]
            ratio_pad = gains, (int(left), int(top))
        return {
            "img": image,
            "cls": targets[:, 1:2],
            "bboxes": targets[:, 2:],
            "batch_idx": targets[:, 0],
            "im_file": path,
            "ori_shape": (height, width),
            "resized_shape": tuple(image.shape[1:]),
            "ratio_pad": ratio_pad,
        }


def without_transforms(hyp: Any) -> Record:
    """Ultralytics keeps a user's Albumentations among its settings; here they are the data set's `transform`."""
    return {key: value for key, value in as_mapping(hyp).items() if key != "augmentations"}
