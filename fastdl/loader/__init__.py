"""The DataLoader, and what runs native data sets under it."""

from fastdl.loader.dataloader import DataLoader

__all__ = ["DataLoader"]
