"""Turning a list of samples into a batch."""

from fastdl.collate.default import default_collate
from fastdl.collate.memory import collate_into

__all__ = ["collate_into", "default_collate"]
