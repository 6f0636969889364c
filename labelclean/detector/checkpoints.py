"""Checkpoints: safetensors files whose metadata is all that is needed to use them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from labelclean.dataset.contents import Content
from labelclean.detector.layers.backbones import untrained_backbone
from labelclean.detector.model import Detector
from labelclean.detector.recipes import Architecture
from labelclean.detector.scenes import View
from labelclean.errors import InputError

FORMAT_VERSION = 1
WEIGHTS, STATE = "detector.safetensors", "resume.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """A trained detector, on its device."""

    file: Path
    detector: Detector
    classes: list[str]
    view: View
    trained_on: set[str]  # each scene's `scene_key`


def scene_key(content: Content) -> str:
    """Return the short hash by which a checkpoint lists a scene that it was trained on."""
    return content.digest[:8].hex()


def write(file: Path, tensors: Mapping[str, Tensor], described: Mapping[str, Any]) -> None:
    """Save tensors with a description, each value of which is kept as JSON."""
    described = {"format_version": FORMAT_VERSION, "kind": "detector", **described}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    file.write_bytes(save(plain, {name: json.dumps(value) for name, value in described.items()}))


def description_of(file: Path) -> dict[str, Any]:
    """Read a checkpoint's metadata, without its tensors."""
    if not file.is_file():
        raise InputError(f"{file}: no such file. Name the output folder of train-det.")
    with _reading(file), safe_open(file, "pt") as stored:
        metadata = stored.metadata() or {}
        if metadata.get("kind") != json.dumps("detector"):
            raise ValueError("it holds no detector")
        described = {name: json.loads(value) for name, value in metadata.items()}
        if described["format_version"] > FORMAT_VERSION:
            raise InputError(f"{file} was written by a later labelclean. Upgrade to read it.")
    return described


def read(path: Path, device: torch.device) -> Checkpoint:
    """Load a checkpoint, or the one in an output folder."""
    file = path / WEIGHTS if path.is_dir() else path
    described = description_of(file)
    with _reading(file):
        settings, classes = described["settings"], described["classes"]
        architecture = Architecture(**{f.name: settings[f.name] for f in fields(Architecture)})
        detector = Detector(untrained_backbone(architecture.backbone), architecture, len(classes))
        detector.load_state_dict(weights_in(load_file(file)))
        view, trained_on = View.of(settings), set(described["trained_on"])
    return Checkpoint(file, detector.on_device(device), classes, view, trained_on)


def weights_in(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Leave out a training state's own tensors, whose names hold a slash."""
    return {name: tensor for name, tensor in tensors.items() if "/" not in name}


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(
            f"{file} is not a whole checkpoint from train-det ({detail}). "
            f"Name the {WEIGHTS} that it wrote."
        ) from error
