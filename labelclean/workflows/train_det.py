"""Training an oriented detector."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.dataset.scaling import choose_rendering
from labelclean.detector import recipes
from labelclean.detector.backbones import pretrained_maps
from labelclean.detector.batches import Plan
from labelclean.detector.curve import Curve
from labelclean.detector.model import Detector
from labelclean.detector.scenes import SceneStore, View
from labelclean.detector.training import Trainer
from labelclean.probe.backbones import resolve_backbone
from labelclean.runtime.device import choose_device, choose_dtype, describe
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.optimising import seeded
from labelclean.runtime.output import OutputFolder
from labelclean.runtime.processes import Team
from labelclean.settings import (
    AnyPath,
    DetectorOptions,
    EmbedOptions,
    LossOptions,
    ReadOptions,
    require_range,
)
from labelclean.wording import counted
from labelclean.workflows import annotated, detector_runs
from labelclean.workflows.detector_data import divide, fingerprint
from labelclean.workflows.guards import require_consent


@dataclass(frozen=True)
class DetectorTraining:
    """What `train_det` wrote."""

    out: Path
    checkpoint: Path
    history: pd.DataFrame
    summary: dict[str, Any]


def train_det(
    data: AnyPath = ".",
    *,
    val: AnyPath | None = None,
    out: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    detector: DetectorOptions | None = None,
    loss: LossOptions | None = None,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> DetectorTraining:
    """Train Oriented R-CNN on a dataset's training rows. Every output is saved after each epoch.

    Args:
        data: An object dataset in any format.
        val: What each epoch is measured on. By default the validation rows of `data` or, if it
            has none, a tenth of its scenes.
        out: The folder to write into; by default `labelclean-out/train-det`.
        resume: Go on from the last finished epoch in `out`.
        overwrite: Replace the run in `out`.
        seed: Seeds the new layers, the order of the tiles, their flips and the sampling.
        detector: The preset, and departures from it.
        loss: Dynamic Loss Decay, or label smoothing.
        reading: How the datasets are read.
        embedding: The backbone, bands, device, precision and batch size.
        observer: Hears progress and warnings. Under torchrun, only the first process's does.
    """
    options, loss = detector or DetectorOptions(), loss or LossOptions()
    reading, embedding = reading or ReadOptions(), embedding or EmbedOptions()
    require_range("--seed", seed, 0, 2**32)
    team, folder = Team.from_environment(), OutputFolder(out, "train-det")
    recorder = Recorder(observer if team.leads else None)
    weight_files = [folder.path / name for name in detector_runs.WEIGHT_FILES]
    resumes = require_consent(folder, weight_files, resume, overwrite)
    device = choose_device(embedding.device)
    dtype = choose_dtype(embedding.precision, device)
    recipe = recipes.choose(options, embedding.batch_size, device.type, team.size)
    schedule = recipe.schedule
    _check_loss(loss, schedule.epochs, recorder)
    backbone = resolve_backbone(replace(embedding, input_size=None), recipe.architecture.backbone)
    architecture = replace(recipe.architecture, backbone=backbone.name)

    whole = annotated.read_objects(data, reading, recorder)
    other = None if val is None else annotated.read_objects(val, reading, recorder)
    inputs = (whole.source, None if other is None else other.source, backbone.weights_file)
    folder.reserve(detector_runs.OUTPUT_FILES, inputs)
    scenes = divide(whole, other, folder.path, recorder)
    is_training = np.arange(len(scenes.contents)) < len(scenes.training)
    rendering = choose_rendering(scenes.contents, is_training, embedding, recorder)
    scale = recipe.scale or recipes.scale_for([scene.corners for scene in scenes.training])
    view = View(rendering, scale, recipe.tiling)
    settings = {"preset": recipe.name, "seed": seed, **asdict(architecture), **view.settings}
    settings |= asdict(schedule) | asdict(loss)
    if resumes:
        detector_runs.require_same_settings(folder.path, settings)

    store = SceneStore(folder.path / ".labelclean-scenes", view)
    with seeded(seed, device), team.joined(device):
        maps = pretrained_maps(backbone, recorder)
        with folder.writing(), store.filled(scenes.contents, team, recorder) as faults:
            scenes = scenes.without(faults, recorder)
            annotated.check_classes(scenes.validation, scenes.classes, recorder)
            tiles = scenes.tiles(store, recorder)
            settings["data_sha256"] = fingerprint(tiles, scenes.classes)
            network = Detector(maps, architecture, len(scenes.classes)).placed(device)
            trainer, plan = Trainer(network, schedule, loss, dtype, team), Plan(tiles, schedule)
            curve = Curve(plan.steps, schedule.epochs, loss)
            run = detector_runs.Run(scenes, settings, trainer, plan, curve, store, folder, recorder)
            recorder.info(
                f"Training Oriented R-CNN with {backbone.name} (--preset {recipe.name}; "
                f"{describe(device, dtype)}) for {counted(schedule.epochs, 'epoch')} of "
                f"{counted(plan.tile_count, 'tile')}, at {scale:.0%} of full size"
            )
            if resumes:
                run.resume()
            summary = run.finish()
    return DetectorTraining(folder.path, weight_files[0], run.table, summary)


def _check_loss(loss: LossOptions, epochs: int, observer: Observer) -> None:
    if loss.el is not None and loss.el >= epochs:
        observer.warn(f"--el is {loss.el:g}, and leaves none of {epochs} epochs to decay.")
    if not loss.dld and (loss.topk, loss.decay, loss.el) != (LossOptions.topk, "falling", None):
        observer.warn("Without --dld no loss is decayed, whatever --topk, --decay and --el are.")
