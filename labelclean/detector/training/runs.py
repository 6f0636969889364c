"""A detector's run: its epochs, what is measured and saved after each, and resuming it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load

from labelclean.dataset.tabular import write_exact
from labelclean.detector import checkpoints
from labelclean.detector.annotated import measure
from labelclean.detector.inference.evaluation import Detections
from labelclean.detector.inference.tiled import TiledDetector, fuse_views
from labelclean.detector.scenes import Scene, SceneStore
from labelclean.detector.training.batches import EpochSampler
from labelclean.detector.training.curve import AccuracyCurve, Endpoint
from labelclean.detector.training.data import SPLIT_FILE, DetectorData
from labelclean.detector.training.loop import DetectorTrainer
from labelclean.errors import InputError
from labelclean.report.plots import training_curves
from labelclean.runtime.observer import Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.versions import versions

WEIGHT_FILES = (checkpoints.WEIGHTS, checkpoints.STATE)
OUTPUT_FILES = (*WEIGHT_FILES, SPLIT_FILE, "history.csv", "summary.json", "curves.png")

_FIXED_OPTIONS = (
    *("preset", "backbone", "batch_size", "learning_rate", "scale", "tile", "overlap", "flips"),
    *("bands", "pixel_range", "label_smoothing", "seed", "model", "pretrained"),
    *("scales", "rotation", "round_classes", "ema", "swa"),
)
_DECAY_OPTIONS = ("dld", "topk", "el", "decay")  # fixed once decay has begun
# mAPC and mAPI are measured on as many training scenes as there are for validation, or this many.
_FEWEST_TRACKED = 100


@dataclass
class DetectorRun:
    """Everything that a training run has set up."""

    data: DetectorData
    settings: dict[str, Any]
    trainer: DetectorTrainer
    plan: EpochSampler
    curve: AccuracyCurve
    store: SceneStore
    folder: OutputFolder
    observer: Recorder
    history: list[dict[str, Any]] = field(default_factory=list)

    def resume(self) -> None:
        """Resume the run in the output folder."""
        file = self.folder.path / checkpoints.STATE
        # The optimiser keeps these tensors, and Windows cannot replace a file that is mapped.
        stored, state = checkpoints.description_of(file), load(file.read_bytes())
        if stored["settings"]["data_sha256"] != self.settings["data_sha256"]:
            raise _refusal(self.folder.path, "was trained on other images, boxes or labels")
        if stored["decayed"]:
            self.curve.endpoint = Endpoint(*stored["endpoint"])
        for right, regions in state["run/counts"].tolist():
            self.curve.record(right, regions)
        self.history = stored["history"]
        # Until early learning ends, every choice of decay trains the same network.
        if self.curve.endpoint and self.curve.has_decayed and not stored["decayed"]:
            if self.settings["el"] is not None or not stored["settings"]["dld"]:
                advice = f"pass --el {len(self.history)} or later"
                reason = f"has gone undecayed past this endpoint ({advice})"
                raise _refusal(self.folder.path, reason)
            # The run was waiting for its endpoint by another rule, such as that of 0.3.0.
            self.curve.endpoint = self.curve.endpoint._replace(step=len(self.curve.counts))
        self.trainer.detector.load_state_dict(checkpoints.weights_in(state))
        self.trainer.optimiser.restore(state)
        self.trainer.averages.restore(state)
        self.observer.info(f"Resuming after epoch {len(self.history)}")

    def epochs(self) -> Iterator[dict[str, Any]]:
        """Run the remaining epochs. Yield the summary whenever it is saved, so at least once."""
        epochs = self.settings["epochs"]
        if len(self.history) == epochs:
            yield self._publish(self._validate())
        while len(self.history) < epochs:
            started, name = time.monotonic(), f"Epoch {len(self.history) + 1}/{epochs}"
            known = self.curve.endpoint
            with self.observer.progress(name, self.plan.steps) as advance:
                loss = self.trainer.run_epoch(
                    self.plan, self.store, self.curve, self.settings["seed"], advance
                )
            right, regions = np.sum(self.curve.counts[-self.plan.steps :], axis=0)
            validated = self._validate()
            figures = {"loss": loss, "acc": right / regions, "map50": validated["map50"]}
            figures |= self._track_noise()
            seconds = round(time.monotonic() - started, 1)
            self.history.append({"epoch": len(self.history) + 1, **figures, "seconds": seconds})
            summary = self._publish(validated)
            shown = (f"{key} {value:.3f}" for key, value in figures.items() if value is not None)
            self.observer.info(f"{name}: {', '.join(shown)} ({seconds:.0f} s)")
            if known is None and self.curve.endpoint and self.settings["dld"]:
                self.observer.info(self.curve.describe_endpoint())
            yield summary

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.history, dtype=float).astype({"epoch": int}).round(6)

    def _detect(self, scenes: Sequence[Scene], description: str) -> list[Detections]:
        trainer, view, count, found = self.trainer, self.store.view, len(self.data.classes), []
        tiled = TiledDetector(
            trainer.averages.result, view.tiling, trainer.dtype, range(count), count
        )
        own = trainer.processes.share(scenes)
        with self.observer.progress(description, len(own)) as advance:
            for scene in own:
                zoomed = {zoom: self.store.pixels(scene.content, zoom) for zoom in view.zooms}
                found.append(fuse_views(list(tiled.votes(zoomed))))
                advance(1)
        return trainer.processes.all_gather(found)

    def _validate(self) -> dict[str, Any]:
        scenes = self.data.validation
        found = self._detect(scenes, "Validating")
        return measure(scenes, [scene.truth for scene in scenes], found, self.data.classes)

    def _track_noise(self) -> dict[str, float | None]:
        """Score the right and the wrong training labels, each with the others ignored."""
        if not self.data.knows_truth:
            return {}
        scenes = self.data.training[: max(_FEWEST_TRACKED, len(self.data.validation))]
        found, figures = self._detect(scenes, "Measuring mAPC and mAPI"), {}
        for name, wanted in (("mapc", True), ("mapi", False)):
            names = [np.where((s.labels == s.truth) == wanted, s.labels, "") for s in scenes]
            figures[name] = measure(scenes, names, found, self.data.classes)["map50"]
        return figures

    def _publish(self, validated: dict[str, Any]) -> dict[str, Any]:
        endpoint = self.curve.endpoint
        summary = {
            "format_version": checkpoints.FORMAT_VERSION,
            "source": str(self.data.source),
            "validation": str(self.data.validation_source),
            "training_scenes": len(self.data.training),
            "validation_scenes": len(self.data.validation),
            "epochs_finished": len(self.history),
            "early_learning_end": self.curve.endpoint_epoch,
            "early_learning_source": endpoint and endpoint.source,
            **validated,
            "warnings": self.observer.warnings,
            "settings": self.settings,
            "versions": versions(),
        }
        if not self.trainer.processes.leads:
            return summary
        trainer = self.trainer
        described = {
            "classes": self.data.classes,
            "settings": self.settings,
            "history": self.history,
            "trained_on": [checkpoints.scene_key(scene.content) for scene in self.data.training],
        }
        counts = {"run/counts": torch.tensor(self.curve.counts)}
        with self.folder.publishing() as scratch:
            checkpoints.write(
                scratch / checkpoints.WEIGHTS, trainer.averages.result.state_dict(), described
            )
            # The state holds its own weights, so that a crash cannot leave the two out of step.
            checkpoints.write(
                scratch / checkpoints.STATE,
                trainer.detector.state_dict()
                | trainer.optimiser.state()
                | trainer.averages.state()
                | counts,
                described | {"endpoint": endpoint, "decayed": self.curve.has_decayed},
            )
            write_exact(self.table, scratch / "history.csv")
            write_json(scratch / "summary.json", summary)
            (scratch / "curves.png").write_bytes(
                training_curves(self.table, self.curve.points(), self.curve.endpoint_epoch)
            )
            if self.data.split is not None:
                write_exact(self.data.split, scratch / SPLIT_FILE)
        return summary


def as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    """JSON has no tuples."""
    return {key: list(each) if isinstance(each, tuple) else each for key, each in settings.items()}


def require_same_settings(folder: Path, settings: dict[str, Any]) -> None:
    """Resuming under other settings would be a new run, and would replace the old one's weights."""
    try:
        stored = checkpoints.description_of(folder / checkpoints.STATE)
    except InputError as error:
        raise _refusal(folder, f"has no {checkpoints.STATE} that this version can read") from error
    earlier = stored["settings"]
    fixed = [*_FIXED_OPTIONS, *_DECAY_OPTIONS * stored["decayed"]]
    changed = [name for name in fixed if earlier.get(name) != settings[name]]
    changed += ["epochs"] * (settings["epochs"] < earlier["epochs"])
    if changed:
        was = ", ".join(_as_option(name, earlier.get(name)) for name in changed)
        raise _refusal(folder, f"was begun with other settings ({was})")


def _as_option(name: str, value: Any) -> str:
    option = "--weights" if name == "pretrained" else f"--{name.replace('_', '-')}"
    if value in (None, []) or isinstance(value, bool):
        return option if value else f"no {option}"
    return f"{option} {','.join(map(str, value)) if isinstance(value, list) else value}"


def _refusal(folder: Path, reason: str) -> InputError:
    return InputError(
        f"The run in {folder} {reason}, so it cannot be resumed like this. "
        "To replace it, pass --overwrite; to keep it, pass --out with another folder."
    )
