"""What every training loop needs: seeded randomness, mixed precision, and a resumable optimiser."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from a seed, and leave the caller's own generator as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


class Group(NamedTuple):
    weights: Sequence[nn.Parameter]
    learning_rate: float
    weight_decay: float = 0.0


class Optimiser:
    """Fused AdamW, with loss scaling for fp16 and optional clipping of the gradient's norm."""

    def __init__(
        self, groups: Sequence[Group], dtype: torch.dtype, largest_norm: float | None = None
    ) -> None:
        self._groups, self._largest_norm = groups, largest_norm
        # The fused kernel would copy every channels-last weight at each step; flat views avoid it.
        self._flat = {
            weight: _flat(weight.detach()) for group in groups for weight in group.weights
        }
        device = next(iter(self._flat)).device
        self._adam = torch.optim.AdamW(
            [
                {
                    "params": [self._flat[w] for w in group.weights],
                    "weight_decay": group.weight_decay,
                }
                for group in groups
            ],
            fused=device.type != "mps",  # there it does not skip the steps that overflowed
        )
        self._scaler = torch.GradScaler(device.type, enabled=dtype == torch.float16)

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(self._scaler.scale(loss))

    def step(self, rate_share: float = 1.0) -> None:
        """Apply the gradients gathered since the last step."""
        for weight, flat in self._flat.items():
            flat.grad = None if weight.grad is None else _flat(weight.grad)
            weight.grad = None
        for group, settings in zip(self._groups, self._adam.param_groups, strict=True):
            settings["lr"] = group.learning_rate * rate_share
        if self._largest_norm is not None:
            self._scaler.unscale_(self._adam)
            gradients = [flat.grad for flat in self._flat.values() if flat.grad is not None]
            norm = nn.utils.get_total_norm(gradients)
            if norm > self._largest_norm:
                nn.utils.clip_grads_with_norm_(self._flat.values(), self._largest_norm, norm)
        self._scaler.step(self._adam)
        self._scaler.update()
        self._adam.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """Return everything that the next step depends on, other than the weights."""
        moments = {
            f"adam/{number}/{name}": value
            for number, values in self._adam.state_dict()["state"].items()
            for name, value in values.items()
        }
        scaler = self._scaler.state_dict()
        return moments | {f"scaler/{name}": torch.tensor([value]) for name, value in scaler.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take up what `state` returned. Other keys are passed over."""
        adam, scaler = self._adam.state_dict(), {}
        for key, value in state.items():
            match key.split("/"):
                case "adam", number, name:
                    adam["state"].setdefault(int(number), {})[name] = value
                case "scaler", name:
                    scaler[name] = value.item()
        self._adam.load_state_dict(adam)
        if scaler:
            self._scaler.load_state_dict(scaler)


def _flat(tensor: Tensor) -> Tensor:
    """View memory in its own order. Autograd lays a gradient out as its weight is."""
    return tensor.as_strided((tensor.numel(),), (1,))
