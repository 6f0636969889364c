"""Every command, as a process and as a function, on generated inputs: small, large and awkward."""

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


def random_boxes(count: int, extent: int, rng: np.random.Generator) -> pd.DataFrame:
    shapes = rng.uniform((0, 0, 50, 25, 0), (extent, extent, 90, 45, 3), (count, 5))
    table = pd.DataFrame([corners_of(*shape) for shape in shapes], columns=CORNER_COLUMNS)
    return table.round(1).assign(label=rng.integers(CLASSES, size=count))


def write_predictions(truth: pd.DataFrame, rng: np.random.Generator) -> None:
    found = pd.concat([truth] * 2).assign(score=rng.random(2 * len(truth)).round(4))
    found[list(CORNER_COLUMNS)] += rng.normal(0, 3, (len(found), 8)).round(1)
    found.round(4).to_csv("found.csv", index=False)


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

    drawn, scene = (
        random_boxes(side**2 // 30_000, side, rng),
        Image.new("RGB", (side, side), "grey"),
    )
    for *corners, label in drawn.to_numpy().tolist():
        ImageDraw.Draw(scene).polygon(corners, tuple(colours[int(label)]))
    scene.save("scene.jpg")
    drawn.assign(path="scene.jpg").to_csv("scene.csv", index=False)
    truth = random_boxes(objects, 2000, rng).assign(
        path=[f"{row // 50}.jpg" for row in range(objects)]
    )
    truth.to_csv("truth.csv", index=False)
    write_predictions(truth, rng)


def generate_awkward() -> None:
    """Write many small classes, many groups, a still camera's frames, and one crowded scene."""
    rng = np.random.default_rng(0)
    for name, classes, size in (("classes", 500, 12), ("groups", 20, 200), ("names", 5000, 4)):
        truth = np.repeat(np.arange(classes), size)
        features = 0.7 * rng.normal(size=(classes, 64))[truth] + rng.normal(size=(len(truth), 64))
        np.save(f"{name}.npy", features.astype(np.float32))
        labels = np.where(rng.random(len(truth)) < 0.1, rng.permutation(truth), truth)
        words = np.array([f"species {rng.bytes(4).hex()}" for _ in range(classes)])
        table = pd.DataFrame(
            {"label": words[labels], "annotator": rng.integers(1000, size=len(truth))}
        )
        table = table.assign(path=[f"{row}.jpg" for row in table.index])
        table = table.assign(group=table.index // 2) if name == "groups" else table
        table.to_csv(f"{name}.csv", index=False)
    view = np.asarray(
        Image.fromarray(rng.integers(256, size=(24, 32), dtype=np.uint8)).resize((128, 96))
    )
    for number in range(1000):
        file = Path(f"frames/{('train', 'val')[number % 5 == 0]}/class{number % 2}/{number}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.normal(view, 2).clip(0, 255).astype(np.uint8)).save(file)
    Image.new("RGB", (6000, 6000), "grey").save("crowd.jpg")
    crowd = random_boxes(20_000, 6000, rng).assign(path="crowd.jpg")
    crowd.to_csv("crowd.csv", index=False)
    write_predictions(crowd, rng)


def plain(command: str, data: str, **options: Any) -> Job:
    words = [
        word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    return command, [data, *words], {"data": data, **options}


def selecting(data: str, *rules: str) -> Job:
    gate = labelclean.GateOptions(select=rules, severity=dict.fromkeys(rules, "warning"))
    words = [word for rule in rules for word in ("--severity", f"{rule}=warning")]
    return "check", [data, "--select", ",".join(rules), *words], {"data": data, "gate": gate}


def awkward_jobs() -> Iterator[Job]:
    yield plain("detect", "classes.csv", features="classes.npy")
    yield plain("train", "classes.csv", features="classes.npy")
    command, words, options = plain("detect", "groups.csv", features="groups.npy")
    yield command, [*words, "--by", "annotator"], options | {"by": ["annotator"]}
    yield plain("inject", "names.csv", type="asym")
    yield selecting("frames", "duplicate-leak", "duplicate-conflict")
    yield selecting("crowd.csv", "duplicate-box", "invalid-box")
    yield plain("export", "crowd.csv", format="coco")
    yield plain("export", "crowd.csv", format="dota", tile=1024)
    yield plain("eval-det", "crowd.csv", predictions="found.csv")


def jobs() -> Iterator[Job]:
    """Yield each command, its words, and the same as arguments of its function."""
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


def measure(size: str, work: Path, only: list[str] | None, cpu: bool) -> Iterator[tuple[str, ...]]:
    (work / size).mkdir(parents=True, exist_ok=True)
    os.chdir(work / size)
    if not Path("found.csv").exists():
        if size in SIZES:
            generate(*SIZES[size])
            labelclean.detect("photos", out="warm")  # embedding is measured in speed.py
        else:
            generate_awkward()
    clock = time.process_time if cpu else time.perf_counter
    for command, words, options in jobs() if size in SIZES else awkward_jobs():
        if only and command not in only:
            continue
        for folder in (command, "python"):
            shutil.rmtree(folder, ignore_errors=True)
        seconds, _ = timed(
            sys.executable, "-m", "labelclean", command, *words, "--out", command, "-q", cpu=cpu
        )
        function = getattr(labelclean, command.replace("-", "_"))
        started = clock()
        function(options.pop("data"), out="python", **options)
        yield size, f"{command} {words[0]}", f"{seconds:.1f} s", f"{clock() - started:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", nargs="+", default=[*SIZES, "awkward"], choices=[*SIZES, "awkward"]
    )
    parser.add_argument("--cpu", action="store_true", help="give the time spent on all cores")
    parser.add_argument("--commands", nargs="+", help="only these, after a whole run")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    args = parser.parse_args()
    work = args.work.resolve()
    rows = (row for size in args.sizes for row in measure(size, work, args.commands, args.cpu))
    print_table(("Input", "Command", "Process", "Function"), rows)


if __name__ == "__main__":
    main()
