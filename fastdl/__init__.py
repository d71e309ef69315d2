"""fastdl: a faster drop-in DataLoader for PyTorch."""

from fastdl._errors import BadFileError
from fastdl.loader import DataLoader

__all__ = ["BadFileError", "DataLoader"]
