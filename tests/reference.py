"""YOLO's steps, one whole image at a time, in OpenCV and NumPy."""

import math

import cv2
import numpy as np

GREY = (114, 114, 114)


def read(path):
    return cv2.imread(str(path))[..., ::-1]


def fit(image, size, augment, round_up=True):
    height, width = image.shape[:2]
    ratio = size / max(height, width)
    new = [min(math.ceil(n * ratio), size) if round_up else max(int(n * ratio), 1) for n in (width, height)]
    return cv2.resize(image, new, interpolation=cv2.INTER_AREA if ratio < 1 and not augment else cv2.INTER_LINEAR)


def letterbox(image, height, width, scale_up):
    """The padded image, and the (left, top, width, height) of the picture in it."""
    ratio = min(height / image.shape[0], width / image.shape[1], math.inf if scale_up else 1)
    w, h = round(image.shape[1] * ratio), round(image.shape[0] * ratio)
    left, top = round((width - w) / 2 - 0.1), round((height - h) / 2 - 0.1)
    sides = top, height - h - top, left, width - w - left
    return cv2.copyMakeBorder(cv2.resize(image, (w, h)), *sides, cv2.BORDER_CONSTANT, value=GREY), (left, top, w, h)


def warp(canvas, matrix, width, height):
    """`matrix` takes canvas to output with pixel i spanning [i, i + 1); OpenCV centres pixel i on i."""
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    return cv2.warpPerspective(canvas, np.linalg.inv(half) @ matrix @ half, (width, height), borderValue=GREY)


def hsv(rgb, gains):
    hue, saturation, value = np.moveaxis(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV) * np.float64(gains), 2, 0)
    scaled = np.dstack([hue % 180, saturation.clip(0, 255), value.clip(0, 255)]).astype(np.uint8)
    return cv2.cvtColor(scaled, cv2.COLOR_HSV2RGB)


def corners(rows, left, top, width, height):
    """Normalised centre rows as class and pixel corners."""
    centre, extent = rows[:, 1:3].astype(float), rows[:, 3:5].astype(float)
    box = np.hstack([centre - extent / 2, centre + extent / 2])
    return np.hstack([rows[:, :1], box * (width, height, width, height) + (left, top, left, top)])


def project(points, matrix):
    mapped = np.column_stack([points, np.ones(len(points))]) @ matrix.T
    return mapped[:, :2] / mapped[:, 2:]


def warp_boxes(rows, matrix, gain, width, height, min_area, max_aspect):
    kept = []
    for kind, x0, y0, x1, y1 in rows:
        points = project([(x0, y0), (x0, y1), (x1, y0), (x1, y1)], matrix).clip(0, (width, height))
        low, high = points.min(axis=0), points.max(axis=0)
        short, long = sorted(high - low)
        full = (x1 - x0) * (y1 - y0) * gain**2
        if full > 0 and short > 2 and long / short < max_aspect and short * long / full > min_area:
            kept.append([kind, *low, *high])
    return np.reshape(kept, (-1, 5))
