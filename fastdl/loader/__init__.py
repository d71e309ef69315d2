"""The DataLoader, its workers, and what runs native data sets under it."""

from fastdl.loader.dataloader import DataLoader
from fastdl.loader.failures import Failure
from fastdl.loader.ledger import Stats

__all__ = ["DataLoader", "Failure", "Stats"]
