"""What YOLOv5, PyTorch_YOLOv4 (branch u5) and Ultralytics do differently, as data."""

from dataclasses import dataclass, replace

from fastdl.detection.geometry import Rules


@dataclass(frozen=True)
class Profile:
    rules: Rules
    translate: float  # its stock value
    suffixes: tuple[str, ...]
    recursive: bool
    partners_follow_indices: bool


_COMMON_SUFFIXES = (".bmp", ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".dng")

YOLOV5 = Profile(
    Rules(
        round_up=True,
        shuffle_tiles=True,
        shear_last=False,
        min_area=0.1,
        min_polygon_area=0.01,
        max_aspect=100.0,
        edge_margin=1e-3,
    ),
    translate=0.1,
    suffixes=(*_COMMON_SUFFIXES, ".mpo", ".webp", ".pfm"),
    recursive=True,
    partners_follow_indices=True,
)

YOLOV4 = Profile(
    Rules(
        round_up=False,
        shuffle_tiles=False,
        shear_last=True,
        min_area=0.2,
        min_polygon_area=0.01,
        max_aspect=20.0,
        edge_margin=0.0,
    ),
    translate=0.0,
    suffixes=_COMMON_SUFFIXES,
    recursive=False,
    partners_follow_indices=False,
)

ULTRALYTICS = replace(
    YOLOV5,
    rules=YOLOV5.rules._replace(
        shuffle_tiles=False, edge_margin=0.0, shrink_by_area=False, add_hue=True, mix_any_scene=True
    ),
    suffixes=(*_COMMON_SUFFIXES, ".mpo", ".webp"),
)
