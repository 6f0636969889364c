"""A detector's backbone: four feature maps, at strides 4 to 32."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from labelclean.detector.layers.equivariant import made_equivariant
from labelclean.detector.layers.internimage import InternImage
from labelclean.detector.layers.lsknet import LSKNet
from labelclean.detector.layers.own_network import OwnNetwork
from labelclean.detector.layers.pyramid import STRIDES
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.networks import further_layers, timm_model
from labelclean.runtime.observer import Observer

_TRIAL_PX = 64
_IN_A_DETECTOR = "backbone.network."
_TIMM_NAMES = {"swin-t": "swin_tiny_patch4_window7_224.ms_in1k"}


def _equivariant(name: str) -> nn.Module:
    plain: nn.Module = timm.create_model(name, features_only=True)
    return made_equivariant(plain)


# No weights are fetched for these. LSKNet's are non-commercial, and ReDet's are for other filters.
OWN_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "lsknet-t": partial(LSKNet, widths=(32, 64, 160, 256), depths=(3, 3, 5, 2)),
    "lsknet-s": partial(LSKNet, widths=(64, 128, 320, 512), depths=(2, 2, 4, 2)),
    "internimage-t": partial(InternImage, 64, (4, 4, 18, 4), deepest_drop=0.2, norms_after=False),
    "internimage-s": partial(InternImage, 80, (4, 4, 21, 4), deepest_drop=0.3, norms_after=True),
    "internimage-b": partial(InternImage, 112, (4, 4, 21, 4), deepest_drop=0.4, norms_after=True),
    "reresnet18": partial(_equivariant, "resnet18"),
    "reresnet50": partial(_equivariant, "resnet50"),
}


class FeatureMaps(nn.Module):
    """Takes (n, height, width, 3) bytes."""

    def __init__(self, name: str, network: Any) -> None:
        super().__init__()
        self._name, self.is_pretrained = name, False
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

    def train(self, mode: bool = True, may_measure: bool = True) -> Self:
        """BatchNorm updates its statistics only when training from scratch, until frozen."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train(mode and may_measure and not self.is_pretrained)
        return self

    def prepare(self, is_pretrained: bool) -> Self:
        """Freeze unused layers and, in a pretrained network, those that MMRotate freezes.

        That is every layer before the first map, and BatchNorm's statistics. The layers are found
        by their gradients, since each family of networks has its own names.
        """
        self.is_pretrained = is_pretrained
        parameters = list(self.parameters())
        with torch.enable_grad():
            try:
                maps = self.eval()(torch.zeros(1, _TRIAL_PX, _TRIAL_PX, 3))
            except (RuntimeError, AssertionError) as error:
                raise _unsuited(self._name, str(error)) from error
            before_first, before_any = (
                torch.autograd.grad(
                    [each.sum() for each in part], parameters, retain_graph=True, allow_unused=True
                )
                for part in (maps[:1], maps)
            )
        for parameter, early, used in zip(parameters, before_first, before_any, strict=True):
            parameter.requires_grad_(used is not None and (early is None or not is_pretrained))
        return self


def trainable_backbone(backbone: Backbone, observer: Observer) -> FeatureMaps:
    """Return a backbone with the weights that were named, or its published ones, or none."""
    name, file = _TIMM_NAMES.get(backbone.name, backbone.name), backbone.weights_file
    if name not in OWN_NETWORKS and not timm.is_model(name):
        raise InputError(
            f"--backbone {name} is no network, and no file. Choose {', '.join(OWN_NETWORKS)}, "
            f"{', '.join(_TIMM_NAMES)}, or one from timm.list_models(), such as resnet50."
        )
    family = name.partition(".")[0]
    if name not in OWN_NETWORKS:
        with torch.device("meta"):  # refuse an unsuited network before its weights are fetched
            untrained_backbone(family)
    if file is None and (name in OWN_NETWORKS or (name == family and not _is_published(name))):
        observer.warn(
            f"{name} has no pretrained weights to fetch, so it is trained from scratch. That "
            "usually takes more data and epochs. To start from weights, pass --weights FILE."
        )
        return untrained_backbone(name).prepare(is_pretrained=False)
    if file is not None and (weights := _own_weights(name, file)):
        maps = untrained_backbone(name)
        _fill(maps.network, weights, name, file)
    else:
        network = timm_model(replace(backbone, name=name), observer, **_options(name))
        maps = FeatureMaps(name, network)
    return maps.prepare(is_pretrained=True)


def untrained_backbone(name: str) -> FeatureMaps:
    """Return a backbone with random weights."""
    name = _TIMM_NAMES.get(name, name)
    if name in OWN_NETWORKS:
        return FeatureMaps(name, OWN_NETWORKS[name]())
    if not timm.is_model(name):  # timm would take other names for places to download from
        raise InputError(f"This version of timm has no network named {name}. Upgrade timm.")
    try:
        return FeatureMaps(name, timm.create_model(name, **_options(name)))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise _unsuited(name, str(error)) from error


def _is_published(name: str) -> bool:
    config = timm.models.get_pretrained_cfg(name)
    return config is not None and bool(config.hf_hub_id)


def _own_weights(name: str, file: Path) -> dict[str, Tensor]:
    """Return the backbone's tensors in a file that timm cannot load, such as a detector's."""
    try:
        stored = load_file(file)
    except SafetensorError as error:
        raise InputError(f"--weights {file} is not a whole safetensors file ({error}).") from error
    inner = {
        key.removeprefix(_IN_A_DETECTOR): tensor
        for key, tensor in stored.items()
        if key.startswith(_IN_A_DETECTOR)
    }
    return inner or (stored if name in OWN_NETWORKS else {})


def _fill(network: nn.Module, weights: dict[str, Tensor], name: str, file: Path) -> None:
    weights = network.from_published(weights) if isinstance(network, OwnNetwork) else weights
    misfits = further_layers(network, weights) + [
        key
        for key, tensor in network.state_dict().items()
        if tensor.is_floating_point() and getattr(weights.get(key), "shape", None) != tensor.shape
    ]
    if misfits:
        raise InputError(
            f"The weights in {file} do not fit {name}, for example at {misfits[0]}. "
            "Check that --backbone and --weights belong together."
        )
    network.load_state_dict(weights, strict=False)  # a classifier's layer is left over


def _options(name: str) -> dict[str, Any]:
    config = timm.models.get_pretrained_cfg(name.partition(".")[0])
    is_fixed = config is not None and config.fixed_input_size
    return {"features_only": True, **({"strict_img_size": False} if is_fixed else {})}


def _unsuited(name: str, reason: str) -> InputError:
    return InputError(
        f"--backbone {name} cannot serve a detector, which needs feature maps at strides 4, 8, 16 "
        f"and 32 from images of any size ({reason}). Choose one such as resnet50 or convnext_tiny."
    )
