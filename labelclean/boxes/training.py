"""The training loop of the small networks, which are cached by what they learnt from."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load, save
from torch import Tensor, nn

from labelclean.runtime.cache import Cache

_WARM_UP, _DECAY = 0.08, 0.1
_NOISE_VALUES = 1 << 21


class Noise:
    """Adds Gaussian noise, which keeps a network from memorising. Drawing it anew is slow."""

    def __init__(self, deviation: float) -> None:
        generator = torch.Generator().manual_seed(0)
        self._values = deviation * torch.randn(_NOISE_VALUES, generator=generator)

    def __call__(self, inputs: Tensor) -> Tensor:
        start = int(torch.randint(_NOISE_VALUES - inputs.numel(), ()))
        return inputs + self._values[start : start + inputs.numel()].view_as(inputs)


def fingerprint(*arrays: NDArray[Any]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def trained[Network: nn.Module](
    build: Callable[[], Network],
    loss_of: Callable[[Network, Any], Tensor],
    batches: NDArray[Any],
    learning_rate: float,
    data: bytes,
    cache: Cache,
) -> Network:
    """Build a network, and take a step for each row of `batches`. `data` is their fingerprint."""
    key = data + fingerprint(batches)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(int(batches[0, 0]))
        network = build()
        if stored := dict(cache.fetch([key])):
            network.load_state_dict(load(stored[key]))
            return network.requires_grad_(False)
        optimiser = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.98), weight_decay=_DECAY, fused=True
        )
        for step, batch in enumerate(batches):
            done = (step + 0.5) / len(batches)
            optimiser.param_groups[0]["lr"] = learning_rate * min(done / _WARM_UP, 1 - done)
            optimiser.zero_grad()
            loss_of(network, batch).backward()
            optimiser.step()
    cache.store([(key, save(network.state_dict()))])
    return network.requires_grad_(False)
