"""fast-reid's two transforms that run in Python. Their draws follow from torch's generator."""

import math
import random
from collections import deque

import numpy as np
import torch
from PIL import Image, ImageOps

from fastdl._arguments import checked, positive
from fastdl._keys import call_key

_OPERATIONS = 9
_PATCH_TRIES = 100


class AugMix:
    """With chance `prob`, blends a Pillow image with several chains of mild changes to it (Hendrycks et al., 2020).

    A `mixture_depth` of -1 gives each chain one to three changes. `aug_severity` is from 1 to 10.
    """

    def __init__(
        self,
        prob: float = 0.5,
        aug_prob_coeff: float = 0.1,
        mixture_width: int = 3,
        mixture_depth: int = 1,
        aug_severity: float = 1,
    ) -> None:
        self.prob = checked("prob", prob, 1)
        self.aug_prob_coeff = checked("aug_prob_coeff", aug_prob_coeff, 1e6)
        self.mixture_width = positive("mixture_width", mixture_width, 100)
        self.mixture_depth = mixture_depth if mixture_depth == -1 else positive("mixture_depth", mixture_depth, 100)
        self.aug_severity = checked("aug_severity", aug_severity, 10)

    def __call__(self, image: Image.Image) -> Image.Image:
        generator = np.random.default_rng(call_key())
        if generator.random() >= self.prob:
            return image
        share = float(generator.beta(self.aug_prob_coeff, self.aug_prob_coeff))
        mixed = np.asarray(image, np.float32) * (1 - share)
        for weight in generator.dirichlet([self.aug_prob_coeff] * self.mixture_width).tolist():
            chain = image
            for _ in range(self.mixture_depth if self.mixture_depth > 0 else generator.integers(1, 4)):
                chain = _changed(chain, generator, generator.uniform(0.1, self.aug_severity) / 10)
            mixed += np.asarray(chain) * np.float32(share * weight)
        return Image.fromarray(mixed.round().astype(np.uint8))


def _changed(image: Image.Image, generator: np.random.Generator, strength: float) -> Image.Image:
    choice, signed = int(generator.integers(_OPERATIONS)), strength * (1 if generator.random() < 0.5 else -1)
    if choice < 2:
        return ImageOps.equalize(image) if choice else ImageOps.autocontrast(image)
    if choice == 2:
        return ImageOps.posterize(image, 4 - int(4 * strength))
    if choice == 3:
        return ImageOps.solarize(image, 256 - int(256 * strength))
    if choice == 4:
        return image.rotate(int(30 * signed), Image.Resampling.BILINEAR)
    shear, right, down = 0.3 * signed, int(signed * image.width / 3), int(signed * image.height / 3)
    maps = (1, shear, 0, 0, 1, 0), (1, 0, 0, shear, 1, 0), (1, 0, right, 0, 1, 0), (1, 0, 0, 0, 1, down)
    return image.transform(image.size, Image.Transform.AFFINE, maps[choice - 5], Image.Resampling.BILINEAR)


class RandomPatch:
    """Keeps a patch of each CHW tensor, and with chance `prob_happen` pastes a kept one on it (Zhou et al., 2019).

    Each process has a pool of its own, which is no part of a loader's saved state.
    """

    def __init__(
        self,
        prob_happen: float = 0.5,
        pool_capacity: int = 50000,
        min_sample_size: int = 100,
        patch_min_area: float = 0.01,
        patch_max_area: float = 0.5,
        patch_min_ratio: float = 0.1,
        prob_flip_leftright: float = 0.5,
    ) -> None:
        self.prob_happen = checked("prob_happen", prob_happen, 1)
        self.patchpool: deque[torch.Tensor] = deque(maxlen=positive("pool_capacity", pool_capacity))
        self.min_sample_size = positive("min_sample_size", min_sample_size)
        self.patch_min_area = checked("patch_min_area", patch_min_area, 1)
        self.patch_max_area = checked("patch_max_area", patch_max_area, 1)
        self.patch_min_ratio = checked("patch_min_ratio", patch_min_ratio, 1)
        self.prob_flip_leftright = checked("prob_flip_leftright", prob_flip_leftright, 1)

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        generator, (height, width) = random.Random(call_key()), image.shape[-2:]
        for _ in range(_PATCH_TRIES):
            area = height * width * generator.uniform(self.patch_min_area, self.patch_max_area)
            ratio = generator.uniform(self.patch_min_ratio, 1 / self.patch_min_ratio)
            h, w = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if h < height and w < width:
                # A view would keep the whole image alive. Half precision holds every level exactly.
                self.patchpool.append(_somewhere(generator, image, h, w).to(torch.float16, copy=True))
                break
        if len(self.patchpool) < self.min_sample_size or generator.random() >= self.prob_happen:
            return image
        patch = generator.choice(self.patchpool)[..., :height, :width]
        image = image.clone()
        flipped = generator.random() < self.prob_flip_leftright
        _somewhere(generator, image, *patch.shape[-2:]).copy_(patch.flip(-1) if flipped else patch)
        return image


def _somewhere(generator: random.Random, image: torch.Tensor, height: int, width: int) -> torch.Tensor:
    top, left = generator.randint(0, image.shape[-2] - height), generator.randint(0, image.shape[-1] - width)
    return image[..., top : top + height, left : left + width]
