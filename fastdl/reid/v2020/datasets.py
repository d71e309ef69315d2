"""The data sets with the labels of 2020: cameras stay integers, and test identities get the ordinary prefix."""

from fastdl.reid import datasets
from fastdl.reid.registry import Registry
from fastdl.reid.splits import Item

__all__ = ["DATASET_REGISTRY", "MSMT17", "DukeMTMC", "ImageDataset", "Market1501", "VeRi"]


class ImageDataset(datasets.ImageDataset):
    def _item_for_training(self, path: str, pid: int, camid: int) -> Item:
        return path, f"{self._prefix()}_{pid}", camid

    _test_item_for_training = _item_for_training


class Market1501(datasets.Market1501, ImageDataset):
    pass


class DukeMTMC(datasets.DukeMTMC, ImageDataset):
    pass


class MSMT17(datasets.MSMT17, ImageDataset):
    pass


class VeRi(datasets.VeRi, ImageDataset):
    pass


DATASET_REGISTRY = Registry(Market1501, DukeMTMC, MSMT17, VeRi)
