"""Images sorted into a folder for each class."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from fastdl.images.cache import CacheChoice, cache_for, cache_notes
from fastdl.images.folder_batch import FolderBatch
from fastdl.images.listing import is_folder, is_litter, leads_back, walk
from fastdl.images.program import program_for
from fastdl.images.sources import in_eight_bits
from fastdl.images.stock import is_stock_function
from fastdl.loader.native import NativeDataset

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str | os.PathLike[str]) -> Image.Image:
    with Image.open(path) as image:
        return in_eight_bits(image).convert("RGB")


def reads_with_pillow(folder: Any) -> bool:
    """Whether its loader is fastdl's or torchvision's own, with Pillow behind it."""
    loader = folder.loader
    if not is_stock_function(loader) or loader.__name__ not in ("default_loader", "pil_loader"):
        return False
    # Importing Ultralytics wraps `open`, only to add HEIF when Pillow cannot identify a file.
    opens = is_stock_function(Image.open, ("PIL.", "ultralytics.utils.patches"))
    converts = is_stock_function(Image.Image.convert, ("PIL.",))
    return opens and converts and is_stock_function(loader.__globals__.get("pil_loader", loader))


def engine_helps(folder: Any) -> bool:
    return reads_with_pillow(folder) and program_for(folder.transform).taken > 0


class ImageFolder(NativeDataset[tuple[Any, Any]]):
    """torchvision's ImageFolder, with the same arguments, attributes and order.

    Any leading transforms that fastdl knows, its own or torchvision's, run natively under any loader.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        cache: CacheChoice = None,
    ) -> None:
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.cache = cache_for(cache, os.path.abspath(self.root))
        self.transform = transform
        self.target_transform = target_transform
        self.loader = loader
        self.extensions = None if is_valid_file else IMG_EXTENSIONS
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.imgs = self.make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=self.extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: str | os.PathLike[str]) -> tuple[list[str], dict[str, int]]:
        with os.scandir(directory) as entries:
            folders = [entry for entry in entries if is_folder(entry) and not is_litter(entry.name)]
        root = os.path.realpath(directory)
        classes = sorted(entry.name for entry in folders if not leads_back(entry.path, [root]))
        if not classes:
            raise FileNotFoundError(f"{directory} has no folders; expected one for each class, as in cat/1.jpg")
        return classes, {name: number for number, name in enumerate(classes)}

    @staticmethod
    def make_dataset(
        directory: str | os.PathLike[str],
        class_to_idx: dict[str, int],
        extensions: tuple[str, ...] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        suffixes = extensions or IMG_EXTENSIONS
        wanted = is_valid_file or (lambda path: path.lower().endswith(suffixes))
        samples: list[tuple[str, int]] = []
        empty = []
        root = os.path.realpath(os.path.expanduser(directory))
        for name, target in sorted(class_to_idx.items()):
            before, top = len(samples), os.path.join(os.path.expanduser(directory), name)
            for folder, files in sorted(walk(top, (root,)) if os.path.isdir(top) else ()):
                prefix = os.path.join(folder, "")
                samples += [(path, target) for file in sorted(files) if wanted(path := prefix + file)]
            empty += [name] * (len(samples) == before)
        if empty and not allow_empty:
            kinds = "file that is_valid_file accepts" if is_valid_file else f"image ({' '.join(suffixes)})"
            raise FileNotFoundError(f"{directory} has no {kinds} for {', '.join(empty)}; allow_empty=True permits that")
        return samples

    @property
    def transforms(self) -> Callable[[Any, Any], tuple[Any, Any]]:
        """Both transforms, as one function of an image and its target."""
        return vars(self).get("transforms", self._transformed)

    @transforms.setter
    def transforms(self, value: Callable[[Any, Any], tuple[Any, Any]]) -> None:
        vars(self)["transforms"] = value  # as in torchvision, loading an item does not use it

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if engine_helps(self):
            return super().__getitem__(index)
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)

    def _plan(self, indices: Sequence[int], key: int, position: int, among: Sequence[int] | None = None) -> FolderBatch:
        return FolderBatch(self, indices, key, position)

    def _notes(self) -> list[str]:
        return cache_notes(self)

    def _is_stock(self) -> bool:
        return has_stock_items(self) and reads_with_pillow(self) and not program_for(self.transform).rest


def has_stock_items(folder: Any) -> bool:
    methods = (getattr(folder, name, None) for name in ("__getitem__", "__getitems__"))
    return all(method is None or is_stock_function(method) for method in methods)
