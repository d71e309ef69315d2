"""Keys: the 63-bit numbers from which all of a loader's randomness is derived."""

import hashlib
import threading

import torch

from fastdl._machine import job_rank


class _Scratch(threading.local):
    """Making the tensor takes longer than the draw."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.scalar = torch.empty((), dtype=torch.int64, device="cpu")


_scratch = _Scratch()


def draw_key(generator: torch.Generator | None = None) -> int:
    """One draw from `generator`, or from torch's global one."""
    if generator is None:
        return int(_scratch.scalar.random_().item())
    return int(torch.empty((), dtype=torch.int64, device=generator.device).random_(generator=generator).item())


def derive_key(purpose: str, *numbers: int) -> int:
    """A key that is unrelated to that of any other purpose or numbers."""
    text = " ".join([purpose, *(str(int(number)) for number in numbers)])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") >> 1


def call_key() -> int:
    """For a call that is told no epoch or position. Ranks that seeded torch alike still get different keys."""
    return derive_key("call", draw_key(), job_rank())
