"""The rule `no-class` on pictures from another dataset, among 10% of wrong labels."""

from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, clean_rows, detect, plant, print_table

STRAYS, SEEDS = 10, (0, 1)
# Where each set's strays come from.
SOURCES = {
    "ucmerced": "grocery",
    "grocery": "ucmerced",
    "eurosat": "grocery",
    "cifar100n/manifest.csv": "eurosat",
    "cifar10n/aggregate.csv": "grocery",
    "elpv/labels.csv": "eurosat",
}


def counts(rows: pd.DataFrame, foreign: pd.DataFrame, work: Path, seed: int) -> list[int]:
    """Count the strays that are reported and relabelled, and the other images that are reported."""
    paths = foreign["path"].sample(STRAYS, random_state=seed).tolist()
    strays = rows.sample(STRAYS, random_state=seed).assign(path=paths)
    noisy = pd.concat([plant(rows, work, rate=0.1, seed=seed), strays])[["path", "label"]]
    result = detect(
        noisy, work, action="relabel", select=("wrong-label", "no-class"), report_limit=0
    )
    reported = result.problems.query("rule == 'no-class'")["path"].isin(paths)
    relabelled = result.changes.query("action == 'relabel'")["path"].isin(paths)
    return [reported.sum(), relabelled.sum(), (~reported).sum()]


def main() -> None:
    given = arguments(__doc__, list(SOURCES), peer=False)

    def row(name: str) -> tuple[object, ...]:
        rows, foreign = (clean_rows(given.data / n, given.work) for n in (name, SOURCES[name]))
        rows = rows.assign(label=rows["true_label"]).drop(columns="true_label")
        found, relabelled, others = np.sum([counts(rows, foreign, given.work, s) for s in SEEDS], 0)
        share = f"{others / len(SEEDS) / len(rows):.2%}"
        return name.split("/")[0], f"{found} of {STRAYS * len(SEEDS)}", relabelled, share

    header = ("Set", "Strays reported", "Strays relabelled", "Other images reported")
    print_table(header, map(row, given.sets))


if __name__ == "__main__":
    main()
