"""Plain training, DLD and cleaning first under 40% noise, in a setting where a detector memorises.

Only the head is trained (see `decay_heads.py`), by labelclean's own trainer, loss and endpoint.
A finished run is kept in `--work`, and a DLD run takes up the plain run's epochs before decay.
"""

import argparse
import itertools
import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import print_table
from decay_heads import CPU, DTYPE, FLIPS, HeadAlone, PooledBatch, pooled_features, scenes_in
from safetensors.torch import load_file, save_file
from scipy import stats

import labelclean
from labelclean import LossOptions
from labelclean.detector import checkpoints
from labelclean.detector.annotated import measure
from labelclean.detector.recipes import PRESETS
from labelclean.detector.scenes import Scene
from labelclean.detector.training.curve import AccuracyCurve
from labelclean.detector.training.loop import DetectorTrainer
from labelclean.runtime.optimising import mixed_precision, seeded
from labelclean.runtime.processes import ProcessGroup

SETS = {"nwpu": ("train.json", "val.json"), "aquarium": ("data.yaml", "data.yaml")}
# These and the seeds were fixed from plain runs on nwpu, with seed 100, before any with DLD.
SCENES, RATE, TOPK = 120, 0.4, 0.07
SEEDS = (0, 1, 2, 3, 4)
SCHEDULE = replace(PRESETS["paper"].schedule, batch_size=2, learning_rate=1e-3)
MEASURED_EVERY, TRACKED_EVERY, TRACKED_SCENES = 3, 12, 100
RUNS = ("noisy-plain", "noisy-dld", "cleaned-plain", "clean-plain", "clean-dld")
# Each loss, and how many times as fast it decays. The last two were added after results were seen.
LOSSES = {
    "plain": (LossOptions(topk=TOPK), 1),
    "dld": (LossOptions(dld=True, topk=TOPK), 1),
    "early": (LossOptions(dld=True, topk=TOPK, el=6), 1),
    "steep": (LossOptions(dld=True, topk=TOPK), 5),
}
KINDS = ("background", "right", "wrong")
Run = dict[str, Any]


