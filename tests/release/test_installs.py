"""Installs what `make release-check` has built, as a user would, outside the checkout."""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
HEAVY = re.compile(r"torch|triton|(nvidia|cuda)[-_].*")


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def borrowed(tmp_path_factory):
    """Links to torch's gigabytes. pip brings all else, so a dependency that is not declared is missed."""
    folder = tmp_path_factory.mktemp("borrowed")
    for package in importlib.metadata.distributions():
        if HEAVY.fullmatch(package.name):
            for name in {file.parts[0] for file in package.files} - {"..", *os.listdir(folder)}:
                (folder / name).symlink_to(package.locate_file(name))
    return folder


@pytest.fixture(scope="module", params=["*.whl", "*.tar.gz", "git"])
def home(request, tmp_path_factory, borrowed):
    """A new environment with fastdl in it."""
    [source] = [f"git+{ROOT.as_uri()}"] if request.param == "git" else ROOT.glob(f"dist/{request.param}")
    home = tmp_path_factory.mktemp("home")
    run(sys.executable, "-m", "venv", home, cwd=home)
    Path(sysconfig.get_path("purelib", "posix_prefix", {"base": home}), "borrowed.pth").write_text(f"{borrowed}\n")
    run(home / "bin/pip", "install", "--no-compile", source, cwd=home)
    return home


def test_the_demo_runs(home):
    result = run(home / "bin/fastdl", "demo", "--images", "16", "--epochs", "1", cwd=home)
    assert "samples/s" in result.stdout and "warning" not in result.stderr
    with Image.open(home / "demo-batch.png") as picture:
        assert picture.size == (4 * 640, 4 * 640)


def test_every_module_imports_from_the_environment(home):
    script = """if True:
        import importlib, pkgutil, fastdl
        for module in pkgutil.walk_packages(fastdl.__path__, "fastdl."):
            if not module.name.startswith("fastdl.detection.ultralytics."):
                print(importlib.import_module(module.name).__file__)
    """
    files = list(map(Path, run(home / "bin/python", "-c", script, cwd=home).stdout.splitlines()))
    assert {"dataloader.py", "yolo.py"} <= {file.name for file in files}
    assert all(file.is_relative_to(home) for file in files)


@pytest.mark.parametrize("home", ["*.whl"], indirect=True)
def test_type_checkers_see_the_types(home):
    script = "import fastdl, fastdl._core as core; reveal_type(fastdl.DataLoader); reveal_type(core.bind_turbojpeg)"
    printed = run(sys.executable, "-m", "mypy", "--python-executable", home / "bin/python", "-c", script, cwd=home)
    loader, function, _ = printed.stdout.splitlines()
    assert "num_workers" in loader and "-> bool" in function.replace("builtins.", "")
