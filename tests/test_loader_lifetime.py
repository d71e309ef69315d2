"""Nothing is left behind."""

import gc
import signal
import threading
import weakref

import pytest
from helpers import run_script, same_batches, texture, write_pair

from fastdl.detection import create_dataloader
from fastdl.loader.prefetch import Prefetcher


@pytest.fixture
def new_threads():
    """The garbage collector is off, so that only reference counts free anything."""
    gc.collect()
    gc.disable()
    before = set(threading.enumerate())
    yield lambda: set(threading.enumerate()) - before
    gc.enable()


def build(path, **options):
    return create_dataloader(path, 64, 2, 32, augment=True, seed=0, **options)[0]


def test_breaking_out_frees_threads_and_buffers(small, new_threads):
    loader = build(small)
    batches = iter(loader)
    next(batches)
    buffers = [weakref.ref(request.running.memory) for request in batches._queue]
    assert any(thread.name == "fastdl" for thread in new_threads()) and buffers
    del batches
    assert not any(thread.name == "fastdl" for thread in new_threads()) and not any(
        ref() is not None for ref in buffers
    )


def test_dropping_a_loader_after_an_epoch_ends_its_threads(small, new_threads):
    loader = build(small)
    list(loader)
    del loader
    assert not any(thread.name == "fastdl" for thread in new_threads())


def test_no_threads_without_workers(small, new_threads):
    next(batches := iter(build(small, workers=0)))
    assert not any(thread.name == "fastdl" for thread in new_threads()) and not batches._queue


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_ends_the_threads_and_loses_no_batch(small, new_threads, monkeypatch, workers):
    batches = iter(build(small, workers=workers))
    seen = [next(batches)]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Prefetcher, "wait", lambda *_: signal.raise_signal(signal.SIGINT))
        next(batches)
    assert not any(thread.name == "fastdl" for thread in new_threads())
    assert same_batches([*seen, *batches], list(build(small)))


@pytest.mark.parametrize("ending", ["exit", "interrupt", "fork"])
def test_the_interpreter_ends_cleanly_in_mid_epoch(tmp_path, ending):
    for i in range(6):  # PNG, so that the threads are often inside Python
        write_pair(tmp_path, f"{i}.png", texture(300, 200), "0 0.5 0.5 0.5 0.5")
    script = """
        import os, signal, sys
        from fastdl.detection import create_dataloader
        loader, dataset = create_dataloader(sys.argv[1], 320, 6, 32, augment=True)
        dataset.indices = list(range(6)) * 10
        next(batches := iter(loader))
        if sys.argv[2] == "fork":
            if os.fork() == 0:
                sys.exit(sum(1 for _ in loader) != 10)
            assert os.wait()[1] == 0
        if sys.argv[2] == "interrupt":
            signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            while True:
                list(loader)
    """
    result = run_script(tmp_path, script, tmp_path / "images", ending)
    assert result.returncode == (-signal.SIGINT if ending == "interrupt" else 0), result.stderr
    assert "Exception ignored" not in result.stderr
