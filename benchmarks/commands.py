"""Every command, as a process and as its Python function, on small and large generated inputs."""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import print_table, timed
from PIL import Image, ImageDraw

import labelclean
from labelclean.dataset.geometry import corners_of
from labelclean.dataset.table import CORNER_COLUMNS

# Images, the side of a scene, and the objects to evaluate.
SIZES = {"small": (120, 512, 200), "large": (6000, 6000, 200_000)}
CLASSES = 6
Job = tuple[str, list[Any], dict[str, Any]]


def generate(images: int, side: int, objects: int) -> None:
    rng = np.random.default_rng(0)
    colours = rng.integers(40, 216, (CLASSES, 3))
    for number in range(images):
        pixels = (
            rng.normal(colours[number % CLASSES], 30, (12, 16, 3)).clip(0, 255).astype(np.uint8)
        )
        file = Path(f"photos/class{number % CLASSES}/{number}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((320, 240)).save(file)

    def boxes(count: int, extent: int) -> pd.DataFrame:
        shapes = rng.uniform((0, 0, 50, 25, 0), (extent, extent, 90, 45, 3), (count, 5))
        table = pd.DataFrame([corners_of(*shape) for shape in shapes], columns=CORNER_COLUMNS)
        return table.round(1).assign(label=rng.integers(CLASSES, size=count))

    drawn, scene = boxes(side**2 // 30_000, side), Image.new("RGB", (side, side), "grey")
    for *corners, label in drawn.to_numpy().tolist():
        ImageDraw.Draw(scene).polygon(corners, tuple(colours[int(label)]))
    scene.save("scene.jpg")
    drawn.assign(path="scene.jpg").to_csv("scene.csv", index=False)
    truth = boxes(objects, 2000).assign(path=[f"{row // 50}.jpg" for row in range(objects)])
    truth.to_csv("truth.csv", index=False)
    found = pd.concat([truth] * 2).assign(score=rng.random(2 * objects).round(4))
    found[list(CORNER_COLUMNS)] += rng.normal(0, 3, (2 * objects, 8)).round(1)
    found.round(4).to_csv("found.csv", index=False)


def jobs() -> Iterator[Job]:
    """Yield each command, its words, and the same as arguments of its function."""

    def plain(command: str, data: str, **options: Any) -> Job:
        words = [
            word
            for name, value in options.items()
            for word in (f"--{name.replace('_', '-')}", value)
        ]
        return command, [data, *words], {"data": data, **options}

    yield plain("inject", "photos", rate=0.02)
    yield plain("detect", "inject")
    yield plain("check", "inject")
    yield plain("export", "detect/cleaned.csv")
    yield "train", ["inject", "--overwrite"], {"data": "inject", "overwrite": True}
    grid = labelclean.Grid(types=("uniform",), rates=(0.3,), seeds=1)
    yield (
        "bench",
        ["photos", "--types", "uniform", "--rates", 0.3, "--seeds", 1],
        {"data": ["photos"], "grid": grid},
    )
    once = {"val": "scene.csv", "overwrite": True, "detector": labelclean.DetectorOptions(epochs=1)}
    yield (
        "train-det",
        ["scene.csv", "--val", "scene.csv", "--overwrite", "--epochs", 1],
        {"data": "scene.csv", **once},
    )
    yield plain("predict-det", "scene.jpg", checkpoint="train-det")
    yield plain("eval-det", "truth.csv", predictions="found.csv")


def measure(size: str, work: Path, only: list[str] | None) -> Iterator[tuple[str, ...]]:
    (work / size).mkdir(parents=True, exist_ok=True)
    os.chdir(work / size)
    if not Path("found.csv").exists():
        generate(*SIZES[size])
        labelclean.detect("photos", out="warm")  # embedding is measured in speed.py
    for command, words, options in jobs():
        if only and command not in only:
            continue
        for folder in (command, "python"):
            shutil.rmtree(folder, ignore_errors=True)
        seconds, _ = timed(
            sys.executable, "-m", "labelclean", command, *words, "--out", command, "-q"
        )
        function = getattr(labelclean, command.replace("-", "_"))
        started = time.perf_counter()
        function(options.pop("data"), out="python", **options)
        yield size, command, f"{seconds:.1f} s", f"{time.perf_counter() - started:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--commands", nargs="+", help="only these, after a whole run")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    args = parser.parse_args()
    work = args.work.resolve()
    rows = (row for size in args.sizes for row in measure(size, work, args.commands))
    print_table(("Input", "Command", "Process", "Function"), rows)


if __name__ == "__main__":
    main()
