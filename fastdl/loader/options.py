"""The arguments that fastdl's loader adds to torch's."""

from numbers import Integral
from typing import Any, NamedTuple

from fastdl.loader.failures import POLICIES

WORKER_METHODS = ("multiprocessing", "thread")


class Options(NamedTuple):
    seed: int | None
    on_error: str
    worker_method: str
    native: bool
    device: Any
    decoder: str | None

    def checked(self) -> "Options":
        if self.seed is not None and not isinstance(self.seed, Integral):
            raise TypeError(f"seed must be an integer or None, not {self.seed!r}")
        if self.on_error not in POLICIES:
            raise ValueError(f"on_error must be one of {POLICIES}, not {self.on_error!r}")
        if self.worker_method not in WORKER_METHODS:
            raise ValueError(f"worker_method must be one of {WORKER_METHODS}, not {self.worker_method!r}")
        if not isinstance(self.native, bool):
            raise TypeError(f"native must be True or False, not {self.native!r}")
        if self.device is not None or self.decoder is not None:
            from fastdl.gpu.placement import check_placement

            check_placement(self.device, self.decoder)
        return self


class Unspecified(int):
    """torch's default of no worker processes, told apart from an explicit 0."""


UNSPECIFIED = Unspecified(0)
