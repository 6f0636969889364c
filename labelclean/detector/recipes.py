"""The presets: what is built, how scenes are cut, and how it is trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from labelclean.arrays import Floats
from labelclean.dataset import geometry
from labelclean.dataset.tiles import Tiling
from labelclean.detector.designs import DESIGNS
from labelclean.errors import InputError
from labelclean.settings import ROUND_CLASSES, DetectorOptions, Flips, ModelName

# Scenes are reduced by the first of these scales that keeps 90% of the objects at least this
# large, measured as the square root of their area.
_SCALES, _SMALL_OBJECT_PX = (0.125, 0.25, 0.375, 0.5, 0.75), 14
_LONGEST_WARM_UP, _WARM_UP_SHARE = 500, 0.05


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """What a checkpoint must say for its network to be built again."""

    model: ModelName = "oriented-rcnn"
    backbone: str
    pyramid_width: int
    head_width: int
    anchor_scale: int  # an anchor's side, in strides
    anchors_may_overhang: bool
    anchor_iou: float  # from which an anchor is positive
    proposals: int  # for each tile
    regions: int  # sampled from each tile in training
    jittered_copies: int  # of each object, added to its tile's proposals in training
    hull_turn_std: float = math.tau  # divides the angle regressed from an upright box


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How the network is trained."""

    epochs: int
    batch_size: int  # tiles in a step, over all processes
    learning_rate: float
    backbone_rate: float  # as a share of the learning rate
    muon: bool  # instead of AdamW, for the hidden layers of the pyramid and the heads
    annealing: Literal["steps", "cosine"]
    flips: Flips
    empty_tiles: float  # used in an epoch, for each tile that holds an object
    rotation: float = 0  # the share of the tiles that are turned by a random angle
    round_classes: tuple[str, ...] = ROUND_CLASSES
    ema: bool = False
    swa: int = 0  # the last epochs, whose weights are averaged

    def rate_at(self, step: int, steps: int) -> float:
        """Return the share of the learning rate at a step, counted from 0."""
        warm_up = min(_LONGEST_WARM_UP, math.ceil(_WARM_UP_SHARE * steps))
        rate = min(1, (1 + 2 * step / warm_up) / 3)
        if self.annealing == "cosine":
            return rate * (1 + math.cos(math.pi * step / steps)) / 2
        return rate * 0.1 ** ((3 * step >= 2 * steps) + (12 * step >= 11 * steps))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    architecture: Architecture
    schedule: Schedule
    scale: float | None  # None: by the size of the objects
    tiling: Tiling
    scales: tuple[float, ...] = (1,)  # multiples of the scale


PRESETS = {
    "paper": Recipe(
        name="paper",
        architecture=Architecture(
            backbone="resnet50.tv_in1k",
            pyramid_width=256,
            head_width=1024,
            anchor_scale=8,
            anchors_may_overhang=False,
            anchor_iou=0.7,
            proposals=2000,
            regions=512,
            jittered_copies=0,
        ),
        schedule=Schedule(
            epochs=36,
            batch_size=8,
            learning_rate=1e-4,
            backbone_rate=1,
            muon=False,
            annealing="steps",
            flips="both",
            empty_tiles=0,
        ),
        scale=1,
        tiling=Tiling(1024, 200),
    ),
    # A few thousand steps are too few for the published recipe to learn which way an object lies.
    # More positives, and Muon, teach it that within two epochs.
    "cpu": Recipe(
        name="cpu",
        architecture=Architecture(
            backbone="resnet18.tv_in1k",
            pyramid_width=64,
            head_width=256,
            anchor_scale=4,
            anchors_may_overhang=True,
            anchor_iou=0.5,
            proposals=600,
            regions=128,
            jittered_copies=4,
            hull_turn_std=0.2,
        ),
        schedule=Schedule(
            epochs=12,
            batch_size=2,
            learning_rate=3e-3,
            backbone_rate=0.05,
            muon=True,
            annealing="cosine",
            flips="all",
            empty_tiles=0.2,
        ),
        scale=None,
        tiling=Tiling(640, 128),
    ),
}


def choose(options: DetectorOptions, batch_size: int | None, device: str, processes: int) -> Recipe:
    """Return a preset, with the user's departures from it."""
    usual = "paper" if device == "cuda" else "cpu"
    preset = PRESETS[usual if options.preset == "auto" else options.preset]
    batch_size = batch_size or -(-preset.schedule.batch_size // processes) * processes
    if batch_size % processes:
        raise InputError(
            f"--batch-size is {batch_size}, and counts the tiles of all {processes} processes. "
            f"Make it a multiple of {processes}."
        )
    schedule = replace(
        preset.schedule,
        epochs=options.epochs or preset.schedule.epochs,
        batch_size=batch_size,
        learning_rate=options.learning_rate or preset.schedule.learning_rate,
        flips=options.flips or preset.schedule.flips,
        rotation=options.rotation,
        round_classes=options.round_classes,
        ema=options.ema,
        swa=options.swa,
    )
    if schedule.swa > schedule.epochs:
        raise InputError(
            f"--swa averages the last {schedule.swa} epochs, and the run has {schedule.epochs}. "
            "Lower it, or raise --epochs."
        )
    backbone = DESIGNS[options.model].backbones.get(preset.name, preset.architecture.backbone)
    tile, overlap = options.tile or preset.tiling.size, options.overlap
    if overlap is None:
        overlap = round(preset.tiling.overlap * tile / preset.tiling.size)
    return replace(
        preset,
        architecture=replace(preset.architecture, model=options.model, backbone=backbone),
        schedule=schedule,
        scale=options.scale or preset.scale,
        tiling=Tiling(tile, overlap),
        scales=tuple(sorted(options.scales)),
    )


def scale_for(corners: Sequence[Floats]) -> float:
    """Choose how far scenes can be reduced without losing their small objects."""
    small = np.quantile(np.sqrt(geometry.areas(np.concatenate(corners))), 0.1)
    return next((scale for scale in _SCALES if small * scale >= _SMALL_OBJECT_PX), 1.0)
