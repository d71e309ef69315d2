"""Each framework runs once, in two processes on the loopback interface. The tests read the ranks' reports."""

import functools
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from cases import CASES, COUNT, EPOCHS, RANKS, names
from helpers import write_pairs

pytestmark = pytest.mark.parametrize("seeding", ["alike", "apart"])


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for image in write_pairs(root, [(60 + 3 * i, 120 - 2 * i) for i in range(COUNT)]).iterdir():
        (root / "classes" / image.stem).mkdir(parents=True)
        shutil.copy(image, root / "classes" / image.stem)
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))

    @functools.cache
    def run(framework):
        folder = tmp_path_factory.mktemp(framework)
        torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={RANKS}"
        command = [sys.executable, *torchrun, Path(__file__).with_name("job.py"), framework, root, folder]
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
        with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as job:
            try:
                errors = job.communicate(timeout=300)[1]
            except subprocess.TimeoutExpired:
                job.terminate()  # torchrun then ends its ranks, which it could not if killed
                errors = job.communicate()[1]
        return folder, job.returncode, errors

    def read(framework, seeding, name):
        folder, status, errors = run(framework)
        assert status == 0, errors[-6000:]
        return [json.loads((folder / f"{rank}.json").read_text())[seeding][name] for rank in range(RANKS)]

    return read


def check(ranks, case, by_getitems=False):
    assert [rank["error"] for rank in ranks] == [None] * RANKS
    orders, pictures = [], []
    for epoch in range(EPOCHS):
        steps = [rank["epochs"][epoch] for rank in ranks]
        samples = [sample for batches in steps for batch in batches for sample in batch]
        orders.append([number for number, _ in samples])
        pictures += [pixels for _, pixels in samples]
        assert len(steps[0]) == len(steps[1])
        assert set(orders[-1]) == set(range(COUNT))
        assert len(samples) <= COUNT + (not case.exact)
    assert (orders[0] != orders[1]) == case.shuffled
    assert len(set(pictures)) == len(pictures), "an augmentation was repeated"
    for rank in ranks:
        batches = sum(map(len, rank["epochs"]))
        assert rank["planned"] >= batches
        assert rank["by_getitems"] == (batches if by_getitems else 0)


def check_refused(ranks, words):
    for rank in ranks:
        assert words in rank["error"] and not any(rank["epochs"])


SHARDED = names("torch", "create_dataloader", "sampler", "batch sampler")


@pytest.mark.parametrize("name", SHARDED)
def test_torchrun(reports, seeding, name):
    check(reports("torchrun", seeding, name), CASES[name])


def test_ranks_that_disagree_are_caught(reports, seeding):
    errors = [rank["error"] for rank in reports("torchrun", seeding, "disagreeing") if rank["error"]]
    assert len(errors) == 1 and "another order" in errors[0]


@pytest.mark.parametrize("name", names(None, "torch", "create_dataloader", "sampler", "batch sampler"))
def test_lightning(reports, seeding, name):
    case = CASES[name]
    # Lightning shuffles whatever it shards for training.
    check(reports("lightning", seeding, name), case._replace(shuffled=case.shuffled or not case.sharded_by))


@pytest.mark.parametrize("name", names("batch sampler"))
def test_lightning_without_its_sharding(reports, seeding, name):
    check(reports("lightning", seeding, f"{name}, left alone"), CASES[name])


@pytest.mark.parametrize("name", names(None))
def test_accelerate(reports, seeding, name):
    check(reports("accelerate", seeding, name), CASES[name], by_getitems=True)


@pytest.mark.parametrize("name", SHARDED)
def test_accelerate_without_preparing_the_loader(reports, seeding, name):
    check(reports("accelerate", seeding, f"{name}, left alone"), CASES[name])


@pytest.mark.parametrize("name", names("sampler", "batch sampler"))
def test_accelerate_is_kept_from_sharding_twice(reports, seeding, name):
    check_refused(reports("accelerate", seeding, name), "a second time")


def test_accelerate_is_kept_from_dispatching_one_ranks_share(reports, seeding):
    check_refused(reports("accelerate", seeding, "dispatched")[:1], "a second time")
