"""Whole commands on generated features, at up to a million rows and five thousand classes."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, timed

from labelclean import search
from labelclean.methods.contract import MOST_CELLS

WIDTH, NOISE = 384, 0.2
CLASSES_PER_FAMILY, LOOKS_PER_CLASS, LOOK_WIDTH = 5, 3, 32
SIZES = ("100000x100", "1000000x100", "200000x5000")
COMMANDS = ("posterior", "check", "cl", "aum", "topofilter")


def generate(rows: int, classes: int, folder: Path) -> None:
    """Classes come in families that overlap, and each has several looks and a long-tailed size."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    families = normal(classes // CLASSES_PER_FAMILY, WIDTH).repeat(CLASSES_PER_FAMILY, axis=0)
    looks = (0.5 * families + 0.22 * normal(classes, WIDTH))[:, None]
    looks = looks + 0.2 * normal(classes, LOOKS_PER_CLASS, WIDTH)
    nuisance, sizes = 0.15 * normal(LOOK_WIDTH, WIDTH), np.geomspace(1, 3, classes)
    truth = rng.choice(classes, rows, p=sizes / sizes.sum())
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "features.npy").open("wb") as file:  # in parts: a child inherits our peak memory
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for part in np.array_split(truth, rows // 20_000):
            centres = looks[part, rng.integers(LOOKS_PER_CLASS, size=len(part))]
            spread = normal(len(part), WIDTH) + normal(len(part), LOOK_WIDTH) @ nuisance
            (centres + spread).astype("<f4").tofile(file)
    wrong = rng.random(rows) < NOISE
    labels = (truth + wrong * rng.integers(1, classes, rows)) % classes
    table = {
        "path": [f"images/{row}.jpg" for row in range(rows)],
        "label": labels,
        "true_label": truth,
    }
    pd.DataFrame(table).to_csv(folder / "rows.csv", index=False)


def run(folder: Path, command: str) -> tuple[str, ...]:
    words = ["check", "--max-noise", 1] if command == "check" else ["detect", "--method", command]
    out = folder / words[0]
    words += [folder / "rows.csv", "--features", folder / "features.npy", "--out", out, "--quiet"]
    seconds, memory = timed(sys.executable, "-m", "labelclean", *words)
    summary = json.loads((out / "summary.json").read_text())
    return (
        *(folder.name, command, f"{seconds:.0f} s", f"{memory / 1024:.1f} GiB"),
        *(f"{summary['evaluation']['f1']:.3f}", f"{summary['estimated_noise']:.1%}"),
        f"{(out / 'report.html').stat().st_size / 1e6:.1f} MB",
    )


def recall(folder: Path, count: int = 32, queries: int = 500) -> tuple[str, ...]:
    """Measure the approximate search against an exact one."""
    points = np.load(folder / "features.npy")
    started = time.perf_counter()
    found = search.nearest_among(points, points, count)[1][:queries]
    seconds = time.perf_counter() - started
    exact = search.load_faiss().knn(points[:queries], points, count)[1]
    shared = np.mean([np.isin(ours, theirs) for ours, theirs in zip(found, exact, strict=True)])
    return folder.name, f"{seconds:.0f} s", f"{shared:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="each as ROWSxCLASSES")
    parser.add_argument("--commands", nargs="*", default=COMMANDS, choices=COMMANDS)
    parser.add_argument(
        "--recall", action="store_true", help="measure the neighbour search, at the first size"
    )
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    args = parser.parse_args()
    jobs = []
    for size in args.sizes:
        rows, classes = map(int, size.split("x"))
        if not (args.work / size / "rows.csv").exists():
            generate(rows, classes, args.work / size)
        fits = rows * classes <= MOST_CELLS
        jobs += [(args.work / size, c) for c in args.commands if fits or c in COMMANDS[:2]]
    header = ("Size", "Command", "Time", "Peak memory", "F1", "Estimate", "Report")
    print_table(header, (run(*job) for job in jobs))
    if args.recall:
        print_table(("Size", "Search", "Recall at 32"), [recall(args.work / args.sizes[0])])


if __name__ == "__main__":
    main()
