"""Detectors trained on clean, noisy and cleaned labels. Finished runs are not trained again."""

import argparse
import json
import shutil
from pathlib import Path

import pandas as pd
from common import print_table

import labelclean
from labelclean import LossOptions

# Each row: its noise rate, whether `detect` cleans the labels first, and its loss.
ROWS = {
    "clean": (0.0, False, LossOptions()),
    "cleaned": (0.4, True, LossOptions()),
    "dld": (0.4, False, LossOptions(dld=True, topk=0.07)),
    "noisy": (0.4, False, LossOptions()),
    "smoothing": (0.4, False, LossOptions(label_smoothing=0.1)),
    "dld30": (0.3, False, LossOptions(dld=True, topk=0.05)),
}


class Forker(labelclean.Observer):
    """Keeps a copy of DLD's last undecayed epoch, for the plain run to go on from."""

    def __init__(self, run: Path, fork: Path) -> None:
        self._run, self._fork = run, fork

    def info(self, message: str) -> None:
        if message.startswith("Epoch") and not (self._fork / "begun").exists():
            summary = json.loads((self._run / "summary.json").read_text())
            if (summary["early_learning_end"] or float("inf")) >= summary["epochs_finished"]:
                ignored = shutil.ignore_patterns(".labelclean-scenes", "begun", "noisy")
                shutil.copytree(self._run, self._fork, ignore=ignored, dirs_exist_ok=True)


def train(name: str, seed: int, args: argparse.Namespace) -> tuple[str, ...]:
    rate, cleans, loss = ROWS[name]
    out, data = args.work / f"{name}-{seed}", args.train
    if rate:
        data = labelclean.inject(data, out=out / "noisy", rate=rate, seed=seed).out
    if cleans:
        data = labelclean.detect(data, out=out / "cleaned").out / "cleaned.csv"
    out.mkdir(exist_ok=True)
    (out / "begun").touch()
    summary = labelclean.train_det(
        data,
        val=args.val,
        out=out,
        resume=True,
        seed=seed,
        detector=labelclean.DetectorOptions(preset=args.preset),
        loss=loss,
        observer=Forker(out, args.work / f"noisy-{seed}") if name == "dld" else None,
    ).summary
    history = pd.read_csv(out / "history.csv").reindex(columns=["mapc", "mapi", "seconds"])
    figures = (summary["map50"], summary["map50_all_points"], *history.iloc[-1, :2])
    return (
        *(name, f"{rate:.0%}", str(seed)),
        *("" if pd.isna(figure) else f"{figure:.3f}" for figure in figures),
        f"{summary['early_learning_end']:.1f} ({summary['early_learning_source']})",
        f"{history['seconds'].sum() / 60:.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks/detector"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print_table(
        ("Run", "Noise", "Seed", "mAP50", "All points", "mAPC", "mAPI", "Endpoint", "Minutes"),
        (train(name, seed, args) for seed in args.seeds for name in args.rows),
    )


if __name__ == "__main__":
    main()
