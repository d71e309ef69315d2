"""Each test of the GPU's path runs in emulation, and also on a GPU if there is one."""

import pytest
import torch

from fastdl.gpu.placement import DECODERS, checked_renderer, is_installed

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def installed(decoder):
    if not is_installed(decoder):
        pytest.skip(f"needs the extra '{decoder}'")
    return decoder


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(params=list(DECODERS))
def decoder(request):
    return installed(request.param)


@pytest.fixture(params=["dali", "nvimgcodec"])
def gpu_decoder(request):
    return installed(request.param)


@pytest.fixture
def renderer_for(device):
    """The renderer that loaders use with a decoder."""

    def find(decoder):
        renderer = checked_renderer(torch.device("cpu" if device == "emulated" else "cuda:0"), decoder)
        assert not isinstance(renderer, str), renderer
        return renderer

    return find


@pytest.fixture
def slow_consumer(device):
    """Copies each batch's tensors on a stream of its own that lags far behind, and never waits until the end."""

    def consume(batches):
        if device != "cuda":
            return [[part.clone() for part in batch] for batch in batches]
        with torch.cuda.stream(torch.cuda.Stream()):
            copies = []
            for number, batch in enumerate(batches):
                # Without the pause, the reads race the batch's writes. With it, they race the reuse of its memory.
                torch.cuda._sleep(30_000_000 if number % 50 >= 25 else 0)
                copies.append([part.clone() for part in batch])
        torch.cuda.synchronize()
        return copies

    return consume
