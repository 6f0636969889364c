"""A timm network as four feature maps, at strides 4 to 32."""

from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from labelclean.detector.pyramid import STRIDES
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.networks import timm_model
from labelclean.runtime.observer import Observer

_TRIAL_PX = 64


class FeatureMaps(nn.Module):
    """Takes (n, height, width, 3) bytes.

    As in the reference, the layers before the first map and all BatchNorm statistics are frozen.
    """

    def __init__(self, name: str, network: Any) -> None:
        super().__init__()
        strides = list(network.feature_info.reduction())
        if not set(STRIDES[:4]) <= set(strides):
            raise _unsuited(name, f"its maps have the strides {strides}")
        self.network = network
        self._chosen = [len(strides) - 1 - strides[::-1].index(stride) for stride in STRIDES[:4]]
        self.widths = [network.feature_info.channels()[index] for index in self._chosen]
        self._channels_last = getattr(network, "output_fmt", "") == "NHWC"
        self.mean = nn.Buffer(255 * torch.tensor(network.pretrained_cfg["mean"]))
        self.std = nn.Buffer(255 * torch.tensor(network.pretrained_cfg["std"]))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = self.network(pixels.float().sub_(self.mean).div_(self.std).permute(0, 3, 1, 2))
        order = (0, 3, 1, 2) if self._channels_last else (0, 1, 2, 3)
        return [maps[index].permute(order) for index in self._chosen]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def freeze_early_layers(self) -> None:
        """Find the layers by their gradients, since every family of networks names them anew."""
        parameters = list(self.parameters())
        with torch.enable_grad():
            maps = self.eval()(torch.zeros(1, _TRIAL_PX, _TRIAL_PX, 3))
            before_first, before_any = (
                torch.autograd.grad(
                    [each.sum() for each in part], parameters, retain_graph=True, allow_unused=True
                )
                for part in (maps[:1], maps)
            )
        for parameter, early, used in zip(parameters, before_first, before_any, strict=True):
            parameter.requires_grad_(early is None and used is not None)


def pretrained_maps(backbone: Backbone, observer: Observer) -> FeatureMaps:
    """Return a backbone ready to be trained."""
    if timm.is_model(backbone.name):
        with torch.device("meta"):  # refuse an unsuited network before its weights are fetched
            blank_maps(backbone.name.partition(".")[0])
    maps = FeatureMaps(backbone.name, timm_model(backbone, observer, **_options(backbone.name)))
    maps.freeze_early_layers()
    return maps


def blank_maps(name: str) -> FeatureMaps:
    """Return a backbone without weights, for a checkpoint to fill."""
    if not timm.is_model(name):  # timm would take other names for places to download from
        raise InputError(f"This version of timm has no network named {name}. Upgrade timm.")
    try:
        return FeatureMaps(name, timm.create_model(name, **_options(name)))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise _unsuited(name, str(error)) from error


def _options(name: str) -> dict[str, Any]:
    config = timm.models.get_pretrained_cfg(name.partition(".")[0])
    is_fixed = config is not None and config.fixed_input_size
    return {"features_only": True, **({"strict_img_size": False} if is_fixed else {})}


def _unsuited(name: str, reason: str) -> InputError:
    return InputError(
        f"--backbone {name} cannot serve a detector, which needs feature maps at strides 4, 8, 16 "
        f"and 32 from images of any size ({reason}). Choose one such as resnet50 or convnext_tiny."
    )
