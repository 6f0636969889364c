"""Training a probe, and recording what the methods need from it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import save

from labelclean.arrays import Floats, softmax
from labelclean.cleaning import saved_runs
from labelclean.cleaning.evidence import gather_with_copies
from labelclean.cleaning.guards import (
    require_apart,
    require_consent,
    require_judgeable,
    require_room,
)
from labelclean.cleaning.trainers import TrainerFactory, accuracy
from labelclean.dataset.regions import refuse_masks
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.dataset.tabular import write_exact
from labelclean.dataset.tags import refuse_tags
from labelclean.errors import InputError
from labelclean.formats import read_dataset
from labelclean.formats.manifest import MANIFEST_NAME
from labelclean.methods import METHODS
from labelclean.methods.contract import Records
from labelclean.methods.indexing import IndexedLabels, index_labels
from labelclean.metrics import share
from labelclean.probe.contract import Trainer, Weights
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.versions import versions
from labelclean.settings import (
    AnyPath,
    EmbedOptions,
    FilterName,
    MethodOptions,
    ReadOptions,
    TrainOptions,
    require_choice,
    require_range,
)
from labelclean.wording import listing

_WEIGHTS = "weights.safetensors"
_BEGUN = "begun.json"
_FIXED_ON_RESUMING = ("probe", "backbone", "input_size", "learning_rate", "batch_size", "seed")
_OUTPUT_FILES = (
    *(_WEIGHTS, MANIFEST_NAME, "history.csv", "summary.json", saved_runs.OTHER_ARRAYS),
    *(f"{name}.npy" for name in saved_runs.PUBLIC_ARRAYS),
)
_RECORDED: dict[str, tuple[FilterName, ...]] = {
    "frozen": ("cl", "aum", "topofilter"),
    "finetune": ("cl", "aum"),
}


@dataclass(frozen=True)
class Training:
    """What `train` wrote."""

    out: Path
    history: pd.DataFrame
    summary: dict[str, Any]


def train(
    data: AnyPath = ".",
    *,
    out: AnyPath | None = None,
    record: Sequence[FilterName] | None = None,
    features: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    training: TrainOptions | None = None,
    parameters: MethodOptions | None = None,
    observer: Observer | None = None,
) -> Training:
    """Train a probe on the training rows, and measure it on the validation and test rows.

    Args:
        data: Class folders, or a manifest.
        out: The folder to write into; by default `labelclean-out/train`.
        record: The methods to record evidence for. Each takes training runs of its own. By
            default all three for the frozen probe, and `cl` and `aum` when fine-tuning.
        features: The user's own features, for the frozen probe.
        resume: Go on from the run in `out`, reusing every epoch that still applies.
        overwrite: Replace the run in `out`.

    The other arguments are those of `detect`.
    """
    reading, embedding = reading or ReadOptions(), embedding or EmbedOptions()
    training, parameters = training or TrainOptions(), parameters or MethodOptions()
    record = _RECORDED[training.probe] if record is None else record
    for name in record:
        require_choice("--record", name, FilterName)
    require_range("--seed", seed, 0)
    recorder = Recorder(observer)
    dataset = read_dataset(data, reading, recorder).without_empty_images()
    refuse_tags(dataset, "train", "Run detect, which judges tags without this step.")
    refuse_masks(dataset, "train", "Run detect, which judges masks without this step.")
    require_judgeable(dataset)
    require_room(dataset)
    if not dataset.training.any():
        raise InputError(f"{dataset.source} has no training rows. Set `split` to train in some.")
    folder = OutputFolder(out, "train", replaceable=(_WEIGHTS,) * overwrite)
    require_apart(folder, dataset, writes_manifest=True)
    trainers = TrainerFactory(training, embedding, folder, recorder)
    require_consent(folder, (folder.path / _WEIGHTS, trainers.checkpoints), resume, overwrite)
    folder.reserve(_OUTPUT_FILES, inputs=(dataset.source, features))

    gathered = gather_with_copies(
        dataset, embedding, recorder, features, pixels_in=trainers.pixels_in
    )
    indexed = index_labels(gathered.evidence, with_small_classes=True)
    trainer = trainers.trainer(gathered, indexed, seed)
    settings = {"seed": seed, "group_regex": reading.group_regex, **trainers.settings}
    settings |= gathered.settings | asdict(parameters)
    if overwrite:
        trainers.discard_checkpoints()
    else:
        _require_same_run(trainers, settings)
    if trainers.pixels_in:
        trainers.checkpoints.mkdir(exist_ok=True)
        write_json(trainers.checkpoints / _BEGUN, {"settings": settings})
    if absent := [
        name for name, size in zip(dataset.classes, indexed.class_sizes, strict=True) if not size
    ]:
        recorder.warn(
            f"These classes have no training rows, and are never predicted: {listing(absent)}"
        )
    history, weights, logits, learnt = _fit(dataset, indexed, trainer)
    records: Records = {}
    for name in record:
        records |= METHODS[name].record(indexed.task, trainer, parameters)

    out_of_fold = records.get("pred_probs")
    content = {
        "format_version": saved_runs.FORMAT_VERSION,
        "source": str(dataset.source),
        "samples": len(dataset),
        "training_samples": indexed.task.train_count,
        "classes": dataset.classes,
        "val_accuracy": accuracy(dataset, indexed, logits, "val"),
        "test_accuracy": accuracy(dataset, indexed, logits, "test"),
        "out_of_fold_accuracy": None
        if out_of_fold is None
        else accuracy(dataset, indexed, out_of_fold, "train"),
        "recorded": list(record),
        "arrays": [name for name in saved_runs.PUBLIC_ARRAYS if name in {*records, "features"}],
        "warnings": recorder.warnings,
        "settings": settings,
        "versions": versions(),
    }
    described = {
        "format_version": saved_runs.FORMAT_VERSION,
        "classes": dataset.classes,
        "settings": settings,
    }
    with folder.publishing() as scratch:
        (scratch / _WEIGHTS).write_bytes(
            save(weights | indexed.scaling, {k: json.dumps(v) for k, v in described.items()})
        )
        saved_runs.save_evidence(scratch, dataset, gathered, indexed, records, learnt)
        write_exact(dataset.to_rows(folder.path), scratch / MANIFEST_NAME)
        write_exact(history, scratch / "history.csv")
        write_json(scratch / "summary.json", content)
    return Training(folder.path, history, content)


def _require_same_run(trainers: TrainerFactory, settings: dict[str, Any]) -> None:
    """Resuming under other settings would be a new run, and would replace the old one's weights."""
    for file in (trainers.checkpoints / _BEGUN, trainers.folder.path / "summary.json"):
        try:
            earlier = json.loads(file.read_bytes())["settings"]
        except OSError, ValueError, KeyError:
            continue
        changed = [name for name in _FIXED_ON_RESUMING if earlier.get(name) != settings.get(name)]
        changed += ["epochs"] * (settings["epochs"] < earlier.get("epochs", 0))
        if changed:
            was = " ".join(
                f"--{name.replace('_', '-')} {earlier[name]}"
                for name in changed
                if earlier.get(name) is not None
            )
            raise InputError(
                f"The run in {trainers.folder.path} was begun with other settings. "
                f"To resume it, pass {was or '--features'}. To replace it, pass --overwrite."
            )
        return


def _fit(
    dataset: Dataset, indexed: IndexedLabels, trainer: Trainer
) -> tuple[pd.DataFrame, Weights, Floats, Floats]:
    """Return the history, and the last epoch's weights, logits and features."""
    task, history = indexed.task, []
    rows, labels = np.arange(len(task.labels)), task.train_labels
    validation = np.flatnonzero(task.splits == SPLITS.index("val"))
    logits = np.zeros((len(rows), task.class_count), dtype=np.float32)
    with (
        trainer.observer.progress("Training", trainer.epochs) as advance,
        trainer.start(task.labels, task.class_count, "model") as learner,
    ):
        for epoch in range(1, trainer.epochs + 1):
            seen = learner.train_epoch(rows[: task.train_count])
            logits[validation] = learner.evaluate(validation)[0]
            chances = softmax(seen)[rows[: task.train_count], labels]
            history.append(
                {
                    "epoch": epoch,
                    "loss": float(-np.log(chances + 1e-30).mean()),
                    "acc": share((seen.argmax(axis=1) == labels).sum(), len(labels)),
                    "val_acc": accuracy(dataset, indexed, logits, "val"),
                }
            )
            advance(1)
        return pd.DataFrame(history).round(6), learner.weights(), *learner.evaluate(rows)
