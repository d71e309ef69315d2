"""Trains a small embedding with a triplet loss on a generated Market-style set: python examples/reid_triplet.py"""

import argparse
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from fastdl.reid import build_reid_test_loader, build_reid_train_loader

SIZE = 32, 16


def write_people(root):
    """A person is a shirt and trousers. Each picture has another background and light, which a model must ignore."""
    rng = np.random.default_rng(0)
    for pid in range(1, 121):
        shirt, trousers = rng.uniform(40, 215, (2, 3))
        for shot in range(6):
            pixels = np.kron(rng.uniform(0, 255, (4, 2, 3)), np.ones((32, 32, 1)))
            left = rng.integers(14, 23)
            pixels[16:64, left : left + 28], pixels[64:120, left + 2 : left + 26] = shirt, trousers
            pixels = pixels * rng.uniform(0.7, 1.1) + rng.normal(0, 6, pixels.shape)
            split = "bounding_box_train" if pid <= 80 else "query" if shot < 2 else "bounding_box_test"
            (folder := Path(root, "Market-1501-v15.09.15", split)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{pid:04}_c{shot + 1}s1_000001_00.jpg")


def triplet_loss(features, targets, margin=0.3):
    """Each image against its farthest match and its nearest stranger in the batch."""
    distances, same = torch.cdist(features, features), targets[:, None] == targets
    return (distances.where(same, 0).amax(1) - distances.where(~same, torch.inf).amin(1) + margin).relu().mean()


@torch.no_grad()
def rank1(model, loader, num_query):
    """The share of queries whose nearest gallery image, from another camera, shows the same person."""
    model.eval()
    batches = [(model(batch["images"] / 255), batch["targets"], batch["camids"]) for batch in loader]
    features, pids, cameras = map(torch.cat, zip(*batches, strict=True))
    distances = torch.cdist(features[:num_query], features[num_query:])
    matches = pids[:num_query, None] == pids[num_query:]
    distances[matches & (cameras[:num_query, None] == cameras[num_query:])] = torch.inf
    return matches.gather(1, distances.argmin(1, keepdim=True)).float().mean().item()


def main(root, steps):
    """Returns rank-1 accuracy before and after training."""
    torch.manual_seed(0)
    write_people(root)
    augmentation = dict(size_train=SIZE, flip=True, padding={"size": 1}, rea={"prob": 0.2})
    train = build_reid_train_loader(
        names=["Market1501"], root=root, total_batch_size=64, num_instances=4, **augmentation
    )
    test, num_query = build_reid_test_loader("Market1501", root=root, size_test=SIZE)

    model = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(512, 32))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    before = rank1(model, test, num_query)
    model.train()
    for batch in islice(train, steps):  # the loader is endless
        optimizer.zero_grad()
        triplet_loss(model(batch["images"] / 255), batch["targets"]).backward()
        optimizer.step()
    return before, rank1(model, test, num_query)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    with tempfile.TemporaryDirectory() as folder:
        print("rank-1 accuracy: {:.0%} before, {:.0%} after".format(*main(folder, parser.parse_args().steps)))
