"""What the docs' examples take for granted: a reader's files, model and data sets, and the plainest imports."""

import json
import random
import shutil

import torch
from helpers import settle
from people import write_market

import fastdl
from fastdl import transforms
from fastdl.cli.synthetic import write_dataset
from fastdl.detection import create_dataloader
from fastdl.pointcloud.synthetic import write_rooms

CLASSES = "cat", "dog", "bird"
COUNT = 6


def write_data(root):
    """Under every path that an example names."""
    images = write_dataset(root / "data", COUNT, [(96, 64)])
    for kind in "images", "labels":
        for copy in f"data/{kind}/val", f"coco/{kind}/train2017", f"coco128/{kind}/train2017":
            shutil.copytree(root / "data" / kind / "train", root / copy)
    for copy in "photos", "train2017", "train/cat", "train/dog":
        shutil.copytree(images, root / copy)
    (root / "data.yaml").write_text(f"train: data/images/train\nval: data/images/val\nnames: {list(CLASSES)}\n")

    coco = dict(
        images=[dict(id=i, file_name=f"{i:06}.jpg", width=96, height=64) for i in range(COUNT)],
        annotations=[dict(id=i, image_id=i, category_id=1 + i % 3, bbox=[8, 8, 40, 30]) for i in range(COUNT)],
        categories=[dict(id=i, name=name) for i, name in enumerate(CLASSES, 1)],
    )
    (root / "annotations").mkdir()
    for name in "annotations/instances_train2017.json", "val.json":
        (root / name).write_text(json.dumps(coco))

    people = write_market(root / "datasets") / "Market-1501-v15.09.15/bounding_box_train"
    for pid in range(40, 48):  # a batch of 64 needs 16 identities
        shutil.copy(min(people.iterdir()), people / f"{pid:04}_c1s1_000000_00.jpg")
    write_rooms(root / "s3dis", 2, 2000)
    settle()
    return root


class Model(torch.nn.Module):
    """Gives 13 scores for each row of anything."""

    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Parameter(torch.zeros(13))

    def forward(self, rows, *others):
        return self.scores.expand(len(rows), -1)


def given_names():
    transform = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
    dataset = fastdl.ImageFolder("train", transform)
    model = Model()
    return dict(
        fastdl=fastdl,
        torch=torch,
        random=random,
        create_dataloader=create_dataloader,
        ShardedSampler=fastdl.samplers.ShardedSampler,
        PKSampler=fastdl.samplers.PKSampler,
        RandomSampler=torch.utils.data.RandomSampler,
        WeightedRandomSampler=torch.utils.data.WeightedRandomSampler,
        root="train",
        path="checkpoint.pt",
        rank=-1,
        epochs=2,
        hyp={},
        mean=[0.5] * 3,
        std=[0.25] * 3,
        transform=transform,
        dataset=dataset,
        loader=fastdl.DataLoader(dataset, 4),
        labels=list(range(16)) * 4,
        weights=[1] * len(dataset),
        image_weights=[1] * COUNT,
        texts=[dict(ids=[5] * size, labels=[8] * size, score=0.5) for size in (2, 3)],
        scenes=[(torch.zeros(3, 8, 8), torch.zeros(size, 4)) for size in (2, 3)],
        samples=[torch.zeros(1024)] * 2,
        collate_fn=fastdl.default_collate,
        allocate=lambda size: torch.empty(size, dtype=torch.uint8),
        model=model,
        optimizer=torch.optim.SGD(model.parameters()),
    )
