"""Samplers."""

from fastdl.samplers.epoch import EpochSampler

__all__ = ["EpochSampler"]
