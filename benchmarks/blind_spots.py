"""Noise without stark mistakes: what is left after mending, and look-alikes. And the interval."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from common import SEEDS, arguments, clean_rows, detect, plant, print_table

import labelclean

OTHER_NOISE = (
    {"type": "uniform", "rate": 0.02},
    {"type": "uniform", "rate": 0.3},
    {"type": "asym", "sparsity": 0.75, "rate": 0.1},
    {"type": "asym", "sparsity": 0.75, "rate": 0.3},
)
COLUMNS = {
    "clean": "Clean: `wrong`",
    "clean, shown": "With `doubtful`",
    "half": "Half mended: stay `wrong`",
    "most": "Four fifths: stay `wrong` or `doubtful`",
    "decided": "Decided: stay `wrong`",
    "instance 0.1": "Instance, 10%: F1",
    "fails": "Fails `check`",
    "instance 0.3": "Instance, 30%: F1",
}


class Trial:
    """Runs `detect`, and keeps every interval beside the truth."""

    def __init__(self, work: Path) -> None:
        self.work, self.intervals = work, []

    def run(self, rows: pd.DataFrame, **options: Any) -> labelclean.Detection:
        result = detect(rows, self.work, report_limit=0, **options)
        self.note(rows, result.summary)
        return result

    def note(self, rows: pd.DataFrame, summary: dict[str, Any]) -> None:
        truth, (low, high) = (rows["label"] != rows["true_label"]).mean(), summary["noise_interval"]
        self.intervals.append((low <= truth <= high, high <= 2 * truth + 0.05, high - low))


def share(result: labelclean.Detection, ids: pd.Series, *statuses: str) -> float:
    return result.findings.set_index("id")["status"][ids].isin(statuses).mean()


def mending(rows: pd.DataFrame, trial: Trial, seed: int) -> Iterator[tuple[str, float]]:
    noisy = plant(rows, trial.work, rate=0.1, seed=seed)
    flagged = trial.run(noisy).findings.query("status == 'wrong'")["id"]
    for case, part, statuses in (("half", 0.5, ["wrong"]), ("most", 0.8, ["wrong", "doubtful"])):
        count = round(part * len(flagged))
        labels = noisy["label"].mask(noisy["id"].isin(flagged[:count]), noisy["true_label"])
        yield case, share(trial.run(noisy.assign(label=labels)), flagged[count:], *statuses)
    for part in (0.5, 0.9):
        count, file = round(part * len(flagged)), trial.work / "decisions.csv"
        decided = noisy[noisy["id"].isin(flagged[:count])]
        decided[["path"]].assign(decision="relabel", new_label=decided["true_label"]).to_csv(
            file, index=False
        )
        yield "decided", share(trial.run(noisy, decisions=file), flagged[count:], "wrong")


def look_alikes(rows: pd.DataFrame, trial: Trial, seed: int) -> Iterator[tuple[str, float]]:
    for rate in (0.1, 0.3):
        noisy = plant(rows, trial.work, type="instance", rate=rate, seed=seed)
        noisy.to_csv(trial.work / "rows.csv", index=False)
        result = labelclean.check(trial.work / "rows.csv", out=trial.work / "gate", report_limit=0)
        trial.note(noisy, result.summary)
        yield f"instance {rate}", result.summary["evaluation"]["f1"] or 0
        if rate == 0.1:
            yield (
                "fails",
                any(
                    each["rule"] == "noise" and each["severity"] == "error"
                    for each in result.violations
                ),
            )


def measure(rows: pd.DataFrame, work: Path) -> list[str]:
    trial = Trial(work)
    clean = trial.run(rows)
    found = [("clean", share(clean, rows["id"], "wrong"))]
    found.append(("clean, shown", share(clean, rows["id"], "wrong", "doubtful")))
    for seed in SEEDS:
        found += [*mending(rows, trial, seed), *look_alikes(rows, trial, seed)]
    for noise in OTHER_NOISE:
        trial.run(plant(rows, work, **noise))
    means = pd.DataFrame(found).astype({1: float}).groupby(0)[1].mean()
    covered, narrow, widths = zip(*trial.intervals, strict=True)
    return [
        *(f"{means[name]:.3f}" if "instance" in name else f"{means[name]:.1%}" for name in COLUMNS),
        f"{sum(covered)} of {len(covered)}",
        f"{sum(narrow)} of {len(narrow)}",
        f"{pd.Series(widths).median():.1%}",
    ]


def main() -> None:
    sets = ("eurosat", "ucmerced", "grocery", "elpv", "cifar100n/manifest.csv")
    args = arguments(__doc__, sets, peer=False)

    def line(name: str) -> list[str]:
        rows = clean_rows(args.data / name, args.work)
        rows = rows.assign(id=[str(number) for number in range(len(rows))])
        return [name.partition("/")[0], *measure(rows, args.work)]

    header = ("Set", *COLUMNS.values(), "Covered", "Top within bound", "Median width")
    print_table(header, map(line, args.sets))


if __name__ == "__main__":
    main()
