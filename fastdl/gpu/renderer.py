"""Runs staged plans on a device."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fastdl import _core
from fastdl.gpu.decoders import Decoded, make_decoder
from fastdl.gpu.driver import Kernels, Launch
from fastdl.gpu.lanes import Lane
from fastdl.gpu.nvrtc import cached_kernels
from fastdl.loader.native import Work

WAVE_BYTES = 512 << 20  # of decoded sources, uploads and scratch; a batch that needs more goes in several waves


class Rendered(NamedTuple):
    memory: torch.Tensor
    mark: Any


@functools.cache
def _launcher(lane: Lane) -> Callable[[list[Launch]], None]:
    if lane.device.type != "cuda":
        return _core.launch_on_host
    if torch.version.hip:
        raise RuntimeError("the kernels need an NVIDIA GPU")
    major, minor = torch.cuda.get_device_capability(lane.device)
    kernels = Kernels(cached_kernels(f"sm_{major}{minor}"), lane.device.index)
    return functools.partial(kernels.launch, stream=lane.stream_handle)


class DeviceRenderer:
    """Loaders share one, and take turns."""

    def __init__(self, lane: Lane, decoder: str) -> None:
        self.lane = lane
        self.decoded = self.refused = 0  # JPEGs that the decoder was given
        with lane.entered():
            self._launch = _launcher(lane)
            self._decoder = make_decoder(decoder, lane)
        self._lock = threading.Lock()
        self._last_wave: tuple[Any, list[Decoded | None]] | None = None

    def stage(self, work: Work, memory: torch.Tensor) -> _core.StagingJob:
        """Gives work that has not begun a job that leaves its samples for `render`, and does not touch `memory`."""
        assert isinstance(work.job, _core.RenderJob)
        work.job = staging = _core.StagingJob(work.job, memory.numpy(), self._decoder is not None)
        return staging

    def render(self, staging: _core.StagingJob, nbytes: int) -> Rendered:
        """Once only, when the job has ended. The slots of failed samples are left as they are."""
        with self._lock, self.lane.entered():
            memory = self.lane.device_memory(nbytes)
            for wave in staging.take_waves(WAVE_BYTES):
                self._run(wave, memory)
            return Rendered(memory, self.lane.mark())

    def _run(self, wave: _core.Wave, memory: torch.Tensor) -> None:
        lane = self.lane
        # torch does not know the decoders' memory, which is therefore held until the kernels are through with it.
        # This comes first: nvJPEG's hardware decoder writes without waiting for the work queued on its stream.
        if self._last_wave:
            lane.wait_for(self._last_wave[0])
            self._last_wave = None
        decoded = self._decode(wave)
        upload_size, scratch_size = wave.sizes()
        # These are dropped while in use, which is safe: torch gives them only to later work on the same stream.
        host, upload = lane.host_memory(upload_size), lane.device_memory(upload_size)
        scratch = lane.device_memory(scratch_size)
        addresses = [image.address for image in decoded if image]
        launches = wave.write(host.numpy(), upload.data_ptr(), scratch.data_ptr(), memory.data_ptr(), addresses)
        upload.copy_(host, non_blocking=True)
        try:
            self._launch(launches)
        finally:
            self._last_wave = lane.mark(), decoded

    def _decode(self, wave: _core.Wave) -> list[Decoded | None]:
        jpegs, shapes = wave.jpegs()
        if not (jpegs and self._decoder):
            return []
        pairs = zip(self._decoder.decode(jpegs), shapes, strict=True)
        decoded = [image if image and image.shape == shape else None for image, shape in pairs]
        refused = [number for number, image in enumerate(decoded) if image is None]
        wave.decode_on_host(refused)
        self.decoded += len(decoded) - len(refused)
        self.refused += len(refused)
        return decoded
