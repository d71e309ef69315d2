"""Keys: the 63-bit numbers from which all of a loader's randomness is derived."""

import hashlib

import torch

from fastdl._machine import job_rank


def draw_key(generator: torch.Generator | None = None) -> int:
    """One draw from `generator`, or from torch's global one."""
    device = generator.device if generator is not None else "cpu"
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def derive_key(purpose: str, *numbers: int) -> int:
    """A key that is unrelated to that of any other purpose or numbers."""
    text = " ".join([purpose, *(str(int(number)) for number in numbers)])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") >> 1


def call_key() -> int:
    """For a call that is told no epoch or position. Ranks that seeded torch alike still get different keys."""
    return derive_key("call", draw_key(), job_rank())
