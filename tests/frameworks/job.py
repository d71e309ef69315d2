"""One rank of a job: `torchrun job.py FRAMEWORK DATA REPORTS` trains on every case, and reports what it was given."""

import json
import multiprocessing
import os
import random
import sys
import zlib
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from cases import CASES, DISAGREEING, EPOCHS, MOST_STEPS, REID

from fastdl.images.adopt import Adopted
from fastdl.loader.native import NativeDataset

RANK = int(os.environ["RANK"])


def model():
    return torch.nn.Linear(3, 1)


def loss(network, batch):
    return network(batch[0].float().mean((2, 3)) / 255).square().mean()


def plain_loop(loader, see, network, backward=torch.Tensor.backward):
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    for epoch in range(EPOCHS):
        for sampler in loader.sampler, loader.batch_sampler:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        for batch in islice(loader, MOST_STEPS):
            see(epoch, batch)
            optimizer.zero_grad()
            backward(loss(network, batch))
            optimizer.step()


def torchrun(loader, see):
    plain_loop(loader, see, torch.nn.parallel.DistributedDataParallel(model()))


def lightning(loader, see, **options):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = model()

        def training_step(self, batch, number):
            see(self.current_epoch, batch)
            return loss(self.network, batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    limits = dict(max_epochs=EPOCHS, limit_train_batches=MOST_STEPS)
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **limits, **quiet, **options).fit(Module(), loader)


def accelerate(loader, see, prepare=True):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == 2
    loader = accelerator.prepare(loader) if prepare else loader
    plain_loop(loader, see, accelerator.prepare(model()), accelerator.backward)


def dispatch(loader, see):
    """Only the first rank reads, and the others would wait for it."""
    from accelerate.data_loader import prepare_data_loader

    if RANK == 0:
        see(0, next(iter(prepare_data_loader(loader, torch.device("cpu"), put_on_device=True, dispatch_batches=True))))


def runs(framework):
    """(name, case, how to train on it)"""
    if framework == "torchrun":
        yield "disagreeing", DISAGREEING, lambda loader, see: see(0, next(iter(loader)))
    if framework == "accelerate":
        yield "dispatched", CASES["detection, EvaluationSampler"], dispatch
    for name, case in (CASES | REID).items():
        if framework == "torchrun" and case.sharded_by:
            yield name, case, torchrun
        if framework == "lightning":
            yield name, case, lightning
            if case.sharded_by == "batch sampler":
                yield f"{name}, left alone", case, lambda *given: lightning(*given, use_distributed_sampler=False)
        if framework == "accelerate" and case.sharded_by in (None, "sampler", "batch sampler"):
            yield name, case, accelerate
        if framework == "accelerate" and case.sharded_by:
            yield f"{name}, left alone", case, lambda *given: accelerate(*given, prepare=False)


def count_calls(owner, name, counter):
    """The counter is shared with forked workers."""
    original = getattr(owner, name)

    def counted(self, indices, *rest):
        with counter.get_lock():
            counter.value += len(indices) > 1
        return original(self, indices, *rest)

    setattr(owner, name, counted)
    return lambda: setattr(owner, name, original)


def observe(case, train, root, seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    epochs = [[] for _ in range(EPOCHS)]
    planned, by_getitems = multiprocessing.Value("i"), multiprocessing.Value("i")

    def see(epoch, batch):
        pixels = [zlib.crc32(image.contiguous().numpy()) for image in batch[0]]
        epochs[epoch].append(list(zip(case.numbers(batch), pixels, strict=True)))

    loader = case.build(root, RANK)
    # fastdl's loader plans an image folder through Adopted; any other loader, through the folder itself.
    undo = [count_calls(planner, "_plan", planned) for planner in (type(loader.dataset), Adopted)]
    undo.append(count_calls(NativeDataset, "_load", by_getitems))
    error = None
    try:
        train(loader, see)
    except (RuntimeError, TypeError) as raised:
        error = str(raised)
    for restore in undo:
        restore()
    dist.barrier()
    return {"epochs": epochs, "error": error, "planned": planned.value, "by_getitems": by_getitems.value}


def main(framework, root, reports):
    multiprocessing.set_start_method("fork", force=True)  # for count_calls
    if framework == "accelerate":
        from accelerate import PartialState

        PartialState(cpu=True, backend="gloo")
    else:
        dist.init_process_group("gloo")
    report = {
        seeding: {name: observe(case, train, Path(root), seed) for name, case, train in runs(framework)}
        for seeding, seed in {"alike": 0, "apart": RANK}.items()
    }
    Path(reports, f"{RANK}.json").write_text(json.dumps(report))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
