"""Trains a small per-point network on generated rooms, scores it on whole rooms, and saves a picture of a batch."""

import argparse
import tempfile
from pathlib import Path

import torch
from torch import nn

from fastdl import DataLoader
from fastdl import pointcloud as pc
from fastdl.pointcloud.picture import draw_points
from fastdl.pointcloud.synthetic import write_rooms

VOXEL_SIZE, VOXEL_MAX = 0.08, 15_000


def predict(network: nn.Module, coord: torch.Tensor, feat: torch.Tensor) -> torch.Tensor:
    return network(torch.cat([coord[:, 2:] - 1.5, 4 * feat - 2], dim=1))  # from height and colour


@torch.no_grad()
def accuracy(network: nn.Module, rooms: pc.S3DIS) -> float:
    """Over every point, not only those that a sample would keep."""
    hits = []
    for index in range(len(rooms)):
        coord, feat, label = rooms.room(index)
        scores = torch.zeros(len(label), len(pc.CLASSES))
        for piece in pc.room_pieces(coord, feat, label, VOXEL_SIZE, VOXEL_MAX):
            scores[piece.index] += predict(network, piece.coord, piece.feat)
        hits.append(scores.argmax(dim=1) == torch.tensor(label))
    return torch.cat(hits).float().mean().item()


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=200_000, help="in each room")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("pointcloud-batch.png"))
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, len(pc.CLASSES)))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
    transform = pc.Compose([pc.RandomRotate(), pc.RandomScale(), pc.ChromaticTranslation(), pc.ChromaticJitter()])

    with tempfile.TemporaryDirectory() as folder:
        root = write_rooms(Path(folder), 8, options.points, floor_area=24)
        rooms = pc.S3DIS("train", root, 5, VOXEL_SIZE, VOXEL_MAX, transform, shuffle_index=True, loop=10)
        loader = DataLoader(rooms, batch_size=4, shuffle=True, collate_fn=pc.collate_fn, drop_last=True)
        draw_points(next(iter(loader))).save(options.output)
        print(f"Saved a batch as {options.output}")

        for epoch in range(options.epochs):
            for coord, feat, label, _offset in loader:
                loss = nn.functional.cross_entropy(predict(network, coord, feat), label)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            print(f"Epoch {epoch + 1}: loss {loss.item():.3f}")
        score = accuracy(network, pc.S3DIS("val", root))
    print(f"Accuracy on the test area: {score:.1%}")
    return score


if __name__ == "__main__":
    main()
