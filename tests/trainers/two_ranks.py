"""Trains through Ultralytics' own relaunch for several GPUs, with two CPU processes in their place."""

import json
import sys

import torch
from ultralytics import YOLO

from fastdl.detection.ultralytics import Trainer


class OnTwoCpus(Trainer):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.world_size, self.seen = 2, {}
        self.ddp = not torch.distributed.is_torchelastic_launched()

    def _setup_ddp(self):
        torch.distributed.init_process_group("gloo")
        stock = torch.nn.parallel.DistributedDataParallel.__init__
        torch.nn.parallel.DistributedDataParallel.__init__ = lambda self, model, **_: stock(self, model)

    def preprocess_batch(self, batch):
        self.seen.setdefault(self.epoch, []).extend(batch["im_file"])
        return super().preprocess_batch(batch)

    def final_eval(self):
        """Reports instead: under several ranks, Ultralytics' final validation insists on a GPU."""
        kinds = [type(loader).__module__ for loader in (self.train_loader, self.validator.dataloader)]
        objects = self.validator.metrics.nt_per_class  # pooled on rank 0
        report = dict(
            epochs=list(self.seen.values()), loaders=kinds, objects=None if objects is None else int(sum(objects))
        )
        (self.save_dir / f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    model, data, project = sys.argv[1:]
    settings = dict(epochs=2, imgsz=64, batch=8, device="cpu", plots=False, project=project, name="run")
    YOLO(model).train(data=data, trainer=OnTwoCpus, **settings)
