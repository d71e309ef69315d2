"""Turning a list of samples into a batch."""

from fastdl.collate.default import default_collate
from fastdl.collate.fields import ConcatCollate, PaddedCollate
from fastdl.collate.memory import collate_into
from fastdl.collate.ragged import Concatenated, Padded, concatenate, pad

__all__ = [
    "ConcatCollate",
    "Concatenated",
    "Padded",
    "PaddedCollate",
    "collate_into",
    "concatenate",
    "default_collate",
    "pad",
]
