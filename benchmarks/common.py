"""What the benchmark scripts share: arguments, the peer, and Markdown tables."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import labelclean

SEEDS = (0, 1, 2)


def arguments(
    description: str | None,
    sets: Sequence[str],
    peer: bool,
    parts: Sequence[str] = (),
    avx2: bool = False,
    **counts: str,
) -> argparse.Namespace:
    """Parse the command line of a benchmark. `counts` names more options, with their help."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with one dataset in each subfolder")
    parser.add_argument("--sets", nargs="+", default=sets, help="the subfolders to use")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    if parts:
        parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    if peer:
        parser.add_argument(
            "--peer",
            type=shlex.split,
            required=True,
            help="a command that takes MANIFEST --backbone quick|accurate [--cache FILE.npy], "
            "and prints its figures as one line of JSON",
        )
    if avx2:
        parser.add_argument(
            "--avx2",
            action="store_true",
            help="hold every library, and the peer, to AVX2: no bf16, VNNI or AVX-512",
        )
    for name, meaning in counts.items():
        parser.add_argument(f"--{name}", type=int, help=meaning)
    parsed = parser.parse_args()
    parsed.work.mkdir(parents=True, exist_ok=True)
    if avx2 and parsed.avx2:
        restart_under_avx2(parsed.work)
    return parsed


def restart_under_avx2(work: Path) -> None:
    """Run this script again with `avx2.c` preloaded, which its child processes inherit."""
    library = str(work.resolve() / "avx2.so")
    if os.environ.get("LD_PRELOAD") != library:
        source = Path(__file__).with_name("avx2.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        held = {"LD_PRELOAD": library, "ONEDNN_MAX_CPU_ISA": "AVX2"}
        os.execve(sys.executable, sys.orig_argv, os.environ | held)


def timed(*command: object, cpu: bool = False) -> tuple[float, float]:
    """Return a process's seconds, by the clock or on all cores, and its peak memory in MiB."""
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    seconds = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - started
    return seconds, usage.ru_maxrss / unit


def run_peer(command: list[str], *words: object) -> dict[str, float]:
    """Run the peer, and return its figures."""
    done = subprocess.run([*command, *map(str, words)], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def clean_rows(dataset: Path, work: Path) -> pd.DataFrame:
    """Return a dataset as a table of absolute paths, labels and any boxes, with no split."""
    result = labelclean.inject(dataset, out=work / "scratch", rate=0)
    paths = [str((result.out / path).resolve()) for path in result.manifest["path"]]
    kept = result.manifest.filter(regex=r"^(path|label|true_label|[xy][1-4]|gsd)$")
    return kept.assign(path=paths)


def plant(rows: pd.DataFrame, work: Path, **noise: Any) -> pd.DataFrame:
    """Return the rows with noise planted in them."""
    rows.to_csv(work / "rows.csv", index=False)
    return labelclean.inject(work / "rows.csv", out=work / "scratch", **noise).manifest


def detect(rows: pd.DataFrame, work: Path, **options: Any) -> labelclean.Detection:
    """Run `detect` on a table."""
    rows.to_csv(work / "rows.csv", index=False)
    return labelclean.detect(work / "rows.csv", out=work / "scratch", **options)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
