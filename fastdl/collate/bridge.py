"""What the core is told about torch, to which it is not linked."""

from typing import Any

import numpy as np
import torch
from torch._C import _len_torch_dispatch_stack, _len_torch_function_stack
from torch.autograd import forward_ad

from fastdl import _core
from fastdl.collate.memory import allocator


def _dtypes() -> dict[Any, torch.dtype]:
    """torch's dtype for each NumPy dtype and scalar type that the core may copy."""
    dtypes: dict[Any, torch.dtype] = {float: torch.float64, int: torch.int64, bool: torch.bool}
    for name in "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64":
        dtypes[np.dtype(name).type] = dtypes[np.dtype(name)] = getattr(torch, name)
    for name in "uint16", "uint32", "uint64", "complex64", "complex128":
        dtypes[np.dtype(name)] = getattr(torch, name)
    return dtypes


# DLPack's table of C functions describes a tensor without making objects. A torch without it is asked for capsules.
TORCH = _core.Torch(getattr(torch.Tensor, "__dlpack_c_exchange_api__", None), _dtypes(), allocator)


def is_intercepted() -> bool:
    """True where torch's operations do more than move bytes: under a default device, a tracer or forward-mode AD."""
    return bool(_len_torch_function_stack() or _len_torch_dispatch_stack()) or forward_ad._current_level >= 0
