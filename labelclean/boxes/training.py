"""The one training loop of the small networks."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)

_WARM_UP = 0.08
_NOISE_VALUES = 1 << 21


class Noise:
    """Adds Gaussian noise, which keeps a network from memorising. Drawing it anew is slow."""

    def __init__(self, deviation: float, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        self._values = deviation * torch.randn(_NOISE_VALUES, generator=generator)

    def __call__(self, inputs: Tensor) -> Tensor:
        start = int(torch.randint(_NOISE_VALUES - inputs.numel(), ()))
        return inputs + self._values[start : start + inputs.numel()].view_as(inputs)


def trained(
    build: Callable[[], Network],
    loss_of: Callable[[Network], Tensor],
    steps: int,
    learning_rate: float,
    decay: float,
    seed: int,
) -> Network:
    """Build a network and train it. `loss_of` may draw from torch's generator."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        network = build()
        optimiser = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.98), weight_decay=decay, fused=True
        )
        for step in range(steps):
            done = (step + 0.5) / steps
            optimiser.param_groups[0]["lr"] = learning_rate * min(done / _WARM_UP, 1 - done)
            optimiser.zero_grad()
            loss_of(network).backward()
            optimiser.step()
    return network.eval().requires_grad_(False)
