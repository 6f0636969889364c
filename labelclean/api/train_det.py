"""Training an oriented detector."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.cleaning.guards import require_consent
from labelclean.dataset.scaling import choose_rendering
from labelclean.detector import annotated, recipes
from labelclean.detector.checkpoints import WEIGHTS
from labelclean.detector.designs import DESIGNS
from labelclean.detector.layers.backbones import trainable_backbone
from labelclean.detector.model import Detector, check_pairing
from labelclean.detector.scenes import SceneStore, View
from labelclean.detector.training import runs
from labelclean.detector.training.batches import EpochSampler
from labelclean.detector.training.curve import AccuracyCurve
from labelclean.detector.training.data import fingerprint, split_scenes
from labelclean.detector.training.loop import DetectorTrainer
from labelclean.probe.backbones import resolve_backbone
from labelclean.runtime.device import choose_device, choose_dtype, describe
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.optimising import seeded
from labelclean.runtime.output import OutputFolder
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import (
    ROUND_CLASSES,
    AnyPath,
    DetectorOptions,
    EmbedOptions,
    LossOptions,
    ReadOptions,
    require_range,
)
from labelclean.wording import counted, listing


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
    """Train a detector on a dataset's training rows. Every output is saved after each epoch.

    Args:
        data: An object dataset in any format.
        val: What each epoch is measured on. By default the validation rows of `data` or, if it
            has none, a tenth of its scenes.
        out: The folder to write into; by default `labelclean-out/train-det`.
        resume: Go on from the last finished epoch in `out`.
        overwrite: Replace the run in `out`.
        seed: Seeds the new layers, the order of the tiles, their flips and the sampling.
        detector: The model, its preset, and departures from that.
        loss: Dynamic Loss Decay, or label smoothing.
        reading: How the datasets are read.
        embedding: The backbone, bands, device, precision and batch size.
        observer: Receives progress and warnings. Under torchrun, only the first process's does.
    """
    with prepared_run(**locals()) as run:
        *_, summary = run.epochs()
    return DetectorTraining(run.folder.path, run.folder.path / WEIGHTS, run.table, summary)


@contextmanager
def prepared_run(
    data: AnyPath,
    val: AnyPath | None,
    out: AnyPath | None,
    *,
    resume: bool,
    overwrite: bool,
    seed: int,
    detector: DetectorOptions | None,
    loss: LossOptions | None,
    reading: ReadOptions | None,
    embedding: EmbedOptions | None,
    observer: Observer | None,
) -> Iterator[runs.DetectorRun]:
    """Yield a run that is ready for its next epoch. The arguments are those of `train_det`."""
    options, loss = detector or DetectorOptions(), loss or LossOptions()
    reading, embedding = reading or ReadOptions(), embedding or EmbedOptions()
    require_range("--seed", seed, 0, 2**32)
    processes = ProcessGroup.from_environment()
    folder = OutputFolder(out, "train-det", replaceable=runs.WEIGHT_FILES * (overwrite or resume))
    recorder = Recorder(observer if processes.leads else None)
    weight_files = [folder.path / name for name in runs.WEIGHT_FILES]
    resumes = require_consent(folder, weight_files, resume, overwrite)
    device = choose_device(embedding.device, recorder)
    dtype = choose_dtype(embedding.precision, device)
    recipe = recipes.choose(options, embedding.batch_size, device.type, processes.size)
    schedule = recipe.schedule
    _check_loss(loss, recorder)
    backbone = resolve_backbone(replace(embedding, input_size=None), recipe.architecture.backbone)
    architecture = replace(recipe.architecture, backbone=backbone.name)

    whole = annotated.read_objects(data, reading, recorder)
    other = None if val is None else annotated.read_objects(val, reading, recorder)
    inputs = (whole.source, None if other is None else other.source, backbone.weights_file)
    folder.reserve(runs.OUTPUT_FILES, inputs)
    scenes = split_scenes(whole, other, folder.path, recorder)
    is_training = np.arange(len(scenes.contents)) < len(scenes.training)
    rendering = choose_rendering(scenes.contents, is_training, embedding, recorder)
    scale = recipe.scale or recipes.scale_for([scene.corners for scene in scenes.training])
    view = View(rendering, scale, recipe.tiling, recipe.scales)
    settings = {"preset": recipe.name, "seed": seed, **asdict(architecture), **view.settings}
    settings |= runs.as_stored(asdict(schedule) | asdict(loss))

    store = SceneStore(folder.path / ".labelclean-scenes", view)
    with seeded(seed, device), processes.joined(device):
        maps = trainable_backbone(backbone, recorder)
        check_pairing(architecture, maps, recorder)
        settings["pretrained"] = maps.is_pretrained
        if resumes:
            runs.require_same_settings(folder.path, settings)
        with folder.writing(), store.filled(scenes.contents, processes, recorder) as faults:
            scenes = scenes.without(faults, recorder)
            annotated.check_classes(scenes.validation, scenes.classes, recorder)
            tiles = scenes.tiles(store, recorder)
            settings["data_sha256"] = fingerprint(tiles, scenes.classes)
            network = Detector(maps, architecture, len(scenes.classes)).on_device(device)
            trainer, plan = (
                DetectorTrainer(network, schedule, loss, dtype, processes),
                EpochSampler(tiles, scenes.classes, schedule),
            )
            if unknown := sorted(set(plan.unknown_round_classes) - set(ROUND_CLASSES)):
                recorder.warn(f"--round-classes names no class of this data: {listing(unknown)}")
            curve = AccuracyCurve(plan.steps, schedule, loss)
            if reason := curve.why_decay_cannot_act():
                recorder.warn(reason)
            run = runs.DetectorRun(scenes, settings, trainer, plan, curve, store, folder, recorder)
            recorder.info(
                f"Training {DESIGNS[architecture.model].title} with {backbone.name} "
                f"(--preset {recipe.name}; {describe(device, dtype)}) for "
                f"{counted(schedule.epochs, 'epoch')} of {counted(plan.tile_count, 'tile')}, at "
                f"{listing([f'{zoom:.0%}' for zoom in view.zooms])} of full size"
            )
            if resumes:
                run.resume()
            yield run


def _check_loss(loss: LossOptions, observer: Observer) -> None:
    if not loss.dld and (loss.topk, loss.decay, loss.el) != (LossOptions.topk, "falling", None):
        observer.warn("Without --dld no loss is decayed, whatever --topk, --decay and --el are.")
