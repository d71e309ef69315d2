import multiprocessing
import os
import signal
from pathlib import Path

import pytest
from helpers import write_pairs

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

# A shell starts its background jobs with Ctrl-C ignored, and their children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The fork server imports a script's main module once, for all workers. Here that is pytest, which leaves these to each.
multiprocessing.set_forkserver_preload(["torch", "torchvision", "cv2", "pytest", "fastdl.loader"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FASTDL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def forking():
    """For tests whose workers must inherit closures, patches or the environment."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The image folder of 22 small pairs. Tests do not change it."""
    sizes = [(40 + 17 * i % 90, 36 + 29 * i % 80) for i in range(22)]
    return write_pairs(tmp_path_factory.mktemp("small"), sizes)
