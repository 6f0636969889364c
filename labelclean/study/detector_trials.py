"""The runs that a detector study is made of: plant noise, perhaps clean it, train, measure."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.api.detect import detect
from labelclean.api.inject import plant
from labelclean.api.train_det import prepared_run
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import write_exact
from labelclean.detector import checkpoints
from labelclean.detector.training.curve import PUBLISHED_EPOCHS
from labelclean.detector.training.runs import DetectorRun
from labelclean.errors import TooLittleDataError
from labelclean.rules.registry import RULES
from labelclean.runtime.observer import Observer
from labelclean.runtime.output import OutputFolder
from labelclean.settings import (
    DetectorGrid,
    DetectorOptions,
    EmbedOptions,
    LossName,
    LossOptions,
    ReadOptions,
)

_SMOOTHING = 0.1
_FORK = "before-decay.safetensors"
_AS_WRITTEN = ReadOptions(literal_labels=True)


def usual_topk(rate: float) -> float:
    """The share that the paper found best."""
    return 0.07 if rate >= 0.4 else 0.05


@dataclass(frozen=True)
class Trial:
    """One training run."""

    rate: float
    loss: LossName
    seed: int
    topk: float | None = None
    offset: int = 0  # from the end of early learning to the start of decay, in periods
    el: float | None = None  # that end, where the user gave it

    @property
    def has_usual_topk(self) -> bool:
        return self.topk in (None, usual_topk(self.rate))

    @property
    def name(self) -> str:
        end = "" if self.el is None else f"{self.el:g}"
        decay = "" if self.topk is None else f"-k{100 * self.topk:g}-el{end}{self.offset:+}"
        return f"noise{100 * self.rate:g}-{self.loss}{decay}-seed{self.seed}"


def planned(grid: DetectorGrid) -> list[Trial]:
    """Top-K and the offset vary one at a time, as in the paper. DLD follows its plain run."""

    def trials(rate: float, seed: int) -> Iterator[Trial]:
        if "plain" in grid.losses or "dld" in grid.losses:
            yield Trial(rate, "plain", seed)
        if "smoothing" in grid.losses:
            yield Trial(rate, "smoothing", seed)
        if "dld" in grid.losses:
            usual = Trial(rate, "dld", seed, usual_topk(rate), el=grid.el)
            yield usual
            yield from (replace(usual, topk=topk) for topk in grid.topks)
            yield from (replace(usual, offset=offset) for offset in grid.offsets)
        if "cleaned" in grid.losses:
            yield Trial(rate, "cleaned", seed)

    every = (
        trial
        for seed in range(grid.seed, grid.seed + grid.seeds)
        for rate in grid.rates
        for trial in (trials(rate, seed) if rate else [Trial(0, "plain", seed)])
    )
    return list(dict.fromkeys(every))


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials, each in its own folder, which is an output folder of `train-det`."""

    folder: Path
    training: Dataset
    validation: Dataset
    options: DetectorOptions
    embedding: EmbedOptions
    observer: Observer

    def run(self, trial: Trial) -> dict[str, Any]:
        """Return a trial's figures, after whatever training is left."""
        out = self.folder / trial.name
        if not _is_finished(out):
            loss = self._loss(trial)
            if loss is None:
                self.observer.warn(f"Left out {trial.name}: decay would start outside the run.")
                return {"map50": None}
            try:
                self._train(trial, loss, out)
            except TooLittleDataError as error:
                self.observer.warn(f"Left out {trial.name}. {error}")
                return {"map50": None}
        history, summary = pd.read_csv(out / "history.csv"), _summary(out)
        if trial.loss == "dld" and summary["early_learning_source"] == "half":
            self.observer.warn(
                f"In {trial.name}, accuracy had not flattened with half of the learning done, so "
                "that stands for the end of early learning. To set it, pass --el."
            )
        last = history.reindex(columns=["map50", "mapc", "mapi"]).iloc[-1]
        return {
            **{str(name): None if pd.isna(value) else float(value) for name, value in last.items()},
            "best_map50": float(history["map50"].max()),
            "early_learning_end": summary["early_learning_end"],
            "early_learning_source": summary["early_learning_source"],
            "folder": out.relative_to(self.folder.parent).as_posix(),
        }

    def _loss(self, trial: Trial) -> LossOptions | None:
        if trial.topk is None:
            return LossOptions(label_smoothing=_SMOOTHING * (trial.loss == "smoothing"))
        if not trial.offset and trial.el is None:
            return LossOptions(dld=True, topk=trial.topk)
        plain = _summary(self._plain_folder(trial))
        epochs = plain["settings"]["epochs"]
        end = plain["early_learning_end"] if trial.el is None else trial.el
        start = end + trial.offset * min(1, epochs / PUBLISHED_EPOCHS)
        return LossOptions(dld=True, topk=trial.topk, el=start) if 0 <= start < epochs else None

    def _plain_folder(self, trial: Trial) -> Path:
        return self.folder / Trial(trial.rate, "plain", trial.seed).name

    def _train(self, trial: Trial, loss: LossOptions, out: Path) -> None:
        training, validation = self._labels(trial, out / "labels")
        fork, state = self._plain_folder(trial) / _FORK, out / checkpoints.STATE
        # Until decay starts, this run equals the plain one, so it resumes from that run.
        starts_later = loss.dld and fork.is_file() and not state.exists()
        if starts_later and loss.el is not None:
            starts_later = len(checkpoints.description_of(fork)["history"]) <= loss.el
        if starts_later:
            with OutputFolder(out, "train-det").publishing() as scratch:
                shutil.copyfile(fork, scratch / checkpoints.STATE)
        with prepared_run(
            training,
            validation,
            out,
            resume=state.exists(),
            overwrite=not state.exists(),  # a run that was stopped during its first save
            seed=trial.seed,
            detector=self.options,
            loss=loss,
            reading=_AS_WRITTEN,
            embedding=self.embedding,
            observer=self.observer,
        ) as run:
            for _ in run.epochs():
                if trial.rate and trial.loss == "plain":
                    _keep_fork(run, state, fork)
        state.unlink()

    def _labels(self, trial: Trial, out: Path) -> tuple[Path, Path]:
        """Write what a trial is trained and validated on. Every loss gets the same noise."""
        noisy = self.training
        if trial.rate:
            noisy = plant(noisy, "uniform", trial.rate, 0, 1, trial.seed, None)[0]
        with OutputFolder(out, "bench-det").publishing() as scratch:
            write_exact(noisy.to_rows(out), scratch / "train.csv")
            write_exact(self.validation.to_rows(out), scratch / "val.csv")
        if trial.loss != "cleaned":
            return out / "train.csv", out / "val.csv"
        cleaned = out / "detect" / "cleaned.csv"
        # A resumed run must get the labels that it began with, whatever the cache holds now.
        if not cleaned.is_file():
            detect(
                out / "train.csv",
                out=cleaned.parent,
                select=[name for name, rule in RULES.items() if "boxes" not in rule.needs],
                reading=_AS_WRITTEN,
                embedding=replace(self.embedding, backbone=None, weights=None, batch_size=None),
                observer=self.observer,
            )
        return cleaned, out / "val.csv"


def _keep_fork(run: DetectorRun, state: Path, fork: Path) -> None:
    endpoint = run.curve.endpoint
    if endpoint is None or endpoint.step >= len(run.curve.counts):
        shutil.copyfile(state, fork.with_suffix(".part")).replace(fork)


def _summary(out: Path) -> dict[str, Any]:
    return dict(json.loads((out / "summary.json").read_bytes()))


def _is_finished(out: Path) -> bool:
    """A run's state is removed once all of its outputs are in place."""
    return (out / "summary.json").is_file() and not (out / checkpoints.STATE).exists()
