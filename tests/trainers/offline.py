"""Keeps the trainers off the network, and away from the user's own settings."""

import os
import shutil
import socket
import sys
from pathlib import Path
from unittest.mock import MagicMock

_LOCAL = (None, "localhost", "127.0.0.1")


def go_offline(folder):
    """Call it before importing them."""
    import matplotlib

    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLOv5_AUTOINSTALL="false",
        NO_ALBUMENTATIONS_UPDATE="1",
        YOLO_CONFIG_DIR=str(folder),
        YOLOV5_CONFIG_DIR=str(folder),
    )
    # Both would download a font for their plots.
    for place in Path(folder), Path(folder, "Ultralytics"):
        place.mkdir(exist_ok=True)
        shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), place / "Arial.ttf")

    # YOLOv5's trainer imports this cloud client, which a local run never uses.
    sys.modules.update(dict.fromkeys(["roboflow", "roboflow.core", "roboflow.core.version"], MagicMock()))

    look_up = socket.getaddrinfo

    def look_up_locally(host, *arguments, **keywords):
        if host not in _LOCAL:
            raise socket.gaierror(f"this run stays offline, and does not look up {host}")
        return look_up(host, *arguments, **keywords)

    socket.getaddrinfo = look_up_locally
