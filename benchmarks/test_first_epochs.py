"""Each of the first epochs with an empty cache folder. Compare them with the peers' steady rates."""

import time

import classifiers
import contenders
import pytest

LOADERS = {
    "detection training": lambda folder: contenders.fastdl(folder, contenders.Job("photos", train=True)),
    "detection training, cached": lambda folder: contenders.fastdl(folder, contenders.Job("photos", True, cache="ram")),
    "classification training": lambda folder: classifiers.ours(folder, classifiers.Job(classifiers.training)),
    "classification, cached": lambda folder: classifiers.ours(
        folder, classifiers.Job(classifiers.training, cache="ram")
    ),
}


@pytest.mark.parametrize("case", LOADERS)
def test_epochs(benchmark, report, photos, thumbnails, tmp_path, monkeypatch, case):
    next(iter(LOADERS[case](thumbnails)))  # compiles the planner
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path))
    loader, rates = LOADERS[case](photos), []

    def epoch():
        start = time.perf_counter()
        rates.append(sum(len(batch[0]) for batch in loader) / (time.perf_counter() - start))

    benchmark.pedantic(epoch, rounds=6)
    for number, rate in enumerate(rates, 1):
        report(f"{case}, by epoch", f"#{number}", rate, "samples/s")
