"""What a loader's `device` and `decoder` come to."""

import os
import threading
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch

from fastdl.gpu.delivery import Courier
from fastdl.gpu.lanes import lane_for
from fastdl.images.stock import is_stock_function
from fastdl.loader.native import plan_batch

if TYPE_CHECKING:
    from fastdl.gpu.renderer import DeviceRenderer
    from fastdl.loader.fetch import Recipe
    from fastdl.loader.options import Options

EMULATED = "emulated"  # the GPU's path on the CPU, for checking it where there is no GPU
DECODERS = {"dali": "DALI", "nvimgcodec": "nvImageCodec", "turbojpeg": "TurboJPEG on the CPU"}  # the default first

# Each renderer that has been tried, or why it was refused.
_tried: dict[tuple[int, torch.device, str], "DeviceRenderer | str"] = {}
_trying = threading.Lock()


def is_installed(decoder: str) -> bool:
    return decoder == "turbojpeg" or bool(find_spec("nvidia") and find_spec(f"nvidia.{decoder}"))


def check_placement(device: Any, decoder: Any) -> None:
    if decoder is not None and decoder not in tuple(DECODERS):
        raise ValueError(f"decoder must be one of {tuple(DECODERS)} or None, not {decoder!r}")
    if isinstance(device, int) and not torch.cuda.is_available():
        device = f"cuda:{device}"
    try:
        kind = device if device is None or device == EMULATED else torch.device(device).type
    except (RuntimeError, TypeError):
        raise ValueError(f"device must name a device, as 'cuda' or 'cuda:1' do, not {device!r}") from None
    if decoder is not None and kind not in ("cuda", EMULATED):
        raise ValueError(f"decoder={decoder!r} is for rendering on a GPU; pass device='cuda', or leave decoder out")
    if kind == "cuda" and not torch.cuda.is_available():
        remedy = "check the driver and CUDA_VISIBLE_DEVICES" if torch.version.cuda else "install a CUDA build of torch"
        raise RuntimeError(f"device={device!r} needs a GPU, but torch finds none; {remedy}, or leave device out")
    if kind == "cuda" and (torch.device(device).index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {device!r}, but torch finds only {count} GPU{'s' * (count != 1)}")
    if decoder is not None and not is_installed(decoder):
        raise ImportError(
            f"decoder={decoder!r} needs {DECODERS[decoder]}: pip install 'fastdl-loader[{decoder}]', "
            "or use decoder='turbojpeg'"
        )


def checked_renderer(device: torch.device, decoder: str) -> "DeviceRenderer | str":
    """The process's renderer for these, once it has passed the self-check. Otherwise the reason."""
    from fastdl.gpu.renderer import DeviceRenderer
    from fastdl.gpu.selfcheck import self_check

    key = os.getpid(), device, decoder
    with _trying:
        if key not in _tried:
            lane = lane_for(device, "render")
            try:
                self_check(renderer := DeviceRenderer(lane, decoder))
                _tried[key] = renderer
            except Exception as error:
                _tried[key] = f"{type(error).__name__}: {error}"
        return _tried[key]


class Placement:
    """For one pass. Like torch, it takes "cuda" to mean the GPU that is current at the time."""

    def __init__(self, options: "Options", recipe: "Recipe", native: bool) -> None:
        self._emulated, self._decoder = options.device == EMULATED, options.decoder
        self._recipe, self._native = recipe, native
        self._named = torch.device("cpu" if self._emulated else options.device)
        self._own_collate = is_stock_function(recipe.collate_fn)

    @property
    def device(self) -> torch.device:
        named = self._named
        return torch.device("cuda", torch.cuda.current_device()) if named == torch.device("cuda") else named

    def courier(self) -> Courier | None:
        if self._named.type == "cpu" and not self._emulated:
            return None
        return Courier(lane_for(self.device, "copy"), self._own_collate and self._recipe.batched)

    def renderer(self) -> "DeviceRenderer | None":
        """A decoder that was asked for must work. Otherwise the next takes over, and after the last, the CPU."""
        if self._why_not_rendered():
            return None
        for decoder in self._candidates():
            outcome = checked_renderer(self.device, decoder)
            if not isinstance(outcome, str):
                return outcome
            refusal = f"fastdl refuses to render on {self.device} with decoder={decoder!r} ({outcome})"
            if self._decoder:
                raise RuntimeError(f"{refusal}. Leave decoder out to use the first one that works, or else the CPU")
            warnings.warn(f"{refusal}; explain() says what is used instead", stacklevel=2)
        return None

    def describe(self, headline: str, threads: str) -> list[str]:
        """A headline in place of the route's, and notes. It starts nothing on the GPU."""
        if self._named.type == "cpu" and not self._emulated:
            return [headline]
        device = self.device if torch.cuda.is_initialized() else self._named  # type: ignore[no-untyped-call]
        where = "an emulated GPU (which is slow)" if self._emulated else device
        if why_not := self._why_not_rendered():
            return [headline, f"Batches are made on the CPU and copied to {where}: {why_not}."]
        notes: list[str] = []
        for name in self._candidates():
            if not isinstance(refusal := _tried.get((os.getpid(), device, name)), str):
                work = f"decoded by {DECODERS[name]} (decoder={name!r}), and rendered on {where}"
                return [f"GPU path: samples are read and planned {threads}, {work}.", *notes]
            notes.append(f"decoder={name!r} was refused: {refusal}")
        return [headline, f"Batches are made on the CPU and copied to {where}.", *notes]

    def _candidates(self) -> list[str]:
        return [self._decoder] if self._decoder else list(filter(is_installed, DECODERS))

    def _why_not_rendered(self) -> str:
        if not (self._emulated or (self._named.type == "cuda" and not torch.version.hip)):
            return "only NVIDIA GPUs render"
        if not (self._native and self._has_image_plans()):
            return "only native pipelines that end in image tensors are rendered there"
        if not (self._own_collate or self._decoder):
            return "collate_fn may expect CPU tensors. If it does not, name a decoder to have images rendered there"
        return ""

    def _has_image_plans(self) -> bool:
        try:
            return plan_batch(self._recipe.dataset, [0], 0, 0).suits_gpu()
        except Exception:  # the pass meets the same error in its place; each batch is asked again
            return True
