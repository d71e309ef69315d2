"""Samplers."""

from fastdl.samplers.epoch import EpochSampler
from fastdl.samplers.evaluation import EvaluationBatchSampler, EvaluationSampler
from fastdl.samplers.sharded import ShardedBatchSampler, ShardedSampler

__all__ = ["EpochSampler", "EvaluationBatchSampler", "EvaluationSampler", "ShardedBatchSampler", "ShardedSampler"]
