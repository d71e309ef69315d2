"""Lets the engine load an image folder that is not fastdl's own, or several together."""

import copy
from collections.abc import Sequence
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from fastdl.images.folder import ImageFolder, engine_helps, has_stock_items, reads_with_pillow
from fastdl.images.folder_batch import FolderBatch, leaves
from fastdl.images.program import program_for
from fastdl.images.stock import name_of
from fastdl.loader.native import NativeDataset, StandIn


class Adopted(StandIn, NativeDataset[Any]):
    """A native data set with the items of a user's image folders."""

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        if len(indices) and all(has_stock_items(folder) and engine_helps(folder) for folder in leaves(self._source)):
            return self._load(indices)
        return [self._source[index] for index in indices]

    def _plan(self, indices: Sequence[int], key: int, position: int, among: Sequence[int] | None = None) -> FolderBatch:
        return FolderBatch(self._source, indices, key, position)

    def _is_stock(self) -> bool:
        return not obstacles(self._source)


def obstacles(dataset: Any) -> list[str]:
    """Why image folders cannot run wholly on threads, and what would change that."""
    folders = list(leaves(dataset))
    found = [sentence for folder in folders if (sentence := _obstacle(folder))]
    if not found and len({program_for(folder.transform).form for folder in folders}) > 1:
        return ["The joined folders give images of different types; end their transforms alike."]
    return list(dict.fromkeys(found))


def _obstacle(folder: Any) -> str | None:
    name = type(folder).__name__
    if not has_stock_items(folder):
        return f"{name} overrides how an item is loaded, so that code runs as written."
    if not reads_with_pillow(folder):
        return f"{name} has a loader of its own, or Pillow is patched, so that runs as written. The default is native."
    program = program_for(folder.transform)
    if not program.rest:
        return None
    first, total = name_of(program.rest[0]), program.taken + len(program.rest)
    return (
        f"{program.taken} of {total} transforms run natively. From {first} on, "
        f"they run as written, because {program.why_not}. Move it later, or apply it to the batch."
    )


def with_native_prefixes(dataset: Any) -> Any:
    """The same items, with the engine running whichever leading transforms it can."""
    if type(dataset) in (Subset, ConcatDataset):
        twin = copy.copy(dataset)
        if type(twin) is Subset:
            twin.dataset = with_native_prefixes(twin.dataset)
        else:
            twin.datasets = list(map(with_native_prefixes, twin.datasets))
        return twin
    helped = not isinstance(dataset, ImageFolder) and has_stock_items(dataset) and engine_helps(dataset)
    return Adopted(dataset) if helped else dataset
