"""Real human mistakes at each effort."""

import shutil
import sys
from pathlib import Path

from common import arguments, clean_rows, detect, print_table, timed

import labelclean
from labelclean.wording import estimate

LABEL_SETS = ("aggregate", "random1", "worst")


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


def main() -> None:
    args = arguments(__doc__, ("cifar10n",), peer=False, parts=("low", "normal", "high"))
    names = [word for name in LABEL_SETS for word in (f"{name}: F1", "Estimate")]
    print_table(
        ("Effort", "Time", *names, "Flagged, true labels"),
        (human(args.data / "cifar10n", part, args.work) for part in args.parts),
    )


if __name__ == "__main__":
    main()
