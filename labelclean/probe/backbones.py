"""Which network embeds the images. Settling that needs no torch, so a cached run imports none."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from labelclean.arrays import Floats
from labelclean.errors import InputError
from labelclean.runtime.weights import local_weights
from labelclean.settings import DEFAULT_BACKBONE, Effort, EmbedOptions

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_TIMM_SIDE_PX = 224
_LARGER_BACKBONE = "vit_base_patch14_dinov2.lvd142m"
# Each effort's backbone, and the input size of either DINOv2.
_EFFORTS = {
    "low": (DEFAULT_BACKBONE, 70),
    "normal": (DEFAULT_BACKBONE, 98),
    "high": (_LARGER_BACKBONE, 224),
}


@dataclass(frozen=True)
class NativeBackbone:
    """A timm vision transformer that `vit.py` runs directly from its weights."""

    revision: str
    weights_sha256: str
    licence: str
    taps: tuple[int, ...] = (4, 8, 11)  # the blocks, from 1, whose tokens join the features
    patch_px: int = 14
    band_mean: tuple[float, ...] = IMAGENET_MEAN
    band_std: tuple[float, ...] = IMAGENET_STD

    def last_token(self, features: Floats) -> Floats:
        """Return the last block's class token, which follows two vectors for each tap."""
        return features[:, -features.shape[1] // (2 * len(self.taps) + 1) :]


NATIVE_BACKBONES = {
    DEFAULT_BACKBONE: NativeBackbone(
        revision="4610ca143709d58a633b6397a74412c2c3842454",
        weights_sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
        licence="Apache-2.0",
    ),
    _LARGER_BACKBONE: NativeBackbone(
        revision="4685c99dabffe5affac90bd99dbffd25801ae58d",
        weights_sha256="55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
        licence="Apache-2.0",
    ),
}


@dataclass(frozen=True)
class Backbone:
    """A network, its weights and its input size."""

    name: str
    side_px: int
    weights_file: Path | None  # None: from the hub, by name
    weights_sha256: str | None
    native: NativeBackbone | None

    @property
    def settings(self) -> dict[str, str | int | None]:
        return {
            "backbone": self.name,
            "weights_sha256": self.weights_sha256,
            "input_size": self.side_px,
        }


def resolve_backbone(options: EmbedOptions, default: str | None = None) -> Backbone:
    """Interpret --effort, --backbone, --weights and --input-size."""
    usual, usual_side = _EFFORTS[options.effort or "normal"]
    name, weights = options.backbone or default or usual, options.weights
    if Path(name).suffix in (".safetensors", ".pt", ".pth", ".bin") or Path(name).is_dir():
        name, weights = "", name
    name = name.removeprefix("hf-hub:").removeprefix("timm/")
    file, sha256 = local_weights(Path(weights)) if weights is not None else (None, None)
    is_known = any(native.weights_sha256 == sha256 for native in NATIVE_BACKBONES.values())
    if file is not None and (not name or (is_known and not options.backbone)):
        name = _architecture_of(file, sha256)
    name = next((known for known in NATIVE_BACKBONES if known.split(".")[0] == name), name)
    native = NATIVE_BACKBONES.get(name)
    if native is None:
        return Backbone(name, options.input_size or _TIMM_SIDE_PX, file, sha256, None)
    side_px = options.input_size or usual_side
    if side_px % native.patch_px:
        below = side_px - side_px % native.patch_px
        raise InputError(
            f"--input-size is {side_px}, and {name} needs a multiple of {native.patch_px}. "
            f"Use {below} or {below + native.patch_px}."
        )
    return Backbone(name, side_px, file, sha256 or native.weights_sha256, native)


def effort_of(name: str | None, side_px: int | None) -> Effort | None:
    """Return the effort that a network stands for, unless that is the default."""
    if name == _LARGER_BACKBONE:
        return "high"
    return "low" if (name, side_px) == _EFFORTS["low"] else None


SECOND_BACKBONE = resolve_backbone(EmbedOptions(effort="high"))


@contextmanager
def fitting_weights(backbone: Backbone) -> Iterator[None]:
    """Name the fix when the weights are not those of the network."""
    try:
        yield
    except (SafetensorError, KeyError, RuntimeError, AssertionError, ValueError) as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(
            f"{backbone.name} cannot run at {backbone.side_px} px with the weights in "
            f"{backbone.weights_file or 'the hub cache'} ({type(error).__name__}: {detail}). "
            "Check that --backbone, --weights and --input-size belong together."
        ) from error


def _architecture_of(file: Path, sha256: str | None) -> str:
    for name, native in NATIVE_BACKBONES.items():
        if native.weights_sha256 == sha256:
            return name
    try:
        config = json.loads(file.with_name("config.json").read_bytes())
        tag = config.get("pretrained_cfg", {}).get("tag")
        return f"{config['architecture']}.{tag}" if tag else str(config["architecture"])
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise InputError(
            f"{file}: no timm config.json beside it says which network these weights fit. "
            f"Name it, for example: --backbone resnet18 --weights {file}"
        ) from error
