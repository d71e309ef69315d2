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
        return len(self._indices())

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices())

    def _indices(self) -> range:
        if (dealer := self._dealer()) is None:
            return self._share(self.rank)
        dealer.even_batches = False  # it would repeat samples to fill the last batches
        return range(len(self.data_source))

    def _share(self, rank: int) -> range:
        return range(rank, len(self.data_source), self.num_replicas)


class EvaluationBatchSampler(Sampler[list[int]]):
    """An EvaluationSampler's indices in equally many batches on every rank, for steps that hold a collective."""

    def __init__(
        self, dataset: Sized, batch_size: int, num_replicas: int | None = None, rank: int | None = None
    ) -> None:
        self.sampler = EvaluationSampler(dataset, num_replicas, rank)
        # Not `batch_size`: Accelerate would fill up each batch that is shorter than that.
        self._most = positive("batch_size", batch_size)

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return self._steps() * len(self.sampler._ranks_served())

    def __iter__(self) -> Iterator[list[int]]:
        for step in zip(*map(self._batches, self.sampler._ranks_served()), strict=True):
            yield from step

    def _steps(self) -> int:
        samples, ranks = len(self.sampler.data_source), self.sampler.num_replicas
        steps = -(-samples // (ranks * self._most))
        if steps > samples // ranks:
            raise ValueError(
                f"{samples} samples cannot give {ranks} ranks equally many batches with batch_size={self._most}; "
                "use an EvaluationSampler, and no collective in a step"
            )
        return steps

    def _batches(self, rank: int) -> Iterator[list[int]]:
        share, start = self.sampler._share(rank), 0
        for later_steps in reversed(range(self._steps())):
            end = min(start + self._most, len(share) - later_steps)
            yield list(share[start:end])
            start = end
