import importlib.util
import tempfile

import pytest
from offline import go_offline

from fastdl.cli.synthetic import CLASSES, write_dataset

if importlib.util.find_spec("matplotlib"):  # both trainers need it
    _settings = tempfile.TemporaryDirectory()
    go_offline(_settings.name)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A data.yaml whose 21 images serve both splits."""
    root = tmp_path_factory.mktemp("shapes")
    images = write_dataset(root, 21, [(96, 64), (64, 96), (131, 57), (80, 80), (50, 33)])
    (root / "data.yaml").write_text(f"train: {images}\nval: {images}\nnc: 3\nnames: {list(CLASSES)}\n")
    return root / "data.yaml"
