"""Samplers under which the ranks together see each sample exactly once."""

from collections.abc import Iterator, Sized

from torch.utils.data import Sampler

from fastdl._arguments import positive
from fastdl.samplers.rank import RankSampler


class EvaluationSampler(RankSampler):
    """Rank r takes indices r, r + num_replicas, and so on. Nothing is repeated, so some ranks may have one more."""

    def __init__(self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None) -> None:
        super().__init__(num_replicas, rank)
        self.data_source = dataset

    def __len__(self) -> int:
        return len(self._share())

    def __iter__(self) -> Iterator[int]:
        self._refuse_second_sharding()
        return iter(self._share())

    def _share(self) -> range:
        return range(self.rank, len(self.data_source), self.num_replicas)


class EvaluationBatchSampler(Sampler[list[int]]):
    """An EvaluationSampler's indices in equally many batches on every rank, for steps that hold a collective."""

    def __init__(
        self, dataset: Sized, batch_size: int, num_replicas: int | None = None, rank: int | None = None
    ) -> None:
        self.sampler = EvaluationSampler(dataset, num_replicas, rank)
        # Lightning would rebuild, around a sampler of its own, anything that also had `drop_last`.
        self.batch_size = positive("batch_size", batch_size)

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        samples, ranks = len(self.sampler.data_source), self.sampler.num_replicas
        steps = -(-samples // (ranks * self.batch_size))
        if steps > samples // ranks:
            raise ValueError(
                f"{samples} samples cannot give {ranks} ranks equally many batches with batch_size={self.batch_size}; "
                "use an EvaluationSampler, and no collective in a step"
            )
        return steps

    def __iter__(self) -> Iterator[list[int]]:
        self.sampler._refuse_second_sharding()
        share, start = self.sampler._share(), 0
        for later_steps in reversed(range(len(self))):
            end = min(start + self.batch_size, len(share) - later_steps)
            yield list(share[start:end])
            start = end
