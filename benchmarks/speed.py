"""Whole-process time and peak memory, beside the peer's `quick` recipe. Needs an idle machine."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from common import SEEDS, arguments, print_table

import labelclean


def timed(*command: object) -> tuple[float, float]:
    """Return a process's seconds, and its peak memory in MiB."""
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return time.perf_counter() - started, usage.ru_maxrss / unit


def compare(args: argparse.Namespace, name: str) -> tuple[str, ...]:
    """Time a cold run, and a rerun on edited labels, three times each; the peer once."""
    out = args.work / "scratch"
    cold, warm = [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as cache:
            detect = (sys.executable, "-m", "labelclean", "detect", out, "--out", out, "--quiet")
            for runs, rate in ((cold, 0.1), (warm, 0.2)):
                labelclean.inject(args.data / name, out=out, rate=rate, seed=seed)
                runs.append(timed(*detect, "--cache-dir", cache))
    samples = labelclean.inject(args.data / name, out=out, rate=0.1).summary["samples"]
    peer, peer_memory = timed(*args.peer, out / "manifest.csv", "--backbone", "quick")
    cells = []
    for runs in (cold, warm):
        seconds, memory = (statistics.median(figures) for figures in zip(*runs, strict=True))
        cells.append(f"{seconds:.1f} s ({peer / seconds:.1f}x), {memory:,.0f} MiB")
    return name, f"{samples:,}", f"{peer:.1f} s, {peer_memory:,.0f} MiB", *cells


def main() -> None:
    args = arguments(__doc__, ("eurosat", "ucmerced"), peer=True)
    header = ("Set", "Images", "Peer", "Cold cache", "Rerun after editing labels")
    print_table(header, (compare(args, name) for name in args.sets))
    helps = [timed(sys.executable, "-m", "labelclean", "--help")[0] for _ in SEEDS]
    print(f"\n--help: {statistics.median(helps):.2f} s")


if __name__ == "__main__":
    main()
