"""Lays samples end to end, with the offset at which each ends."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fastdl._arguments import checked
from fastdl.collate import concatenate
from fastdl.loader.native import Samples


def _parts(sample: Any) -> list[Any]:
    return [*sample.keys(), *sample.values()] if isinstance(sample, Mapping) else list(sample)


class JoinedSamples(Samples):
    """Ordinary samples that are slices of the finished batch."""

    fields: dict[str, torch.Tensor]
    chance: float  # from 0 to 1
    _made: list[list[Any]]

    @classmethod
    def of(cls, fields: dict[str, torch.Tensor], sizes: list[int], as_dicts: bool, chance: float) -> "JoinedSamples":
        samples = cls(zip(*(field.split_with_sizes(sizes) for field in fields.values()), strict=True))
        if as_dicts:
            offsets = torch.tensor(sizes, device="cpu").split(1)  # type: ignore[no-untyped-call]
            for slot, sample in enumerate(samples):
                samples[slot] = dict(zip(fields, sample, strict=True), offset=offsets[slot])
        samples.fields, samples.chance, samples._made = fields, chance, list(map(_parts, samples))
        return samples

    def is_intact(self) -> bool:
        def identities(samples: Any) -> list[list[int]]:
            return [list(map(id, parts)) for parts in samples]

        return identities(map(_parts, self)) == identities(self._made)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a copy's samples would no longer be slices of its fields


def collate_fn(batch: Sequence[Any], mix_prob: float = 0) -> Any:
    """`(coord, feat, label, offset)`, with int32 offsets. Sizes of 3, 5 and 2 give the offsets 3, 8 and 10.

    Pointcept's dicts give a dict, with int64 offsets. With the probability `mix_prob`, neighbouring pairs of
    samples are merged, by dropping the offset between them.
    """
    mix_prob = checked("mix_prob", mix_prob, 1)
    if not len(batch):
        raise ValueError("there must be at least one sample to collate")
    joined = batch.fields if isinstance(batch, JoinedSamples) and batch.is_intact() else {}
    mix = mix_prob and (batch.chance if isinstance(batch, JoinedSamples) else random.random()) < mix_prob

    def ends(sizes: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        offset = sizes.cumsum(0)
        if offset[-1] > torch.iinfo(dtype).max:
            raise ValueError(f"a batch of {int(offset[-1]):,} points is too large for offsets of {dtype}")
        return (torch.cat([offset[1:-1:2], offset[-1:]]) if mix else offset).to(dtype)

    sizes = torch.tensor([len(each["coord"] if isinstance(each, Mapping) else each[0]) for each in batch], device="cpu")
    if not isinstance(batch[0], Mapping):
        columns = joined.values() or (concatenate(column).values for column in zip(*batch, strict=True))
        return *columns, ends(sizes, torch.int32)

    collated: dict[str, Any] = dict(joined)
    for name in batch[0]:
        if name not in joined:
            column = [sample[name] for sample in batch]
            is_array = isinstance(column[0], torch.Tensor | np.ndarray) and column[0].ndim
            collated[name] = concatenate(column).values if is_array else column
    collated["offset"] = ends(collated.get("offset", sizes), torch.int64)
    return collated
