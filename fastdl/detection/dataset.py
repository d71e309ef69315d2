"""YOLO's data set of images and boxes."""

import functools
import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastdl import _core
from fastdl._arguments import checked, positive
from fastdl._keys import call_key
from fastdl.detection import batches
from fastdl.detection.catalogue import Catalogue, collect
from fastdl.detection.classes import Classes, keep_classes
from fastdl.detection.files import Location, locations, log
from fastdl.detection.geometry import Warp
from fastdl.detection.hyp import as_mapping, augmentation_values, warn_of_misspellings
from fastdl.detection.labels import Segments
from fastdl.detection.planner import MOSAIC, Settings, add_fitted
from fastdl.detection.profiles import YOLOV5, Profile
from fastdl.detection.rect import batch_shapes, order_by_aspect
from fastdl.detection.scan import label_files
from fastdl.detection.transform import Transform, as_transform
from fastdl.images.batch import PlannedImages
from fastdl.images.cache import CacheChoice, cache_for, cache_notes, cache_of
from fastdl.images.matrices import IDENTITY
from fastdl.images.plan import Plan, add_view, lay_tile
from fastdl.images.render import render_array
from fastdl.loader.native import NativeDataset, Picked

Pixels = NDArray[np.uint8]
Size = tuple[int, int]

MAX_IMG_SIZE = 8192


def _alias(name: str) -> Any:
    return property(operator.attrgetter(name), lambda self, value: setattr(self, name, value))


