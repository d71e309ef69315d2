"""Each framework runs once, in two processes on the loopback interface. The tests read the ranks' reports."""

import functools
import json
import os
import shutil
import socket
import subprocess
import sys
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest
from cases import BATCH, CASES, COUNT, EPOCHS, MOST_STEPS, RANKS, REID, names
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


@pytest.mark.parametrize("name", names(None, "sampler", "batch sampler"))
def test_accelerate(reports, seeding, name):
    check(reports("accelerate", seeding, name), CASES[name], by_getitems=True)


@pytest.mark.parametrize("name", SHARDED)
def test_accelerate_without_preparing_the_loader(reports, seeding, name):
    check(reports("accelerate", seeding, f"{name}, left alone"), CASES[name])


def test_accelerate_is_kept_from_dispatching_one_ranks_share(reports, seeding):
    check_refused(reports("accelerate", seeding, "dispatched")[:1], "a second time")


WAYS = [("torchrun", ""), ("lightning", ""), ("accelerate", ""), ("accelerate", ", left alone")]


def steps_of(ranks):
    """For each epoch and step, the images of all ranks, rank by rank."""
    assert [rank["error"] for rank in ranks] == [None] * RANKS
    epochs = zip(*(rank["epochs"] for rank in ranks), strict=True)
    return [[[n for batch in step for n, _ in batch] for step in zip(*epoch, strict=True)] for epoch in epochs]


@pytest.mark.parametrize(("framework", "how"), WAYS)
@pytest.mark.parametrize("name", [name for name in REID if name.startswith(("PK", "Naive", "Balanced"))])
def test_ranks_get_whole_identities_of_their_own(reports, seeding, name, framework, how):
    if framework == "lightning" and REID[name].sharded_by == "batch sampler":
        check_refused(reports(framework, seeding, name), "use_distributed_sampler=False")
        how = ", left alone"
    epochs = steps_of(reports(framework, seeding, name + how))
    for steps in epochs:
        assert len(steps) == (3 if name.startswith("PK") else MOST_STEPS)
        for step in steps:
            pids = [number % 7 for number in step]
            assert len(step) == RANKS * BATCH and pids[::2] == pids[1::2] and len(set(pids)) == 4
    if name.startswith("PK"):
        # Of the 14 groups, 12 fit. The two that are left out have one new image each.
        assert epochs[0] != epochs[1] and [len(set(chain(*steps))) for steps in epochs] == [COUNT - 2] * EPOCHS


@pytest.mark.parametrize(("framework", "how"), WAYS)
def test_ranks_share_each_permutation(reports, seeding, framework, how):
    for steps in steps_of(reports(framework, seeding, "TrainingSampler" + how)):
        counts = Counter(chain(*steps))
        assert len(counts) == COUNT and set(counts.values()) == {2, 3}


@pytest.mark.parametrize(("framework", "how"), WAYS)
def test_ranks_share_the_test_images_in_order(reports, seeding, framework, how):
    ranks = reports(framework, seeding, "InferenceSampler" + how)
    if (framework, how) == ("accelerate", ""):  # gather_for_metrics joins each step, and cuts off the filling
        assert list(chain(*steps_of(ranks)[0])) == [*range(COUNT), 0]
    else:
        assert [n for rank in ranks for batch in rank["epochs"][0] for n, _ in batch] == list(range(COUNT))
