"""`python -m fastdl.gpu [DEVICE]` says what is installed, and runs the self-check with each decoder."""

import argparse
import sys
from importlib.metadata import distributions

import torch

from fastdl._machine import usable_cores
from fastdl.gpu.placement import DECODERS, EMULATED, check_placement, checked_renderer, is_installed

_PACKAGES = ("torch", "fastdl", "nvidia-dali", "nvidia-nvimgcodec", "nvidia-nvjpeg-", "nvidia-cuda-nvrtc")


def main() -> int:
    parser = argparse.ArgumentParser("python -m fastdl.gpu", description="Runs the self-check with each decoder.")
    parser.add_argument("device", nargs="?", default="cuda:0", help=f"a GPU (default: cuda:0), or {EMULATED}")
    name = parser.parse_args().device
    found = {f"{each.name} {each.version}" for each in distributions() if str(each.name).startswith(_PACKAGES)}
    print(f"{', '.join(sorted(found))}; {usable_cores()} cores")
    try:
        check_placement(name, "turbojpeg")
    except (RuntimeError, ValueError) as error:
        print(f"Nothing was checked on a GPU: {error}")
        return 1
    device = torch.device("cpu") if name == EMULATED else torch.device("cuda", torch.device(name).index or 0)
    print(f"{name}: {'the CPU' if name == EMULATED else torch.cuda.get_device_name(device)}")
    refused = False
    for decoder in DECODERS:
        outcome = checked_renderer(device, decoder) if is_installed(decoder) else None
        refused |= isinstance(outcome, str)
        verdict = f"REFUSED. {outcome}" if isinstance(outcome, str) else "passed" if outcome else "not installed"
        print(f"self-check with {decoder}: {verdict}")
    return int(refused)


if __name__ == "__main__":
    sys.exit(main())