class LoadImagesAndLabels(NativeDataset[batches.Sample]):
    """Items are (RGB uint8 CHW image, float32 (boxes, 6) targets, path, shapes), as in YOLOv5.

    Its attributes are read afresh for each batch, so a trainer may change them between epochs.

    `path` may also be a data.yaml, from which `split` chooses, or COCO JSON with its images in `image_folder`.
    `classes` keeps the objects of those numbers or `names`. `fraction` keeps that share, or count, of the first
    images. `transform` is a function of (RGB image, labels) or an Albumentations transform, and runs last.
    """

    _profile: ClassVar[Profile] = YOLOV5

    img_files = _alias("im_files")
    num_files = _alias("n")
    ims = _alias("imgs")
    im_hw0 = _alias("img_hw0")
    im_hw = _alias("img_hw")

    collate_fn = staticmethod(batches.collate)

    def __init__(
        self,
        path: Location | Iterable[Location],
        img_size: int = 640,
        batch_size: int = 16,
        augment: bool = False,
        hyp: Any = None,
        rect: bool = False,
        image_weights: bool = False,
        cache_images: CacheChoice = False,
        single_cls: bool = False,
        stride: int = 32,
        pad: float = 0.0,
        min_items: int = 0,
        prefix: str = "",
        *,
        split: str | None = None,
        image_folder: Location | None = None,
        names: Iterable[str] | None = None,
        classes: Classes | None = None,
        fraction: float = 1.0,
        transform: Any = None,
        mosaic_partners: str = "dataset",
    ) -> None:
        self.path = path
        self.transform = transform
        self.albumentations: Any = None
        self.img_size = positive("img_size", img_size, MAX_IMG_SIZE)
        self.batch_size = positive("batch_size", batch_size)
        self.augment = augment
        self.hyp = hyp
        self.image_weights = image_weights
        self.rect = bool(rect) and not image_weights
        self.cache_images = cache_images
        # YOLOv4's trainers pass their whole `opt` in this place.
        self.single_cls = single_cls = getattr(single_cls, "single_cls", single_cls)
        self.stride = positive("stride", stride, MAX_IMG_SIZE)
        self.pad = checked("pad", pad, 64)
        self.mosaic = bool(augment) and not self.rect
        self.mosaic_partners = mosaic_partners
        self.mosaic_border = [-self.img_size // 2, -self.img_size // 2]
        if single_cls not in (True, False, None):
            raise TypeError(f"single_cls must be True or False, or an object with that attribute, not {single_cls!r}")
        self._settings()  # a bad hyp or transform is refused before a long scan
        self._transforms()
        if augment:
            warn_of_misspellings(hyp)
        places = locations(path)
        self.cache = cache_for(cache_images, (list(map(os.path.abspath, places)), split, self.img_size, bool(augment)))
        catalogue = collect(
            places,
            self._profile,
            prefix,
            split=split,
            default_split="train" if augment else "val",
            image_folder=image_folder,
            names=names,
            fraction=fraction,
            single_cls=bool(single_cls),
        )
        self._index(catalogue, places, classes, min_items, prefix)

    def _index(
        self, catalogue: Catalogue, places: list[str], classes: Classes | None, min_items: int, prefix: str
    ) -> None:
        images, found = catalogue.images, catalogue.scan
        self.problems = list(map(str, found.problems))
        self.names, self.category_ids, self.image_ids = catalogue.names, catalogue.category_ids, catalogue.image_ids
        if not images:
            raise ValueError(f"no usable image in {', '.join(places)}; the first is {found.problems[0]}")
        where = f"no labels in {', '.join(places)}"
        if classes is not None:
            found.boxes, found.polygons = keep_classes(found.boxes, found.polygons, classes, self.names)
            where += f" with classes={classes!r}"
        if not len(found.boxes.data):
            if self.image_ids is None:
                where += f"; those of {images[0]} would be {label_files(images[:1])[0][0]}"
            if self.augment:
                raise ValueError(f"cannot train with {where}" + "".join(f". Left out {p}" for p in self.problems[:1]))
            log.warning("%s%s", prefix, where)

        order = np.flatnonzero(found.boxes.lengths >= min_items)
        if not len(order):
            raise ValueError(f"no image in {', '.join(places)} has min_items={min_items} labels")
        if self.rect:
            order = order[order_by_aspect(found.pairs["size"][order])]
        if (kept := found.take(order)) is not found:
            images, found = [images[i] for i in order], kept
        if self.single_cls:
            found.boxes.data[:, 0] = 0

        self.im_files = self._scanned = images
        self._boxes = found.boxes
        self.segments: Sequence[Sequence[NDArray[np.float32]]] = Segments(found.polygons)
        self.shapes = found.pairs["size"].astype(np.int64)
        self.n = len(images)
        self.batch = np.arange(self.n) // self.batch_size
        self.batch_shapes = (
            batch_shapes(self.shapes, self.batch_size, self.img_size, self.stride, self.pad) if self.rect else None
        )
        self.imgs: list[Pixels | None] = [None] * self.n

    @functools.cached_property
    def labels(self) -> list[NDArray[np.float32]]:
        """Each image's rows of class, cx, cy, w, h. Listed on first use: an array object outweighs its rows."""
        return list(self._boxes)

    def _current_labels(self) -> Sequence[NDArray[np.float32]]:
        return self.__dict__.get("labels", self._boxes) if type(self).labels is _STOCK_LABELS else self.labels

    @functools.cached_property
    def label_files(self) -> list[str]:
        return label_files(self._scanned)[0]

    @functools.cached_property
    def img_hw0(self) -> list[Size | None]:
        return [None] * len(self._scanned)

    @functools.cached_property
    def img_hw(self) -> list[Size | None]:
        return [None] * len(self._scanned)

    @property
    def indices(self) -> Sequence[int]:
        """Item i is image indices[i]."""
        return self.__dict__.get("indices", range(len(self.im_files)))

    @indices.setter
    def indices(self, chosen: Sequence[int]) -> None:
        self.__dict__["indices"] = chosen

    def __len__(self) -> int:
        return len(self.indices)

    def load_image(self, index: int) -> tuple[Pixels, Size, Size]:
        """The BGR image with its longer side at `img_size`, its original (height, width), and its new one."""
        self._require_patches()
        width, height = map(int, self.shapes[index])
        if (held := self.imgs[index] if index < len(self.imgs) else None) is not None:
            return held, self.img_hw0[index] or (height, width), held.shape[:2]
        plan = Plan.blank(1, sources=1, stages=2, tiles=2)
        image = add_fitted(plan, 0, 0, width, height, self._settings(), self._profile.rules)
        add_view(plan, 0, image.width, image.height, IDENTITY, _core.BILINEAR, 0)
        lay_tile(plan, 0, image, 0, 0, image.width, image.height)
        pixels = render_array(plan, [self.im_files[index]], _core.CHANNELS_LAST_BGR, cache_of(self))
        return pixels, (height, width), (image.height, image.width)

    def load_mosaic(self, index: int) -> tuple[Pixels, NDArray[np.float32]]:
        """A BGR mosaic after its random affine, and rows of class and pixel corners."""
        self._require_patches()
        settings = self._settings(augment=True)
        settings = settings._replace(mosaic=1.0, mixup=0.0, hsv_h=0.0, hsv_s=0.0, hsv_v=0.0, fliplr=0.0, flipud=0.0)
        rules = self._profile.rules._replace(edge_margin=0.0)
        plan, inputs, pieces, _ = batches.lay_out(
            self, [index], self._partners(self._among()), call_key(), 0, settings, rules, MOSAIC
        )
        pixels = render_array(plan, inputs, _core.CHANNELS_LAST_BGR, cache_of(self))
        return pixels, pieces.rows[pieces.keep].astype(np.float32)

    def close_mosaic(self, hyp: Any = None) -> None:
        """Turns off everything that mixes images, from the next epoch or `loader.reset()`. `hyp` is not changed."""
        self.mosaic = False
        self.hyp = {
            **as_mapping(self.hyp if hyp is None else hyp),
            "mosaic": 0,
            "mixup": 0,
            "cutmix": 0,
            "copy_paste": 0,
        }

    def _settings(self, augment: bool = False) -> Settings:
        side = positive("img_size", self.img_size, MAX_IMG_SIZE)
        if self.mosaic_partners not in ("dataset", "batch"):
            raise ValueError(f"mosaic_partners must be 'dataset' or 'batch', not {self.mosaic_partners!r}")
        if not (augment or self.augment):
            return Settings(side, False, 0.0, side, side, 0.0, Warp(0.0, 0.0, 0.0, 0.0, 0.0), 0.0, 0.0, 0.0, 0.0, 0.0)
        values = augmentation_values(self.hyp, self._profile)
        # For an odd size, the stock border alone would leave a mosaic one pixel short.
        height, width = (side if border == -side // 2 else 2 * (side + int(border)) for border in self.mosaic_border)
        if not 0 < min(height, width) <= max(height, width) <= 2 * MAX_IMG_SIZE:
            raise ValueError(f"mosaic_border={self.mosaic_border} gives a mosaic of {width}x{height}")
        warp = Warp(*(values.pop(name) for name in Warp._fields))
        values["mosaic"] *= bool(self.mosaic)
        return Settings(img_size=side, augment=True, mosaic_width=width, mosaic_height=height, warp=warp, **values)

    def _plan(
        self, indices: Sequence[int], key: int, position: int, among: Sequence[int] | None = None
    ) -> PlannedImages:
        self._require_patches()
        order = self.indices
        if len(self._current_labels()) != len(self.im_files) or len(self.shapes) != len(self.im_files):
            raise ValueError("the data set's im_files, labels and shapes must be changed together")
        if self.rect and len(self.batch) != len(self.im_files):
            raise ValueError("with rect=True, the data set's batch and batch_shapes must be changed with its im_files")
        try:
            images = [operator.index(order[index]) for index in indices]
        except IndexError:
            raise IndexError(f"the data set has {len(order)} items, but was asked for {list(indices)}") from None
        scene = batches.mosaic_scene(self)
        # A batch too small to fill a mosaic with different images draws from the data set.
        pool = None if self.mosaic_partners == "batch" and len(images) >= 4 else self._partners(among)
        layout = batches.lay_out(self, images, pool, key, position, self._settings(), self._profile.rules, scene)
        return PlannedImages(layout.plan, layout.inputs, self._sample_maker(layout, images), cache_of(self))

    def _sample_maker(self, layout: batches.Layout, images: list[int]) -> batches.SampleMaker:
        paths = [self.im_files[image] for image in images]
        return functools.partial(batches.make_samples, layout, paths, self._transforms())

    def _transforms(self) -> list[Transform]:
        chain = []
        if self.augment and self.albumentations is not None:
            chain.append(as_transform(self.albumentations, "dataset.albumentations", bgr=True))
        if self.transform is not None:
            chain.append(as_transform(self.transform, "transform"))
        return chain

    def _partners(self, among: Sequence[int] | None = None) -> Sequence[int]:
        if among is not None:
            return Picked(self.indices, among)
        return self.indices if self._profile.partners_follow_indices else range(len(self.im_files))

    def _method(self, name: str) -> Any:
        return getattr(self, name)

    def _overrides(self, name: str) -> bool:
        """True for a subclass's method, one set on the instance, or one patched into this class."""
        return getattr(self._method(name), "__func__", None) is not _STOCK[name]

    def _for_children(self) -> dict[str, Any]:
        return super()._for_children() | {"_parents_overrides": list(filter(self._overrides, _STOCK))}

    def _require_patches(self) -> None:
        """A process that is not forked imports its classes afresh, and pickles a bound method by its name."""
        for name in vars(self).get("_parents_overrides", ()):
            if not self._overrides(name):
                raise RuntimeError(
                    f"the data set's {name} was patched in the main process, but not in this one. Use a subclass, "
                    "patch at the top level of a module, or first call multiprocessing.set_start_method('fork')"
                )

    def _notes(self) -> list[str]:
        return cache_notes(self)

    def _is_stock(self) -> bool:
        has_transform = self.transform is not None or (self.augment and self.albumentations is not None)
        return not has_transform and self._loads_whole_batches()

    def _loads_whole_batches(self) -> bool:
        return not any(map(self._overrides, _STOCK))

    def _group_size(self) -> int:
        return self.batch_size if self.rect else 1


_STOCK_LABELS = LoadImagesAndLabels.labels
_STOCK = {
    name: getattr(LoadImagesAndLabels, name) for name in ("__getitem__", "__getitems__", "load_image", "load_mosaic")
}
