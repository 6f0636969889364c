"""Small tensors that are sent to a device once. Each sending would wait for the work before it."""

from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=1024)
def constant(values: tuple[object, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a shared tensor, which must not be changed."""
    with torch.inference_mode(False):  # or training could not use what inference had made
        return torch.tensor(values, dtype=dtype, device=device)


def constant_like(values: tuple[float, ...], tensor: Tensor) -> Tensor:
    return constant(values, tensor.dtype, tensor.device)
