"""Point clouds with Point Transformer's interface: S3DIS, voxel sampling and batches with offsets."""

from fastdl.pointcloud import transforms
from fastdl.pointcloud.collate import collate_fn
from fastdl.pointcloud.dataset import S3DIS, PointCloudDataset
from fastdl.pointcloud.evaluation import Piece, room_pieces, room_voxels
from fastdl.pointcloud.functional import data_prepare, voxelize
from fastdl.pointcloud.layouts import CLASSES
from fastdl.pointcloud.transforms import (
    CenterShift,
    ChromaticAutoContrast,
    ChromaticJitter,
    ChromaticTranslation,
    Compose,
    HueSaturationTranslation,
    RandomDropColor,
    RandomFlip,
    RandomJitter,
    RandomRotate,
    RandomScale,
    RandomShift,
    ToTensor,
)

__all__ = [
    "CLASSES",
    "S3DIS",
    "CenterShift",
    "ChromaticAutoContrast",
    "ChromaticJitter",
    "ChromaticTranslation",
    "Compose",
    "HueSaturationTranslation",
    "Piece",
    "PointCloudDataset",
    "RandomDropColor",
    "RandomFlip",
    "RandomJitter",
    "RandomRotate",
    "RandomScale",
    "RandomShift",
    "ToTensor",
    "collate_fn",
    "data_prepare",
    "room_pieces",
    "room_voxels",
    "transforms",
    "voxelize",
]
