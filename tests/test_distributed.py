import json

from helpers import run_script
from torch.utils.data import DistributedSampler

SCRIPT = """
    import json, os, sys
    import torch, torch.distributed as dist
    from fastdl.detection import create_dataloader, yolov4

    dist.init_process_group("gloo")
    rank, path = dist.get_rank(), sys.argv[1]
    torch.manual_seed(0)
    with yolov4.torch_distributed_zero_first(rank):
        loader, dataset = create_dataloader(path, 64, 4, 32, augment=True, shuffle=True, rank=rank)
    if rank == 0:
        assert len(list(create_dataloader(path, 64, 4, 32, rect=True)[0])) == 6

    report = {"epochs": []}
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        report["epochs"].append([dataset.im_files.index(name) for batch in loader for name in batch[2]])
    rect, _ = yolov4.create_dataloader(path, 64, 4, 32, False, augment=True, rect=True, local_rank=rank, world_size=2)
    if rank == 0:
        next(iter(rect))  # as for a plot
    report["rect"] = [batch[2] for batch in rect]
    report["unsharded"] = int(next(iter(create_dataloader(path, 64, 4, 32, augment=True)[0]))[0].sum())
    with open(os.path.join(sys.argv[2], f"{rank}.json"), "w") as file:
        json.dump(report, file)
    dist.barrier()
    dist.destroy_process_group()
"""


def test_two_ranks_under_torchrun(small, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "cache"))
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    result = run_script(tmp_path, SCRIPT, small, tmp_path, launcher=torchrun)
    assert result.returncode == 0, result.stderr
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for rank, report in enumerate(reports):
        sampler = DistributedSampler(range(22), 2, rank)
        for epoch, indices in enumerate(report["epochs"]):
            sampler.set_epoch(epoch)
            assert indices == list(sampler)
    assert [len(report["rect"]) for report in reports] == [3, 3]
    assert len({path for report in reports for batch in report["rect"] for path in batch}) == 22
    assert reports[0]["unsharded"] != reports[1]["unsharded"]
