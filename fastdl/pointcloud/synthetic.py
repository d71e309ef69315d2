"""Generated rooms, with points on the surfaces of walls and furniture, for examples, tests and benchmarks."""

from pathlib import Path

import numpy as np

from fastdl.pointcloud.layouts import CLASSES
from fastdl.pointcloud.room import Array

_FURNITURE = {  # the size in metres, and the colour
    "table": ((1.6, 0.8, 0.75), (150, 100, 50)),
    "chair": ((0.5, 0.5, 0.45), (40, 70, 160)),
    "sofa": ((2.0, 0.9, 0.6), (160, 40, 50)),
    "bookcase": ((0.4, 1.2, 2.0), (60, 120, 70)),
}


def make_room(points: int, seed: int = 0, floor_area: float = 48) -> Array:
    """A float64 table of x, y, z, r, g, b and label, to the millimetre. Objects follow one another, as in S3DIS."""
    draws = np.random.default_rng(seed)
    width = np.sqrt(floor_area) * draws.uniform(1, 1.3)
    size = np.array([width, floor_area / width, 3])
    # Each face is a corner and an extent that is 0 along one axis.
    faces = [("ceiling", (225, 225, 220), size * (0, 0, 1), size * (1, 1, 0))]
    faces.append(("floor", (120, 115, 110), np.zeros(3), size * (1, 1, 0)))

    def add_sides(name: str, colour: tuple[int, int, int], corner: Array, extent: Array) -> None:
        for normal in np.eye(3)[:2]:
            faces.extend((name, colour, corner + far * extent * normal, extent * (1 - normal)) for far in (0, 1))

    add_sides("wall", (205, 195, 160), np.zeros(3), size)
    for name in draws.choice(list(_FURNITURE), max(1, round(floor_area / 6))):
        shape, colour = _FURNITURE[name]
        extent = np.minimum(shape, size)
        corner = draws.random(3) * (size - extent) * (1, 1, 0)
        add_sides(name, colour, corner, extent)
        faces.append((name, colour, corner + extent * (0, 0, 1), extent * (1, 1, 0)))

    areas = np.array([extent[extent > 0].prod() for *_, extent in faces])
    table = np.empty((points, 7))
    parts = np.split(table, draws.multinomial(points, areas / areas.sum()).cumsum()[:-1])
    for part, (name, colour, corner, extent) in zip(parts, faces, strict=True):
        roughness = draws.normal(0, 0.002, (len(part), 3))
        part[:, :3] = (corner + extent * draws.random((len(part), 3)) + roughness).round(3)
        part[:, 3:6] = draws.normal(colour, 12, (len(part), 3)).round().clip(0, 255)
        part[:, 6] = CLASSES.index(name)
    return table


def write_rooms(folder: Path, count: int, points: int, floor_area: float = 48) -> Path:
    """In the flat layout. Every fourth room, from the first on, is in Area 5."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        np.save(folder / f"Area_{1 if number % 4 else 5}_office_{number}.npy", make_room(points, number, floor_area))
    return folder


def write_raw_room(folder: Path, table: Array) -> Path:
    """As Stanford's text, with one file for each class."""
    (folder / "Annotations").mkdir(parents=True)
    for label in np.unique(table[:, 6]):
        file = folder / "Annotations" / f"{CLASSES[int(label)]}_1.txt"
        np.savetxt(file, table[table[:, 6] == label, :6], "%.3f %.3f %.3f %d %d %d")
    return folder
