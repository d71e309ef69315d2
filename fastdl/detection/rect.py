"""Rectangular batches: images of like proportions together, each batch padded no more than it needs."""

import numpy as np
from numpy.typing import NDArray


def order_by_aspect(sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    """`sizes` has rows of (width, height)."""
    return np.argsort(sizes[:, 1] / sizes[:, 0], kind="stable")


def batch_shapes(
    sizes: NDArray[np.integer], batch_size: int, img_size: int, stride: int, pad: float
) -> NDArray[np.int64]:
    """The (height, width) of each batch."""
    ratios, starts = sizes[:, 1] / sizes[:, 0], np.arange(0, len(sizes), batch_size)
    tallest, widest = np.maximum.reduceat(ratios, starts), np.minimum.reduceat(ratios, starts)
    units = np.column_stack([tallest, 1 / widest]).clip(max=1)
    return np.ceil(units * img_size / stride + pad).astype(np.int64) * stride
