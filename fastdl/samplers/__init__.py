"""Samplers."""

import importlib
from typing import TYPE_CHECKING, Any

from fastdl.samplers.epoch import EpochSampler
from fastdl.samplers.evaluation import EvaluationBatchSampler, EvaluationSampler
from fastdl.samplers.inference import InferenceSampler
from fastdl.samplers.sharded import ShardedBatchSampler, ShardedSampler

if TYPE_CHECKING:
    from fastdl.samplers.identity import BalancedIdentitySampler, NaiveIdentitySampler
    from fastdl.samplers.pk import PKSampler
    from fastdl.samplers.training import TrainingSampler

__all__ = [
    "BalancedIdentitySampler",
    "EpochSampler",
    "EvaluationBatchSampler",
    "EvaluationSampler",
    "InferenceSampler",
    "NaiveIdentitySampler",
    "PKSampler",
    "ShardedBatchSampler",
    "ShardedSampler",
    "TrainingSampler",
]

_WITH_KERNELS = {
    "BalancedIdentitySampler": "identity",
    "NaiveIdentitySampler": "identity",
    "PKSampler": "pk",
    "TrainingSampler": "training",
}


def __getattr__(name: str) -> Any:
    """These need Numba, which other programs should not wait for."""
    if name not in _WITH_KERNELS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_WITH_KERNELS[name]}"), name)
