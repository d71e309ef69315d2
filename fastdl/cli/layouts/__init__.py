"""Tells the layouts of data sets apart. Each has a module here, which does for it what the commands need."""

import importlib
import os
from argparse import Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastdl.cli.layouts.base import Data

# In the order in which they are tried: any folder of folders could pass for the last.
LAYOUTS = "s3dis", "reid", "yolo", "folder"


def open_data(options: Namespace) -> "Data":
    path = options.path
    os.stat(path)  # says why, if it is not there
    for name in [options.layout] if options.layout else LAYOUTS:
        layout = importlib.import_module(f"{__name__}.{name}")
        if options.layout or layout.recognises(path):
            if options.image_folder is None:
                return layout.Layout(path)
            if name != "yolo":
                raise ValueError(f"--image-folder is for COCO JSON, but the layout of {path} is {name}")
            return layout.Layout(path, options.image_folder)
    raise ValueError(f"{path} is in none of the layouts {', '.join(LAYOUTS)}; --layout shows what one of them misses")
