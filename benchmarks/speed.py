"""Whole-process time and peak memory, beside the peer's `quick` recipe. Needs an idle machine."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from common import SEEDS, arguments, print_table, timed

import labelclean

METHODS = labelclean.Grid().methods
RATE_SETS = ("eurosat", "nwpu", "cifar10n/aggregate.csv")


def compare(args: argparse.Namespace, name: str) -> tuple[str, ...]:
    """Time cold runs at two efforts, and a rerun on edited labels, three times; the peer once."""
    out = args.work / "scratch"
    cold, low, warm = [], [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as cache:
            detect = (sys.executable, "-m", "labelclean", "detect", out, "--out", out, "--quiet")
            labelclean.inject(args.data / name, out=out, rate=0.1, seed=seed)
            low.append(timed(*detect, "--effort", "low", "--cache-dir", Path(cache, "low")))
            for runs, rate in ((cold, 0.1), (warm, 0.2)):
                labelclean.inject(args.data / name, out=out, rate=rate, seed=seed)
                runs.append(timed(*detect, "--cache-dir", cache))
    samples = labelclean.inject(args.data / name, out=out, rate=0.1).summary["samples"]
    peer, peer_memory = timed(*args.peer, out / "manifest.csv", "--backbone", "quick")
    cells = []
    for runs in (cold, low, warm):
        seconds, memory = (statistics.median(figures) for figures in zip(*runs, strict=True))
        cells.append(f"{seconds:.1f} s ({peer / seconds:.1f}x), {memory:,.0f} MiB")
    return name, f"{samples:,}", f"{peer:.1f} s, {peer_memory:,.0f} MiB", *cells


def by_method(args: argparse.Namespace, name: str) -> tuple[str, ...]:
    """Time each method with the embeddings cached."""
    out = labelclean.inject(args.data / name, out=args.work / "scratch").out
    detect = (sys.executable, "-m", "labelclean", "detect", out, "--out", out, "--quiet")
    timed(*detect)
    runs = ([timed(*detect, "--method", method)[0] for _ in SEEDS] for method in METHODS)
    return name, *(f"{statistics.median(seconds):.1f} s" for seconds in runs)


def cold_rate(args: argparse.Namespace, name: str) -> tuple[str, ...]:
    """Count the samples that a cold run judges in a second."""
    with tempfile.TemporaryDirectory() as scratch:
        places = ("--out", f"{scratch}/out", "--cache-dir", f"{scratch}/cache")
        seconds, memory = timed(
            sys.executable, "-m", "labelclean", "detect", args.data / name, *places, "-q"
        )
        samples = json.loads(Path(scratch, "out/summary.json").read_bytes())["samples"]
    return (
        name,
        f"{samples:,}",
        f"{seconds:.1f} s",
        f"{samples / seconds:.0f}",
        f"{memory:,.0f} MiB",
    )


def main() -> None:
    args = arguments(__doc__, ("eurosat", "ucmerced"), peer=True, avx2=True)
    header = (
        "Set",
        "Images",
        "Peer",
        "Cold cache",
        "Cold, `--effort low`",
        "Rerun after editing labels",
    )
    print_table(header, (compare(args, name) for name in args.sets))
    print_table(("Cached", *METHODS), (by_method(args, name) for name in args.sets))
    present = (name for name in RATE_SETS if (args.data / name).exists())
    print_table(
        ("Cold", "Samples", "Time", "A second", "Peak memory"),
        (cold_rate(args, name) for name in present),
    )
    torch = statistics.median(timed(sys.executable, "-c", "import torch")[0] for _ in SEEDS)
    print(f"\nimport torch: {torch:.2f} s")
    helps = [timed(sys.executable, "-m", "labelclean", "--help")[0] for _ in SEEDS]
    print(f"\n--help: {statistics.median(helps):.2f} s")


if __name__ == "__main__":
    main()
