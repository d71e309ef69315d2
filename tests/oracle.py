"""Comparing a collate's outcome, result or error, with torch's."""

from collections.abc import Mapping, Sequence

import torch


def assert_same(ours, theirs):
    if ours is theirs:
        return
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        traits = [(t.dtype, t.shape, t.device, t.requires_grad, t.is_contiguous()) for t in (ours, theirs)]
        assert traits[0] == traits[1]
        assert ours.is_meta or ours.tolist() == theirs.tolist()
    elif isinstance(ours, Mapping):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, Sequence) and not isinstance(ours, (str, bytes)):
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b)
    else:
        assert ours == theirs


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error), str(error)
