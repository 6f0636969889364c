"""Setting up the probe that the options ask for."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from labelclean.arrays import Floats
from labelclean.cleaning.evidence import Gathered
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.methods.indexing import IndexedLabels
from labelclean.metrics import share
from labelclean.probe import frozen
from labelclean.probe.contract import Probe, Trainer
from labelclean.runtime.observer import Observer
from labelclean.runtime.output import OutputFolder
from labelclean.settings import EmbedOptions, TrainOptions

_FINETUNE_BATCH_SIZE = 32
_DEFAULTS = {"frozen": (frozen.EPOCHS, frozen.LEARNING_RATE), "finetune": (50, 1e-5)}


@dataclass(frozen=True)
class TrainerFactory:
    """Makes trainers for one command's tasks."""

    training: TrainOptions
    embedding: EmbedOptions
    folder: OutputFolder
    observer: Observer

    @property
    def pixels_in(self) -> Path | None:
        """Where decoded images are kept, if the probe needs them."""
        return self.folder.path if self.training.probe == "finetune" else None

    @property
    def checkpoints(self) -> Path:
        return self.folder.path / f".{self.folder.command}-checkpoints"

    @property
    def settings(self) -> dict[str, Any]:
        """The training options, with the probe's defaults filled in."""
        epochs, learning_rate = _DEFAULTS[self.training.probe]
        settings = {
            "probe": self.training.probe,
            "epochs": self.training.epochs or epochs,
            "learning_rate": self.training.learning_rate or learning_rate,
        }
        if self.pixels_in:
            settings["batch_size"] = self.embedding.batch_size or _FINETUNE_BATCH_SIZE
        return settings

    def discard_checkpoints(self) -> None:
        """Remove what this command's fine-tuning kept in case of an interruption."""
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def trainer(self, gathered: Gathered, indexed: IndexedLabels, seed: int) -> Trainer:
        """Bind the probe to a task."""
        task, settings = indexed.task, self.settings
        probe: Probe
        if gathered.pixels is not None:
            probe = self._finetuned(gathered, indexed)
        else:
            # With probabilities alone nothing is trained, and the probe is never started.
            features = np.zeros((0, 0)) if task.features is None else task.features
            probe = frozen.FrozenProbe(features, task.train_count, settings["learning_rate"])
        return Trainer(probe, settings["epochs"], seed, self.observer, self.embedding.device)

    def _finetuned(self, gathered: Gathered, indexed: IndexedLabels) -> Probe:
        from labelclean.probe.finetune import FinetunedProbe, FinetuneSettings

        digests, settings = gathered.evidence.digests, self.settings
        assert gathered.pixels is not None
        assert gathered.backbone is not None
        assert digests is not None
        images = hashlib.sha256(b"".join(digests[sample] for sample in indexed.samples))
        images.update(repr((gathered.rendering, self.embedding.precision)).encode())
        recipe = FinetuneSettings(
            gathered.backbone, settings["learning_rate"], settings["batch_size"], images.hexdigest()
        )
        places = indexed.samples if gathered.places is None else gathered.places[indexed.samples]
        return FinetunedProbe(
            gathered.pixels, places, recipe, self.embedding, self.checkpoints, self.observer
        )


def accuracy(dataset: Dataset, indexed: IndexedLabels, scores: Floats, split: str) -> float | None:
    """Return the share of a split that the scores get right, by `true_label` where it exists."""
    rows = (dataset.splits == SPLITS.index(split)) & (indexed.rows >= 0) & (dataset.labels >= 0)
    predicted = np.array(dataset.classes)[
        indexed.classes[scores[indexed.rows[rows]].argmax(axis=1)]
    ]
    return share((predicted == dataset.truth[rows].to_numpy()).sum(), rows.sum())
