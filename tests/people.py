"""A small re-identification data set, and fast-reid itself."""

import collections.abc
import importlib
import sys
import types

import pytest
from helpers import settle, texture
from PIL import Image

PIDS = 2, 10, 7, 1, 33, 4, 5, 6  # of the training set; identity n of them has 3 + n images


def write_market(root):
    """Training has 52 images, the query 6, and the gallery 14 and a junk one."""
    names = {
        "bounding_box_train": [(pid, i) for n, pid in enumerate(PIDS) for i in range(3 + n)],
        "query": [(pid, 0) for pid in range(100, 106)],
        "bounding_box_test": [(-1, 0), *((pid, i) for pid in (0, *range(100, 106)) for i in (1, 2))],
    }
    for split, files in names.items():
        (folder := root / "Market-1501-v15.09.15" / split).mkdir(parents=True)
        for pid, i in files:
            name = f"{pid if pid < 0 else format(pid, '04')}_c{1 + i % 3}s1_{i:06}_00.jpg"
            Image.fromarray(texture(64, 128, 20 * abs(pid) + i)).save(folder / name)
    settle()
    return root


def fastreid_module(name, monkeypatch):
    """fast-reid predates torch 2 and Python 3.10. Its evaluator imports faiss, which only re-ranking uses."""
    pytest.importorskip("fastreid")
    monkeypatch.setitem(sys.modules, "torch._six", types.SimpleNamespace(string_classes=str))
    monkeypatch.setattr(collections, "Mapping", collections.abc.Mapping, raising=False)
    monkeypatch.setitem(sys.modules, "faiss", types.SimpleNamespace(METRIC_L2=1))
    return importlib.import_module(f"fastreid.{name}")
