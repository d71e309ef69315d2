"""The decoders that turn a list of JPEGs into packed RGB on the lane's device: a GPU, or in emulation the CPU."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastdl._machine import cores_per_rank
from fastdl.gpu.lanes import Lane

_MOST_THREADS = 8  # each has buffers of its own on the GPU
_DALI_BATCH = 512


class Decoded(NamedTuple):
    """A (height, width, 3) image without padding. It is ready for work queued on the lane."""

    address: int
    shape: tuple[int, ...]
    owner: Any


class Decoder(Protocol):
    def decode(self, jpegs: Sequence[NDArray[np.uint8]]) -> list[Decoded | None]:
        """None for each JPEG that it does not take. EXIF orientations are not applied."""


def _threads() -> int:
    return min(cores_per_rank(), _MOST_THREADS)


class Dali:
    """Whole images only: decoding a region of one on the GPU can crash DALI."""

    def __init__(self, lane: Lane) -> None:
        self._device_id = lane.device.index if lane.device.type == "cuda" else None
        self._pipeline = self._build()

    def _build(self) -> Any:
        from nvidia.dali import Pipeline, fn, types

        # A depth of 1 leaves nothing in the pipeline between calls, so a pass can stop anywhere.
        # The dynamic executor never overwrites an output that is still held.
        pipeline = Pipeline(_DALI_BATCH, _threads(), self._device_id, prefetch_queue_depth=1, exec_dynamic=True)
        with pipeline:
            images = fn.decoders.image(
                fn.external_source(name="jpegs", dtype=types.UINT8, ndim=1),
                device="cpu" if self._device_id is None else "mixed",
                output_type=types.RGB,
                adjust_orientation=False,
                jpeg_fancy_upsampling=True,
                affine=False,  # the cores are shared with the loader's threads, and with other ranks
            )
            pipeline.set_outputs(images)
        pipeline.build()
        return pipeline

    def decode(self, jpegs: Sequence[NDArray[np.uint8]]) -> list[Decoded | None]:
        decoded: list[Decoded | None] = []
        for start in range(0, len(jpegs), _DALI_BATCH):
            part = list(jpegs[start : start + _DALI_BATCH])
            try:
                (images,) = self._pipeline.run(jpegs=part)  # with no stream given, it returns finished images
            except (RuntimeError, ValueError) as error:
                # One refusal fails the whole run without saying whose it was, and leaves the pipeline invalid.
                warnings.warn(f"DALI failed on a batch, which the CPU decodes instead: {error}", stacklevel=1)
                self._pipeline = self._build()
                decoded += [None] * len(part)
            else:
                decoded += [Decoded(images[i].data_ptr(), tuple(size), images) for i, size in enumerate(images.shape())]
        return decoded


class NvImageCodec:
    def __init__(self, lane: Lane) -> None:
        from nvidia import nvimgcodec

        kind, on_gpu = nvimgcodec.BackendKind, lane.device.type == "cuda"
        # Its own CPU decoders are left out, or a missing nvJPEG would pass unnoticed.
        kinds = [kind.HW_GPU_ONLY, kind.GPU_ONLY, kind.HYBRID_CPU_GPU] if on_gpu else [kind.CPU_ONLY]
        self._decoder = nvimgcodec.Decoder(
            device_id=lane.device.index if on_gpu else nvimgcodec.NVIMGCODEC_DEVICE_CPU_ONLY,
            max_num_cpu_threads=_threads(),
            backends=list(map(nvimgcodec.Backend, kinds)),
            options=":fancy_upsampling=1",
        )
        self._params = nvimgcodec.DecodeParams(apply_exif_orientation=False, color_spec=nvimgcodec.ColorSpec.SRGB)
        self._interface = "__cuda_array_interface__" if on_gpu else "__array_interface__"
        self._stream = lane.stream_handle

    def decode(self, jpegs: Sequence[NDArray[np.uint8]]) -> list[Decoded | None]:
        images = self._decoder.decode(list(jpegs), params=self._params, cuda_stream=self._stream)
        return [None if image is None else self._described(image) for image in images]

    def _described(self, image: Any) -> Decoded | None:
        described = getattr(image, self._interface)
        shape = tuple(described["shape"])
        packed = described["typestr"] == "|u1" and described["strides"] in (None, (3 * shape[1], 3, 1))
        return Decoded(described["data"][0], shape, image) if packed else None


def make_decoder(name: str, lane: Lane) -> Decoder | None:
    """None for TurboJPEG, which the loader's own threads run."""
    return None if name == "turbojpeg" else Dali(lane) if name == "dali" else NvImageCodec(lane)
