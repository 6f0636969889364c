"""What every training loop needs: seeded randomness, mixed precision, and a resumable optimiser."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from labelclean.runtime.muon import Muon


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from a seed, and leave the caller's own generator as it was."""
    is_gpu = device.type != "cpu"
    with torch.random.fork_rng([device] * is_gpu, device_type=device.type if is_gpu else "cuda"):
        # Seeding the GPUs too takes milliseconds, and would reach the caller's generators there.
        (torch.manual_seed if is_gpu else torch.default_generator.manual_seed)(seed)
        yield


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


class ParameterGroup(NamedTuple):
    weights: Sequence[nn.Parameter]
    learning_rate: float
    weight_decay: float = 0.0
    by_muon: bool = False


class Optimiser:
    """Fused AdamW or Muon, with loss scaling for fp16 and optional clipping of the gradient."""

    def __init__(
        self,
        groups: Sequence[ParameterGroup],
        dtype: torch.dtype,
        largest_norm: float | None = None,
    ) -> None:
        self._largest_norm = largest_norm
        # The fused kernel would copy every channels-last weight at each step, so it gets views.
        self._views = {
            weight: _in_memory_order(weight.detach()).view(
                (len(weight), -1) if group.by_muon else -1
            )
            for group in groups
            for weight in group.weights
        }
        adam, muon = (
            [
                {
                    "params": [self._views[weight] for weight in group.weights],
                    "full_rate": group.learning_rate,
                    "weight_decay": group.weight_decay,
                }
                for group in groups
                if group.by_muon == wanted
            ]
            for wanted in (False, True)
        )
        device = next(iter(self._views)).device
        # On MPS the fused kernel does not skip the steps in which fp16 overflowed.
        self._parts: dict[str, torch.optim.Optimizer] = {
            "adam": torch.optim.AdamW(adam, fused=device.type != "mps")
        }
        if muon:
            self._parts["muon"] = Muon(muon, dtype)
        self._scaler = torch.GradScaler(device.type, enabled=dtype == torch.float16)

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(self._scaler.scale(loss))

    def step(self, rate_share: float = 1.0) -> None:
        """Apply the gradients gathered since the last step."""
        for weight, view in self._views.items():
            view.grad = None if weight.grad is None else _in_memory_order(weight.grad).view_as(view)
            weight.grad = None
        for part in self._parts.values():
            self._scaler.unscale_(part)
            for group in part.param_groups:
                group["lr"] = group["full_rate"] * rate_share
        if self._largest_norm is not None:
            views = list(self._views.values())
            norm = nn.utils.get_total_norm([view.grad for view in views if view.grad is not None])
            # It is seldom too large. Looking saves a CPU a pass, but would wait for a GPU.
            if not norm.is_cpu or norm > self._largest_norm:
                nn.utils.clip_grads_with_norm_(views, self._largest_norm, norm)
        for part in self._parts.values():
            self._scaler.step(part)
            part.zero_grad()
        self._scaler.update()

    def state(self) -> dict[str, Tensor]:
        """Return everything that the next step depends on, other than the weights."""
        moments = {
            f"{kind}/{number}/{name}": value
            for kind, part in self._parts.items()
            for number, values in part.state_dict()["state"].items()
            for name, value in values.items()
        }
        scaler = self._scaler.state_dict()
        return moments | {f"scaler/{name}": torch.tensor([value]) for name, value in scaler.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load what `state` returned. Other keys are ignored."""
        parts, scaler = {kind: part.state_dict() for kind, part in self._parts.items()}, {}
        for key, value in state.items():
            match key.split("/"):
                case kind, number, name:
                    parts[kind]["state"].setdefault(int(number), {})[name] = value
                case "scaler", name:
                    scaler[name] = value.item()
        for kind, part in self._parts.items():
            part.load_state_dict(parts[kind])
        if scaler:
            self._scaler.load_state_dict(scaler)


def _in_memory_order(tensor: Tensor) -> Tensor:
    """Flatten without a copy. Autograd lays a gradient out as its weight is."""
    return tensor.as_strided((tensor.numel(),), (1,))