class Experiment:
    """The runs on one dataset."""

    def __init__(self, dataset: Path, work: Path) -> None:
        self.work = work.resolve()
        self.work.mkdir(parents=True, exist_ok=True)
        training, validation = self.work / "clean.csv", self.work / "val.csv"
        if not validation.exists():
            rows = self._rows(dataset / SETS[dataset.name][0], "train")
            paths = np.random.default_rng(0).permutation(sorted(set(rows["path"])))[:SCENES]
            rows[rows["path"].isin(paths)].to_csv(training, index=False)
            self._rows(dataset / SETS[dataset.name][1], "val").to_csv(validation, index=False)
        self.features = pooled_features(training, validation, self.work)
        self.clean, self.validation = scenes_in(training), scenes_in(validation)
        self.classes = sorted({name for scene in self.clean for name in scene.truth} - {""})

    def _rows(self, source: Path, split: str) -> pd.DataFrame:
        result = labelclean.inject(source, out=self.work / "scratch", rate=0)
        rows = result.manifest
        if "split" in rows and rows["split"].nunique() > 1:
            rows = rows[rows["split"] == split]
        paths = [str((result.out / path).resolve()) for path in rows["path"]]
        return rows.filter(regex=r"^(path|label|true_label|[xy][1-4])$").assign(path=paths)

    def scenes(self, labels: str, seed: int) -> list[Scene]:
        """Return the training scenes, with their clean, noisy or cleaned labels."""
        if labels == "clean":
            return self.clean
        out = self.work / f"labels-{seed}"
        manifest = out / "manifest.csv"
        if not manifest.exists():
            labelclean.inject(self.work / "clean.csv", out=out, rate=RATE, seed=seed)
        if labels == "cleaned":
            if not (out / "detect" / "cleaned.csv").exists():
                labelclean.detect(manifest, out=out / "detect", select=["wrong-label"])
            manifest = out / "detect" / "cleaned.csv"
        scenes = scenes_in(manifest)
        for scene, clean in zip(scenes, self.clean, strict=True):
            np.testing.assert_allclose(scene.corners, clean.corners, atol=0.01)
        return scenes

    def run(self, name: str, seed: int) -> Run:
        file = self.work / f"{name}-{seed}.json"
        if not file.exists():
            started = time.process_time()
            figures = self._train(*name.split("-"), seed)
            file.write_text(json.dumps(figures | {"seconds": time.process_time() - started}))
        return json.loads(file.read_text())

    def _train(self, labels: str, loss: str, seed: int) -> Run:
        scenes, (options, pace) = self.scenes(labels, seed), LOSSES[loss]
        given, truth = (self._numbered(scenes, column) for column in ("labels", "truth"))
        with seeded(seed, CPU):
            network = HeadAlone(self.features, len(self.classes))
        trainer = DetectorTrainer(network, SCHEDULE, options, DTYPE, ProcessGroup())
        steps = len(scenes) // SCHEDULE.batch_size
        curve, history = AccuracyCurve(steps, SCHEDULE, options), []
        states = self.work / f"{labels}-states-{seed}"
        if options.dld:
            plain = self.run(f"{labels}-plain", seed)
            while curve.endpoint is None or len(curve.counts) < curve.endpoint.step:
                curve.record(*plain["counts"][len(curve.counts)])
            history = plain["history"][: len(curve.counts) // steps]
            state = load_file(states / f"{len(history)}.safetensors")
            network.load_state_dict(checkpoints.weights_in(state))
            trainer.optimiser.restore(state)
        for epoch in range(len(history) + 1, SCHEDULE.epochs + 1):
            rng, kinds = np.random.default_rng([seed, epoch]), Counter()
            for pair in rng.permutation(len(scenes)).reshape(steps, -1):
                views = [self.features.training[n][rng.integers(len(FLIPS))] for n in pair]
                _, right, regions = trainer.step(
                    [PooledBatch(views, None, [given[n] for n in pair])],
                    int(rng.integers(2**62)),
                    curve.periods_past and pace * curve.periods_past,
                    SCHEDULE.rate_at(len(curve.counts), steps * SCHEDULE.epochs),
                )
                curve.record(right, regions)
                if epoch % TRACKED_EVERY == 0:
                    kinds.update(_kinds(network, [given[n] != truth[n] for n in pair]))
            history.append({"epoch": epoch, **kinds, **self._measure(network, scenes, epoch)})
            if not options.dld and labels != "cleaned" and 2 * epoch <= SCHEDULE.epochs:
                states.mkdir(exist_ok=True)
                state = network.state_dict() | trainer.optimiser.state()
                save_file(state, states / f"{epoch}.safetensors")
        return {"history": history, "counts": curve.counts, "endpoint": curve.endpoint}

    def _numbered(self, scenes: Sequence[Scene], column: str) -> list[torch.Tensor]:
        numbers = pd.Index(self.classes)
        return [torch.from_numpy(numbers.get_indexer(getattr(s, column))) for s in scenes]

    @torch.no_grad()
    def _measure(self, network: HeadAlone, scenes: list[Scene], epoch: int) -> dict[str, float]:
        figures = {}
        with mixed_precision(CPU, DTYPE):
            if epoch % MEASURED_EVERY == 0:
                found = map(network.detect, self.features.validation)
                names = [scene.truth for scene in self.validation]
                figures["map50"] = measure(self.validation, names, found, self.classes)["map50"]
            tracked = scenes[:TRACKED_SCENES]
            if epoch % TRACKED_EVERY == 0 and scenes is not self.clean:
                found = [network.detect(own[0]) for own in self.features.training[: len(tracked)]]
                names = [np.where(s.labels != s.truth, s.labels, "") for s in tracked]
                figures["mapi"] = measure(tracked, names, found, self.classes)["map50"]
        return figures


def _kinds(network: HeadAlone, is_wrong: list[torch.Tensor]) -> dict[str, int]:
    """Count the last step's regions of each kind: all of them, and those among the top K."""
    (logits, labels), owners = network.last
    kinds = torch.zeros_like(labels)
    wrong = torch.cat([own[objects] for own, objects in zip(is_wrong, owners, strict=True)])
    kinds[labels < logits.shape[1] - 1] = 1 + wrong.long()
    losses = torch.nn.functional.cross_entropy(logits.detach(), labels, reduction="none")
    top = kinds[losses.topk(math.ceil(TOPK * len(losses))).indices]
    return {
        f"{group} {kind}": count
        for group, own in (("all", kinds), ("top", top))
        for kind, count in zip(KINDS, own.bincount(minlength=3).tolist(), strict=True)
    }


def _points(runs: list[Run], figure: str) -> pd.DataFrame:
    """Return a figure in percent, with a row for each seed and a column for each epoch."""
    table = pd.DataFrame([{e["epoch"]: e.get(figure) for e in run["history"]} for run in runs])
    return 100 * table.dropna(axis=1, how="all").astype(float)


def _last_and_best(runs: list[Run]) -> np.ndarray:
    scores = _points(runs, "map50")
    return np.stack([scores.iloc[:, -1], scores.max(axis=1)])


def _summary(name: str, runs: list[Run]) -> Iterator[str]:
    yield name
    yield from (f"{own.mean():.1f}" for own in _last_and_best(runs))
    yield ", ".join(f"{each:.1f}" for each in _points(runs, "mapi").mean())
    ends = [(run["endpoint"], len(run["counts"]) / SCHEDULE.epochs) for run in runs]
    yield ", ".join(
        f"{step / steps:g} ({why})" for (step, why), steps in ends if "plain" not in name
    )


def _baseline(name: str) -> str | None:
    labels, loss = name.split("-")
    if loss != "plain":
        return f"{labels}-plain"
    return {"noisy": "clean-plain", "cleaned": "noisy-plain"}.get(labels)


def _difference(runs: dict[str, list[Run]], first: str, second: str) -> Iterator[str]:
    """Each mean comes with its 95% interval, by Student's t."""
    yield f"{first} minus {second}"
    gaps = _last_and_best(runs[first]) - _last_and_best(runs[second])
    for own in gaps:
        low, high = stats.ttest_1samp(own, 0).confidence_interval()
        yield f"{own.mean():+.1f} ({low:+.1f} to {high:+.1f})"
    yield ", ".join(f"{gap:+.1f}" for gap in gaps[0])


def _top_losses(name: str, runs: list[Run]) -> Iterator[tuple[object, ...]]:
    epochs = pd.DataFrame([each for run in runs for each in run["history"]])
    for epoch, counts in epochs.dropna(subset="all right").groupby("epoch").sum().iterrows():
        top = counts[[f"top {kind}" for kind in KINDS]]
        caught = f"{counts['top wrong'] / counts['all wrong']:.0%}" if counts["all wrong"] else "-"
        yield name, epoch, *(f"{share:.0%}" for share in top / top.sum()), caught


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help=f"a folder named {' or '.join(SETS)}")
    every = [f"{labels}-{loss}" for labels in ("noisy", "clean") for loss in LOSSES]
    parser.add_argument("--runs", nargs="+", default=RUNS, choices=[*every, "cleaned-plain"])
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks/decay"))
    args = parser.parse_args()
    experiment = Experiment(args.dataset, args.work / args.dataset.name)
    runs: dict[str, list[Run]] = {name: [] for name in args.runs}
    for seed, name in itertools.product(args.seeds, args.runs):
        runs[name].append(experiment.run(name, seed))
    print_table(
        ("Run", "Last epoch", "Best epoch", "mAPI by epoch", "Decay after epoch"),
        (_summary(name, own) for name, own in runs.items()),
    )
    print_table(
        ("Paired difference", "Last epoch", "Best epoch", "Last epoch, by seed"),
        (_difference(runs, name, _baseline(name)) for name in runs if _baseline(name) in runs),
    )
    print_table(
        ("Run", "Epoch", *(f"Top K: {kind}" for kind in KINDS), "Wrong labels in the top K"),
        (row for name, own in runs.items() for row in _top_losses(name, own)),
    )


if __name__ == "__main__":
    main()
