"""Real human mistakes at each effort. The part `time` needs an idle machine."""

import argparse
import sys
import tempfile

from common import arguments, clean_rows, detect, print_table, timed

import labelclean
from labelclean.wording import estimate

LABEL_SETS = ("cifar10n/aggregate.csv", "cifar10n/worst.csv", "cifar100n/manifest.csv")
EFFORTS = ("low", "normal", "high")


def quality(args: argparse.Namespace, name: str, effort: str) -> tuple[str, ...]:
    embedding = labelclean.EmbedOptions(effort=effort)
    options = {"embedding": embedding, "select": ("wrong-label",), "report_limit": 0}
    summary = labelclean.detect(args.data / name, out=args.work / "scratch", **options).summary
    rows = clean_rows(args.data / name, args.work)
    clean = detect(rows.assign(label=rows["true_label"]), args.work, **options).summary
    return (
        name,
        effort,
        f"{summary['evaluation']['f1']:.3f}",
        estimate(summary),
        f"{summary['second_look'].get('embedded', 0):,}",
        f"{clean['flagged'] / len(rows):.2%}",
    )


def cold_time(args: argparse.Namespace, name: str, effort: str) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        places = ("--out", f"{scratch}/out", "--cache-dir", f"{scratch}/cache")
        command = (sys.executable, "-m", "labelclean", "detect", args.data / name, "--quiet")
        return name, effort, f"{timed(*command, '--effort', effort, *places)[0]:.0f} s"


def main() -> None:
    args = arguments(__doc__, LABEL_SETS, peer=False, parts=("quality", "time"), avx2=True)
    runs = [(name, effort) for name in args.sets for effort in EFFORTS]
    if "quality" in args.parts:
        header = ("Labels", "Effort", "F1", "Estimate", "Second look", "Flagged, of true labels")
        print_table(header, (quality(args, *run) for run in runs))
    if "time" in args.parts:
        print_table(("Labels", "Effort", "Cold"), (cold_time(args, *run) for run in runs))


if __name__ == "__main__":
    main()
