"""Building a timm network, with its weights."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone, fitting_weights
from labelclean.runtime.observer import Observer
from labelclean.runtime.weights import hub_weights

_BLOCK_NUMBER = re.compile(r"\.\d+\.")


class Normaliser:
    """Turns (n, side, side, 3) bytes into a network's (n, 3, side, side) input."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        self._mean = 255 * torch.tensor(mean, device=device)
        self._gain = 1 / (255 * torch.tensor(std, device=device))

    def __call__(self, pixels: Tensor) -> Tensor:
        levels = pixels.float()
        return levels.sub_(self._mean).mul_(self._gain).permute(0, 3, 1, 2)


def timm_model(backbone: Backbone, observer: Observer, **variant: Any) -> Any:
    """Return a pretrained timm network that outputs pooled features, or a `variant` of it."""
    import timm

    try:
        config = (
            timm.models.get_pretrained_cfg(backbone.name) if timm.is_model(backbone.name) else None
        )
    except RuntimeError:  # a known network under an unknown tag
        config = None
    if config is None or not (config.hf_hub_id or backbone.weights_file):
        raise InputError(
            f"--backbone {backbone.name}: timm has no pretrained network of that name, and there "
            "is no such file. Choose one from timm.list_pretrained(), such as resnet18.a1_in1k."
        )
    # Given a file, timm leaves the network alone; by name it would ask the hub on every run.
    file = backbone.weights_file or hub_weights(config.hf_hub_id, None, observer)
    sizing = {"img_size": backbone.side_px} if config.fixed_input_size else {}
    create = partial(
        timm.create_model,
        backbone.name,
        pretrained=True,
        pretrained_cfg_overlay={"file": str(file), "custom_load": False},
    )
    with fitting_weights(backbone):
        model = create(num_classes=0, **sizing).eval()
        # Without its classifier, timm loads what fits and leaves the rest random.
        with safe_open(file, "pt") as stored:
            if absent := dict(model.named_parameters()).keys() - set(stored.keys()):
                raise KeyError(f"no weights for {min(absent)}")
            if surplus := further_layers(model, stored.keys()):
                raise KeyError(f"no layer for {surplus[0]}")
        with torch.no_grad():
            model(torch.zeros(1, 3, backbone.side_px, backbone.side_px))
        return create(**variant) if variant else model


def further_layers(network: torch.nn.Module, stored: Iterable[str]) -> list[str]:
    """Name the stored weights that belong to a deeper network of the same family."""
    own = dict(network.named_parameters()).keys()
    kinds = {_BLOCK_NUMBER.sub(".", name) for name in own}
    return sorted(name for name in set(stored) - own if _BLOCK_NUMBER.sub(".", name) in kinds)
