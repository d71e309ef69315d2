"""The samplers of fast-reid 1.3."""

from fastdl.samplers import BalancedIdentitySampler, InferenceSampler, NaiveIdentitySampler, PKSampler, TrainingSampler

__all__ = ["BalancedIdentitySampler", "InferenceSampler", "NaiveIdentitySampler", "PKSampler", "TrainingSampler"]
