"""Real human mistakes at each effort, mistakes planted by looks, and the interval's coverage."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from common import arguments, clean_rows, detect, plant, print_table, timed

import labelclean
from labelclean.wording import estimate

LABEL_SETS = ("aggregate", "random1", "worst")
SEEDS = (10,)  # none that the method was developed on
NOISES = {
    "uniform": [{"type": "uniform", "rate": rate} for rate in (0, 0.02, 0.1, 0.3)],
    "asym": [{"type": "asym", "sparsity": 0.75, "rate": rate} for rate in (0.1, 0.3)],
    "instance": [{"type": "instance", "rate": rate} for rate in (0.1, 0.3)],
}


def human(folder: Path, effort: str, work: Path) -> tuple[str, ...]:
    cache = work / f"cache-{effort}"
    shutil.rmtree(cache, ignore_errors=True)
    command = [sys.executable, "-m", "labelclean", "detect", folder / "aggregate.csv", "--quiet"]
    seconds, _ = timed(*command, "--effort", effort, "--cache-dir", cache, "--out", work / "timed")
    options = {
        "embedding": labelclean.EmbedOptions(effort=effort, cache_dir=cache),
        "report_limit": 0,
    }
    cells = []
    for name in LABEL_SETS:
        summary = labelclean.detect(folder / f"{name}.csv", out=work / "scratch", **options).summary
        cells += [f"{summary['evaluation']['f1']:.3f}", estimate(summary)]
    rows = clean_rows(folder / "worst.csv", work)
    return (
        effort,
        f"{seconds:.0f} s",
        *cells,
        f"{detect(rows, work, **options).summary['flagged'] / len(rows):.1%}",
    )


def planted(rows: pd.DataFrame, work: Path) -> Iterator[dict[str, Any]]:
    for noise in (each for kind in NOISES.values() for each in kind):
        for seed in SEEDS:
            summary = detect(plant(rows, work, seed=seed, **noise), work, report_limit=0).summary
            truth, interval = summary["evaluation"], summary["noise_interval"]
            yield noise | {
                "f1": truth["f1"],
                "estimate": summary["estimated_noise"],
                "covers": interval and interval[0] <= truth["true_noise"] <= interval[1],
                "width": interval and interval[1] - interval[0],
            }


def main() -> None:
    parts = ("low", "normal", "high", "planted")
    args = arguments(__doc__, ("eurosat", "ucmerced", "grocery", "elpv"), peer=False, parts=parts)
    names = [word for name in LABEL_SETS for word in (f"{name}: F1", "Estimate")]
    print_table(
        ("Effort", "Time", *names, "Flagged, true labels"),
        (
            human(args.data / "cifar10n", part, args.work)
            for part in args.parts
            if part != "planted"
        ),
    )
    if "planted" not in args.parts:
        return
    runs = pd.DataFrame(
        {"set": name, **run}
        for name in args.sets
        for run in planted(clean_rows(args.data / name, args.work), args.work)
    ).astype({"f1": float, "covers": float, "width": float})
    means = (
        runs.query("type == 'instance'")
        .groupby(["set", "rate"], sort=False)[["f1", "estimate"]]
        .mean()
    )
    print_table(
        ("Set", "Instance noise", "F1", "Estimate"),
        (
            (name, f"{rate:.0%}", f"{f1:.3f}", f"{noise:.1%}")
            for (name, rate), f1, noise in means.itertuples()
        ),
    )
    print_table(
        ("Noise", "Runs", "With an interval", "Covered", "Median width"),
        (
            (
                kind,
                len(own),
                own["covers"].count(),
                f"{own['covers'].sum():.0f}",
                f"{own['width'].median():.1%}",
            )
            for kind, own in runs.groupby("type", sort=False)
        ),
    )


if __name__ == "__main__":
    main()
